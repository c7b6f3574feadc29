"""The patterns that a Match tries, and whether some of them leave a value out."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from anyfold.ir import limits
from anyfold.ir.expr import Var
from anyfold.ir.language import require_arity
from anyfold.ir.node import IRTypeError, Node, node
from anyfold.ir.types import IncompleteType, TupleType, Type, TypeCall, TypeData
from anyfold.ir.unify import Unifier, substitute


def constructor_tag(data: TypeData, name: str) -> int:
    """The position of a constructor in its data type."""
    names = [each for each, _ in data.constructors]
    if name not in names:
        raise IRTypeError(f"{data.header} has no constructor {name!r}; it has {', '.join(names)}")
    return names.index(name)


def field_types(data: TypeData, name: str, type_args: Sequence[Any]) -> tuple[Type, ...]:
    """The types of a constructor's fields in `data[type_args]`."""
    mapping = dict(zip((data.header, *data.type_vars), (data, *type_args), strict=True))
    fields: tuple[Type, ...] = substitute(
        data.constructors[constructor_tag(data, name)][1], mapping
    )
    return fields


def unknown_instance(data: TypeData) -> TypeCall:
    """`data`, applied to holes."""
    return TypeCall(data, [IncompleteType(variable.kind) for variable in data.type_vars])


class Pattern(Node):
    """The form of the values that a clause of a Match takes."""

    __slots__ = ()


@node
class PatternWildcard(Pattern):
    """Matches anything."""


@node
class PatternVar(Pattern):
    """Matches anything, and names it."""

    var: Var


@node
class PatternTuple(Pattern):
    """Matches a tuple whose fields match these."""

    fields: Sequence[Pattern]


@node
class PatternConstructor(Pattern):
    """Matches a value that the constructor `name` made, if its fields match these."""

    data: TypeData
    name: str
    fields: Sequence[Pattern]


def parts(pattern: Pattern) -> Iterator[Pattern]:
    """`pattern` and those inside it, from left to right."""
    pending = [pattern]
    while pending:
        yield (part := pending.pop())
        pending.extend(reversed(getattr(part, "fields", ())))


def variable_types(pattern: Pattern, matched: Type, unifier: Unifier) -> list[tuple[Var, Type]]:
    """Fit `pattern` to a value of type `matched`, and give the type that each variable gets."""
    fields: Sequence[Type]
    if isinstance(pattern, PatternConstructor):
        instance = unknown_instance(pattern.data)
        unifier.unify(instance, matched)
        fields = field_types(pattern.data, pattern.name, instance.args)
        require_arity(len(fields), pattern.fields)
    elif isinstance(pattern, PatternTuple):
        fields = [IncompleteType() for _ in pattern.fields]
        unifier.unify(TupleType(fields), matched)
    else:
        return [(pattern.var, unifier.resolve(matched))] if isinstance(pattern, PatternVar) else []
    pairs = zip(pattern.fields, fields, strict=True)
    return [found for part, type_ in pairs for found in variable_types(part, type_, unifier)]


def require_small(pattern: Pattern) -> None:
    if any(itertools.islice(parts(pattern), limits.MAX_PATTERN_SIZE, None)):
        raise limits.LimitError(f"a pattern may have at most {limits.MAX_PATTERN_SIZE} parts")


def unmatched(patterns: Sequence[Pattern]) -> Pattern | None:
    """An example of the values that none of these well-typed patterns matches, if there are any.

    It searches the cases depth first. A case is the heads chosen so far, and for each pattern that
    is still in play, the row of its parts that remain to be matched.
    """
    anything = PatternWildcard()
    cases: list[tuple[list[Pattern], list[list[Pattern]]]] = [([], [[p] for p in patterns])]
    for _ in range(limits.MAX_SIZE):
        if not cases:
            return None
        chosen, rows = cases.pop()
        if not rows:
            return _assemble(itertools.chain(chosen, itertools.repeat(anything)))
        if any(not any(hasattr(part, "fields") for part in row) for row in rows):
            continue  # this row matches whatever is left
        for head in reversed(_heads([row[0] for row in rows])):
            blanks = list(getattr(head, "fields", ()))
            name = getattr(head, "name", None)
            still_in_play = [
                [*getattr(first, "fields", blanks), *rest]
                for first, *rest in rows
                if getattr(first, "name", name) == name
            ]
            cases.append(([*chosen, head], still_in_play))
    raise limits.LimitError("a match has too many cases to check; nest several smaller ones")


def _heads(column: Sequence[Pattern]) -> list[Pattern]:
    """Each outermost form that the values under this column can have, with wildcards inside."""
    anything = PatternWildcard()
    for pattern in column:
        if isinstance(pattern, PatternTuple):
            return [PatternTuple([anything] * len(pattern.fields))]
        if isinstance(pattern, PatternConstructor):
            data = pattern.data
            return [PatternConstructor(data, n, [anything] * len(f)) for n, f in data.constructors]
    return [anything]


def _assemble(heads: Iterator[Pattern]) -> Pattern:
    """The pattern whose heads, from left to right, are these."""
    return next(heads).map_children(lambda c: _assemble(heads) if isinstance(c, Pattern) else c)
