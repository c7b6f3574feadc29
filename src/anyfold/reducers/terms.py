"""What a sum adds up: elements, magnitudes, squares or products."""

from __future__ import annotations

import math
from collections.abc import Sequence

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

    def exact_run(self, dtype: DataType) -> int:
        """How many terms the float `dtype` is sure to add up with no error."""
        if self.quantum < dtype.limits.quantum:
            return 0
        reach = min(2**dtype.limits.precision * self.quantum, dtype.max)
        return int(reach / (self.largest or self.quantum))

    def plain_sum(self, dtype: DataType, scales: Sequence[float] = (1, 1)) -> Reducer:
        """Adds the terms up in `dtype`, with no care for its range or precision.

        Each operand is first multiplied by its power of two in `scales`.
        """

        def step(total: ir.Expr | None, *values: ir.Expr) -> ir.Expr:
            operands = [
                scaled(magnitude(value, dtype) if self.magnitudes else value.astype(dtype), scale)
                for value, scale in zip(values, scales, strict=False)
            ]
            term, *others = (operands[k] for k in self.factors)
            if others and total is not None and dtype.is_float:
                return ir.multiply_add(term, others[0], total)
            term = term * others[0] if others else term
            return term if total is None else total + term

        return Reducer(
            "plain sum",
            identity=-0.0 if dtype.is_float else 0,  # adding -0 changes nothing, so it is free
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


def scaled(value: ir.Expr, scale: float) -> ir.Expr:
    """`value * scale`, which is zero only if `value` is: infinity times it must not be NaN."""
    if scale >= 1:
        return value if scale == 1 else value * scale
    product, least = value * scale, ir.copysign(value.dtype.limits.quantum, value)
    return ir.where((product == 0) & (value != 0), least, product)
