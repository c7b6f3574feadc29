"""The base of all IR nodes. A node's children are whatever nodes its attrs fields hold."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar, dataclass_transform

import attrs

_Class = TypeVar("_Class", bound=type)

_SEQUENCE = re.compile(r"(\w+\.)*(Sequence|list)\[")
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


def _as_tuple(parts: Iterable[Any]) -> tuple[Any, ...]:
    """No converter is a builtin, whose signature attrs would take milliseconds to read."""
    return tuple(parts)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(attrs.field,))
def node(cls: _Class) -> _Class:
    """Make `cls` a frozen, slotted attrs class. A `Sequence` or `list` field becomes a tuple.

    A subclass of a node that adds no field needs only an empty `__slots__`.
    """
    for name, annotation in inspect.get_annotations(cls).items():
        default = vars(cls).get(name, attrs.NOTHING)
        is_plain = default is attrs.NOTHING or isinstance(default, tuple)
        if is_plain and _SEQUENCE.match(str(annotation)):
            setattr(cls, name, attrs.field(default=default, converter=_as_tuple))
    return attrs.frozen(cls, eq=False, repr=False, getstate_setstate=False)


class Node:
    """An immutable piece of IR. Printing one gives its text form."""

    __slots__ = ("_children", "_depth")  # each is found on first use
    _children: tuple[Node, ...]
    _depth: int

    def field_values(self) -> tuple[Any, ...]:
        """The arguments that would construct this node again."""
        return _field_getter(type(self))(self)

    def children(self) -> tuple[Node, ...]:
        found: tuple[Node, ...] | None = getattr(self, "_children", None)
        if found is None:
            found = tuple(_collect(self.field_values(), []))
            object.__setattr__(self, "_children", found)
        return found

    def bound(self) -> Sequence[Node]:
        """The variables that this node brings into scope for its children."""
        return ()

    def map_children(self, function: Callable[[Any], Any]) -> Self:
        """This node with `function` applied to its children; itself if none changes."""
        old = self.children()
        new = [function(child) for child in old]
        if all(map(operator.is_, new, old)):
            return self
        return type(self)(*refill(self.field_values(), iter(new)))

    def replace(self, **changes: Any) -> Self:
        """A node like this one, with other values in some fields."""
        fields = zip(field_names(type(self)), self.field_values(), strict=True)
        return type(self)(**{**dict(fields), **changes})

    def __repr__(self) -> str:
        from anyfold.ir.printer import to_text  # the printer is built on the nodes

        return to_text(self)

    def __reduce__(self) -> tuple[Any, ...]:
        from anyfold.ir.pickling import reduce_node  # which is built on the nodes

        return reduce_node(self)


def _field_names(cls: Any) -> tuple[str, ...]:
    return tuple(field.name for field in attrs.fields(cls) if field.init)


def _make_field_getter(cls: type) -> Callable[[Node], tuple[Any, ...]]:
    names = field_names(cls)
    if len(names) > 1:  # of fewer names, an attrgetter makes no tuple
        return operator.attrgetter(*names)
    return lambda node: tuple([getattr(node, name) for name in names])


field_names: Callable[[type], tuple[str, ...]] = functools.cache(_field_names)
_field_getter: Callable[[type], Callable[[Node], tuple[Any, ...]]]
_field_getter = functools.cache(_make_field_getter)


def text(name: object) -> str:
    """A converter for a node's name."""
    if not isinstance(name, str):
        raise TypeError(f"a name is a string, not {name!r:.60}")
    return name


def walk(root: Node, enter: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Each node under `root` once, children first. Children are skipped where `enter` says no."""
    seen = {id(root)}
    path = [(root, iter(root.children() if enter is None or enter(root) else ()))]
    while path:
        for child in path[-1][1]:
            if id(child) not in seen:
                seen.add(id(child))
                if (enter is None or enter(child)) and (below := child.children()):
                    path.append((child, iter(below)))
                    break
                yield child
        else:
            yield path.pop()[0]


def _collect(values: Iterable[Any], found: list[Node]) -> list[Node]:
    for value in values:
        if isinstance(value, Node):
            found.append(value)
        elif type(value) is tuple:
            _collect(value, found)
    return found


def refill(values: tuple[Any, ...], children: Iterator[Any]) -> list[Any]:
    """`values`, with the next of `children` in the place of each node."""
    filled = list(values)
    for position, value in enumerate(values):
        if isinstance(value, Node):
            filled[position] = next(children)
        elif type(value) is tuple:
            filled[position] = tuple(refill(value, children))
    return filled
