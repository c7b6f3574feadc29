"""The functions that define algebraic data types and write matches on them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import frozen

from anyfold.ir import patterns
from anyfold.ir.algebraic import Clause, Constructor, Match
from anyfold.ir.control import adopt, alternatives, variables_for
from anyfold.ir.expr import Expr, Var
from anyfold.ir.kinds import as_kind, check_kinds
from anyfold.ir.node import IRTypeError, walk
from anyfold.ir.operands import Operand, as_expr
from anyfold.ir.patterns import Pattern
from anyfold.ir.rules import is_known
from anyfold.ir.substitute import free_variables
from anyfold.ir.types import (
    GlobalTypeVar,
    TypeCall,
    TypeData,
    TypeKind,
    TypeVar,
    as_type,
)
from anyfold.ir.unify import Unifier


@frozen
class Case:
    """A constructor. Call it to make a value, or use it as a pattern in `match`."""

    data: TypeData
    name: str
    field_patterns: tuple[Any, ...] | None = None

    def __call__(self, *args: Operand) -> Expr:
        declared = dict(self.data.constructors)[self.name]
        known = {k: each for k, each in enumerate(declared) if is_known(each)}
        values = [adopt(a, known[k]) if k in known else as_expr(a) for k, a in enumerate(args)]
        return Constructor(self.data, self.name, values)

    def of(self, *field_patterns: Any) -> Case:
        """The pattern that also looks inside the fields."""
        return Case(self.data, self.name, field_patterns)


@frozen
class Algebraic:
    """A data type. `Option["float32"]` is a type, and `Option.some` is a constructor."""

    definition: TypeData

    def __getitem__(self, args: Any) -> TypeCall:
        kinds = [variable.kind for variable in self.definition.type_vars]
        given = list(args) if isinstance(args, tuple) and kinds != [TypeKind.SHAPE] else [args]
        given[: len(kinds)] = map(as_kind, kinds, given)
        instance = TypeCall(self.definition, given)
        check_kinds(instance)
        return instance

    __iter__ = None  # or Python would iterate over __getitem__ for ever

    def __getattr__(self, name: str) -> Case:
        if name.startswith("_") or name not in dict(self.definition.constructors):
            raise AttributeError(f"this data type has no constructor {name!r}")
        return Case(self.definition, name)


def data_type(
    name: str | GlobalTypeVar, type_vars: Sequence[TypeVar] = (), /, **constructors: Sequence[Any]
) -> Algebraic:
    """Define a data type. Each keyword is a constructor, with the types of its fields.

    One that refers to itself is named by a GlobalTypeVar, so that its fields can say `name[T]`.
    """
    header = GlobalTypeVar(name) if isinstance(name, str) else name
    if not constructors or not all(isinstance(f, tuple | list) for f in constructors.values()):
        raise IRTypeError(f"{header} needs constructors, each with a list of its fields' types")
    cases = [(case, tuple(map(as_type, fields))) for case, fields in constructors.items()]
    definition = TypeData(header, type_vars, cases)
    check_kinds(definition, TypeKind.ADT)
    defined = {part.header for part in walk(definition) if isinstance(part, TypeData)}
    if stray := free_variables(definition) - defined:
        raise IRTypeError(f"{header} uses {min(map(str, stray))}, which is not its parameter")
    return Algebraic(definition)


def match(value: Operand, clauses: Mapping[Any, Callable[..., Operand]]) -> Expr:
    """The first of `clauses` whose pattern matches, called with what the pattern names.

    `...` matches anything and names it, and `"_"` matches anything. A constructor names its
    fields, unless `.of(...)` gives patterns for them. A tuple of patterns matches a tuple.
    """
    matched = as_expr(value)
    typed_patterns, bodies = [], []
    for spelling, body in clauses.items():
        pattern = _pattern(spelling)
        patterns.require_small(pattern)
        found = dict(patterns.variable_types(pattern, matched.type, Unifier()))
        variables = variables_for(body, list(found.values()))
        typed_patterns.append(_rename(pattern, dict(zip(found, variables, strict=True))))
        bodies.append(body(*variables))
    arms = alternatives(*bodies) if bodies else []
    return Match(matched, list(map(Clause, typed_patterns, arms)))


def _pattern(spelling: Any) -> Pattern:
    if spelling is ...:
        return patterns.PatternVar(Var("value"))
    if isinstance(spelling, tuple):
        return patterns.PatternTuple(list(map(_pattern, spelling)))
    if isinstance(spelling, Case):
        fields = spelling.field_patterns
        if fields is None:
            fields = (...,) * len(dict(spelling.data.constructors)[spelling.name])
        return patterns.PatternConstructor(
            spelling.data, spelling.name, list(map(_pattern, fields))
        )
    if isinstance(spelling, str) and spelling == "_":
        return patterns.PatternWildcard()
    raise IRTypeError(f"a pattern is a constructor, a tuple, ... or '_', not {spelling!r:.60}")


def _rename(part: Any, variables: Mapping[Var, Var]) -> Any:
    if isinstance(part, Pattern):
        return part.map_children(lambda child: _rename(child, variables))
    return variables[part] if isinstance(part, Var) else part


_T = TypeVar("T")
Option = data_type("Option", [_T], none=(), some=(_T,))
"""A value that may be missing."""
