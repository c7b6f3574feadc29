"""What a sum adds up: elements, magnitudes, squares or products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from attrs import frozen

from anyfold import ir
from anyfold.dtypes import DataType, Kind
from anyfold.reducers.reducer import Reducer
from anyfold.reducers.results import native_integer


@frozen
class Terms:
    """Each term is the product of the operands at `factors`, or with `magnitudes` its magnitude."""

    operands: Sequence[DataType]
    factors: Sequence[int] = (0,)
    magnitudes: bool = False

    @property
    def are_integers(self) -> bool:
        return not any(dtype.is_float for dtype in self.operands)

    @property
    def largest(self) -> float:
        return math.prod(self.operands[k].limits.magnitude for k in self.factors)

    @property
    def quantum(self) -> float:
        """A power of two that divides every term. It may underflow to 0."""
        return math.prod(self.operands[k].limits.quantum for k in self.factors)

    def factors_in(self, dtype: DataType, values: Sequence[ir.Expr]) -> list[ir.Expr]:
        converted = [
            magnitude(value, dtype) if self.magnitudes else value.astype(dtype) for value in values
        ]
        return [converted[k] for k in self.factors]

    def plain_sum(
        self, dtype: DataType, scale: Callable[[ir.Expr], ir.Expr] = lambda factor: factor
    ) -> Reducer:
        """Adds the terms up in `dtype`, with no care for its range or precision."""

        def step(total: ir.Expr | None, *values: ir.Expr) -> ir.Expr:
            term, *others = map(scale, self.factors_in(dtype, values))
            if others and total is not None and dtype.is_float:
                return ir.multiply_add(term, others[0], total)
            term = term * others[0] if others else term
            return term if total is None else total + term

        return Reducer(
            "plain sum",
            identity=0,
            lift=lambda *values: step(None, *values),
            step=step,
            combine=ir.build.add,
        )


def magnitude(value: ir.Expr, dtype: DataType) -> ir.Expr:
    """The magnitude of `value` in the native `dtype`, right for the least integer too."""
    if value.dtype.kind is Kind.INT:
        signed = value.astype(native_integer(value.dtype))
        return abs(signed).astype(signed.dtype.unsigned).astype(dtype)
    return abs(value.astype(dtype)) if value.dtype.is_float else value.astype(dtype)
