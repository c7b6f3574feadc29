"""The steps that the elementary functions share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from anyfold import ir
from anyfold.datatype.layout import NATIVE_LAYOUTS
from anyfold.dtypes import DataType, float32, float64
from anyfold.ir import Expr
from anyfold.ir.operands import bits_of

FRACTION_BITS = {dtype: layout.mantissa_bits for dtype, layout in NATIVE_LAYOUTS.items()}
EXPONENT_BIAS = {dtype: layout.bias for dtype, layout in NATIVE_LAYOUTS.items()}
# Floats this large are whole, so adding one rounds a number and leaves that in the low bits.
ROUNDER = {dtype: 1.5 * 2**bits for dtype, bits in FRACTION_BITS.items()}

# log(2) in two parts. The first is so short that its product with any exponent is exact.
LOG_2 = {
    float32: (0.693145751953125, 1.4286068203094173e-06),
    float64: (0.6931471805598903, 5.497923018708371e-14),
}


def polynomial(coefficients: Mapping[DataType, Sequence[float]], x: Expr) -> Expr:
    """Horner's rule, with the coefficients for the format of `x`."""
    *lower, highest = coefficients[x.dtype]
    total = ir.const(highest, x.dtype)
    for coefficient in reversed(lower):
        total = ir.multiply_add(total, x, coefficient)
    return total


def at_most(x: Expr, limit: float) -> Expr:
    """NaN stays NaN. In this form, x86 needs one instruction."""
    return ir.where(x > limit, limit, x)


def clamp(x: Expr, limit: float) -> Expr:
    """`x`, brought within `limit` of zero."""
    return at_most(ir.where(x < -limit, -limit, x), limit)


def split(x: Expr, precision: int) -> tuple[Expr, Expr]:
    """The leading `precision` bits of `x`, and the rest. Short factors multiply exactly."""
    dropped = FRACTION_BITS[x.dtype] + 1 - precision
    high = ir.reinterpret(bits_of(x) & (2**x.dtype.bits - 2**dropped), x.dtype)
    return high, x - high
