"""Nodes that make the values of algebraic data types, and take them apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyfold.ir import patterns
from anyfold.ir.expr import Expr, Var
from anyfold.ir.language import common_type, require_arity
from anyfold.ir.node import IRTypeError, Node, blame, node
from anyfold.ir.patterns import Pattern, PatternVar
from anyfold.ir.types import Type, TypeCall, TypeData
from anyfold.ir.unify import Unifier


@node
class Constructor(Expr):
    """A value of `data[type_args]`. Without `type_args`, they follow from `args` and its use."""

    data: TypeData
    name: str
    args: Sequence[Expr] = ()
    type_args: tuple[Any, ...] | None = None

    def infer_type(self) -> Type:
        return self.solve(Unifier())

    def solve(self, unifier: Unifier) -> TypeCall:
        if self.type_args is None:
            instance = patterns.unknown_instance(self.data)
        else:
            instance = TypeCall(self.data, self.type_args)
        with blame(self):
            fields = patterns.field_types(self.data, self.name, instance.args)
            require_arity(len(fields), self.args)
            for expected, arg in zip(fields, self.args, strict=True):
                unifier.unify(expected, arg.type)
        solved: TypeCall = unifier.resolve(instance)
        return solved


@node
class Clause(Node):
    """An arm of a Match. The variables of `pattern` are in scope in `body`."""

    pattern: Pattern
    body: Expr

    def bound(self) -> Sequence[Var]:
        return [part.var for part in patterns.parts(self.pattern) if isinstance(part, PatternVar)]


@node
class Match(Expr):
    """The body of the first clause that matches `value`. Some clause must match every value.

    As with If, the arms that are not taken have no effect.
    """

    value: Expr
    clauses: Sequence[Clause]

    def infer_type(self) -> Type:
        return self.solve(Unifier())

    def solve(self, unifier: Unifier) -> Type:
        with blame(self):
            for clause in self.clauses:
                patterns.require_small(clause.pattern)
                for var, type_ in patterns.variable_types(clause.pattern, self.value.type, unifier):
                    unifier.unify(var.type, type_)
            if missing := patterns.unmatched([clause.pattern for clause in self.clauses]):
                raise IRTypeError(f"the match has no clause for {missing}")
            return common_type([clause.body for clause in self.clauses], unifier)
