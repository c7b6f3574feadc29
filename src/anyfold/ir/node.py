"""The base of all IR nodes. A node's children are whatever nodes its attrs fields hold."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar, dataclass_transform

import attrs

_Class = TypeVar("_Class", bound=type)

_EXCERPT = "\n  in the expression"
_EXCERPT_LINES = 8


class IRTypeError(TypeError):
    """A program is ill-typed: its author's mistake."""


@contextlib.contextmanager
def blame(culprit: Node) -> Iterator[None]:
    """Have a type error from inside show `culprit`, unless it already shows a part of it."""
    try:
        yield
    except IRTypeError as error:
        if _EXCERPT not in str(error):
            lines = repr(culprit).splitlines()
            shown = lines if len(lines) <= _EXCERPT_LINES else ["...", *lines[-_EXCERPT_LINES:]]
            error.args = ("\n    ".join([f"{error}{_EXCERPT}", *shown]),)
        raise


class CompilerError(Exception):
    """A pass broke an invariant: a fault in the compiler, or in a pass added to it."""


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(attrs.field,))
def node(cls: _Class) -> _Class:
    """Make `cls` a frozen, slotted attrs class. Fields annotated `Sequence` are kept as tuples."""
    return attrs.frozen(cls, eq=False, repr=False, field_transformer=_freeze_sequences)


def _freeze_sequences(_: type, fields: list[Any]) -> list[Any]:
    return [
        field.evolve(converter=tuple)
        if str(field.type).startswith("Sequence[") and field.converter is None
        else field
        for field in fields
    ]


class Node:
    """An immutable piece of IR. Printing one gives its text form."""

    __slots__ = ()

    def field_values(self) -> list[Any]:
        """The arguments that would construct this node again."""
        return [getattr(self, name) for name in field_names(type(self))]

    def children(self) -> list[Node]:
        return _collect(self.field_values(), [])

    def bound(self) -> Sequence[Node]:
        """The variables that this node brings into scope for its children."""
        return ()

    def map_children(self, function: Callable[[Any], Any]) -> Self:
        """This node with `function` applied to its children; itself if none changes."""
        old = self.field_values()
        new = _map(old, function)
        return self if new is old else type(self)(*new)

    def replace(self, **changes: Any) -> Self:
        """A node like this one, with other values in some fields."""
        fields = zip(field_names(type(self)), self.field_values(), strict=True)
        return type(self)(**{**dict(fields), **changes})

    def __repr__(self) -> str:
        from anyfold.ir.printer import to_text  # the printer is built on the nodes

        return to_text(self)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), tuple(self.field_values())


def _field_names(cls: Any) -> tuple[str, ...]:
    return tuple(field.name for field in attrs.fields(cls) if field.init)


field_names: Callable[[type], tuple[str, ...]] = functools.cache(_field_names)


def walk(root: Node, enter: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
    """Each node under `root` once, children first. Children are skipped where `enter` says no."""
    seen = set()
    pending = [(root, False)]
    while pending:
        current, expanded = pending.pop()
        if expanded:
            yield current
        elif id(current) not in seen:
            seen.add(id(current))
            pending.append((current, True))
            if enter(current):
                pending.extend([(child, False) for child in reversed(current.children())])


def _collect(values: Iterable[Any], found: list[Node]) -> list[Node]:
    for value in values:
        if isinstance(value, Node):
            found.append(value)
        elif type(value) is tuple:
            _collect(value, found)
    return found


def _map(values: Any, function: Callable[[Any], Any]) -> Any:
    results = []
    changed = False
    for old in values:
        if isinstance(old, Node):
            new = function(old)
        else:
            new = _map(old, function) if type(old) is tuple else old
        changed = changed or new is not old
        results.append(new)
    return tuple(results) if changed else values
