"""Lets a reducer's state hold algebraic data types, such as an Option.

A Fold's state is flat scalars. So each function of the reducer is wrapped to rebuild the data from
those on the way in, and to take it apart on the way out. Lowering cancels the two.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from anyfold import ir
from anyfold.ir import flat, rules
from anyfold.ir.unify import holes_in


def is_data(leaf: Any) -> bool:
    return isinstance(leaf, ir.Expr) and isinstance(leaf.type, ir.TypeCall)


class FlatState(tuple[Any, ...]):
    """The scalars that hold a state. `of_type` makes a subclass for each type of state."""

    type: ClassVar[ir.Type]
    model: ClassVar[Any]  # a state, for its Python tuples

    @staticmethod
    def of_type(identity: Any, lifted: Any) -> Any:
        unifier, lifted_type = ir.Unifier(), ir.as_expr(lifted).type
        unifier.unify(lifted_type, ir.control.adopt(identity, lifted_type).type)
        state_type = unifier.resolve(lifted_type)
        if holes_in(state_type):
            raise ir.IRTypeError(f"a reducer's identity and lift leave its state as {state_type}")
        return type("FlatState", (FlatState,), {"type": state_type, "model": identity})

    @classmethod
    def _make(cls, fields: Sequence[Any]) -> Self:
        """Like a NamedTuple's, so that `map_state` keeps the class."""
        return cls(fields)

    @classmethod
    def pack(cls, state: Any) -> Self:
        return cls(_scalars(flat.flatten(ir.control.adopt(state, cls.type), cls.type)))

    def unpack(self) -> Any:
        fields = iter(self)

        def gather(type_: ir.Type) -> ir.Expr:
            if isinstance(type_, ir.TupleType):
                return ir.Tuple([gather(each) for each in type_.fields])
            return ir.as_expr(next(fields))

        return _shaped_like(
            self.model, flat.unflatten(gather(flat.flat_type(self.type)), self.type)
        )

    def elementwise(self, function: Callable[[Any, ir.Expr], Any], count: ir.Expr) -> Any:
        """`function(state, count)` for each element of these fields, which may be tensors."""
        operands = [*self, count]
        if all(isinstance(each.type, ir.PrimType) for each in operands):
            return function(self.unpack(), count)
        params = [ir.Var("field", each.dtype) for each in operands]
        result = function(type(self)(params[:-1]).unpack(), params[-1])
        scalars = ir.Tuple(_scalars(ir.as_expr(result)))
        if not all(isinstance(each.type, ir.PrimType) for each in scalars):
            raise ir.IRTypeError(
                f"a reducer's finish must match its state and give numbers, not {scalars.type}"
            )
        space = rules.broadcast_shapes(each.shape for each in operands)
        mapped = ir.Map(ir.Function(params, scalars), operands, space)
        return tuple(mapped) if isinstance(ir.as_expr(result).type, ir.TupleType) else mapped[0]


def _scalars(value: ir.Expr) -> list[ir.Expr]:
    is_tuple = isinstance(value.type, ir.TupleType)
    return [scalar for field in value for scalar in _scalars(field)] if is_tuple else [value]


def _shaped_like(model: Any, value: ir.Expr) -> Any:
    if not isinstance(model, tuple | list):
        return value
    return getattr(type(model), "_make", tuple)(list(map(_shaped_like, model, value)))


def on_state(function: Callable[[Any, ir.Expr], Any], state: Any, count: ir.Expr) -> Any:
    """`function(state, count)`, with the state in the form that its reducer's author knows."""
    if isinstance(state, FlatState):
        return state.elementwise(function, count)
    return function(state, count)
