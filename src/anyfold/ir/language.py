"""Nodes for whole programs: calls, branches and references. The front passes remove them all.

An effect happens each time its node is reached, so sharing a node never changes a program's
meaning. Only a Let puts effects in order: its value's come before its body's. So an operand may
read any reference, but may write only those that it has created.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from anyfold import dtypes
from anyfold.ir.dimensions import given_names
from anyfold.ir.expr import Expr
from anyfold.ir.node import IRTypeError, blame, node
from anyfold.ir.relations import Solver
from anyfold.ir.types import FuncType, IncompleteType, RefType, TupleType, Type, prim_type
from anyfold.ir.unify import Unifier, fresh_holes, holes_in, substitute


def common_type(alternatives: Iterable[Expr], unifier: Unifier) -> Type:
    """The one type that the arms of a branch have."""
    first, *rest = (each.type for each in alternatives)
    for other in rest:
        unifier.unify(first, other)
    common: Type = unifier.resolve(first)
    return common


def require_arity(count: int, args: Sequence[Any]) -> None:
    if len(args) != count:
        raise IRTypeError(f"expected {count} arguments, but got {len(args)}")


@node
class Literal(Expr):
    """A Python number that fills a value of the type `of`, which inference has yet to find."""

    value: int | float
    of: Type

    def infer_type(self) -> Type:
        return self.of


@node
class Call(Expr):
    """The body of `function`, with `args` for its parameters. Inference fills in `returns`."""

    function: Expr
    args: Sequence[Expr]
    returns: Type | None = None

    def infer_type(self) -> Type:
        signature = self.function.type
        if self.returns is not None or isinstance(signature, IncompleteType):
            return self.returns or IncompleteType()
        with blame(self):
            if not isinstance(signature, FuncType):
                raise IRTypeError(f"expected a function, but got {signature}")
            require_arity(len(signature.arg_types), self.args)
            names = given_names(*signature.arg_types)
            unknowns = fresh_holes([*signature.type_params, *holes_in(signature), *names])
            solver = Solver()
            for expected, arg in zip(signature.arg_types, self.args, strict=True):
                if not isinstance(arg.type, FuncType):  # it may be generic: that takes inference
                    solver.unify(substitute(expected, unknowns), arg.type)
            solver.require(substitute(signature.type_constraints, unknowns))
            returns: Type = solver.resolve(substitute(signature.ret_type, unknowns))
            return returns


@node
class If(Expr):
    """One of two values of any one type, chosen by a scalar.

    The arm that is not taken has no effect, and no Check that only it needs can fail.
    """

    condition: Expr
    if_true: Expr
    if_false: Expr

    def infer_type(self) -> Type:
        return self.solve(Unifier())

    def solve(self, unifier: Unifier) -> Type:
        with blame(self):
            try:
                unifier.unify(prim_type(dtypes.bool_), self.condition.type)
            except IRTypeError as error:
                raise IRTypeError(f"{error}; ir.where chooses element by element") from None
            return common_type((self.if_true, self.if_false), unifier)


@node
class RefCreate(Expr):
    """A new mutable cell that holds `value`."""

    value: Expr

    def infer_type(self) -> Type:
        return RefType(self.value.type)


@node
class RefAccess(Expr):
    """A use of the cell `ref`."""

    ref: Expr

    def infer_type(self) -> Type:
        return self.solve(Unifier())

    def solve(self, unifier: Unifier) -> Type:
        """The type of what the cell holds."""
        held = IncompleteType()
        with blame(self):
            unifier.unify(RefType(held), self.ref.type)
        found: Type = unifier.resolve(held)
        return found


@node
class RefRead(RefAccess):
    """What the cell holds now."""


@node
class RefWrite(RefAccess):
    """Puts `value` in the cell, and gives the empty tuple."""

    value: Expr

    def solve(self, unifier: Unifier) -> Type:
        with blame(self):
            if isinstance(self.ref, RefCreate):
                raise IRTypeError("each use of a RefCreate makes a new cell; name it with ir.let")
            unifier.unify(RefAccess.solve(self, unifier), self.value.type)
        return TupleType(())
