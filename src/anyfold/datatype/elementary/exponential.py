"""exp(x) = 2^k exp(r), where k is the integer nearest x / log(2), which leaves r small."""

from __future__ import annotations

import math
from typing import NamedTuple

from anyfold import ir
from anyfold.datatype.elementary import coefficients
from anyfold.datatype.elementary.arithmetic import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    LOG_2,
    ROUNDER,
    clamp,
    polynomial,
)
from anyfold.ir import Expr
from anyfold.ir.operands import bits_of


class Exponential(NamedTuple):
    """The value (1 + r * slope) * 2^k."""

    r: Expr
    slope: Expr
    k: Expr

    def scale(self, value: Expr) -> Expr:
        return ir.Intrinsic("ldexp", (value, self.k))


def ldexp(value: Expr, k: Expr) -> Expr:
    """`value * 2^k`, in two steps: a subnormal result's 2^k is not itself a normal float."""
    biased = bits_of(k + (ROUNDER[k.dtype] + 2 * EXPONENT_BIAS[k.dtype]))
    half = biased >> 1
    for exponent in (half, biased - half):
        value = value * ir.reinterpret(exponent << FRACTION_BITS[k.dtype], k.dtype)
    return value


def exponential(x: Expr, correction: Expr | None = None) -> Exponential:
    """exp(x + correction) in parts, for a correction far smaller than x."""
    # At the lower limit both factors of the two-step `ldexp` are 0. So there the -inf of a masked
    # softmax never underflows, which is slow on x86.
    clamped = clamp(x, 2 * EXPONENT_BIAS[x.dtype] * math.log(2))
    k = ir.multiply_add(clamped, 1 / math.log(2), ROUNDER[x.dtype]) - ROUNDER[x.dtype]
    log_2_high, log_2_low = LOG_2[x.dtype]
    r = ir.multiply_add(k, -log_2_high, clamped)
    if correction is None:
        r = ir.multiply_add(k, -log_2_low, r)
    else:
        r = r + ir.multiply_add(k, -log_2_low, ir.where(clamped == x, correction, 0))
    slope = ir.multiply_add(polynomial(coefficients.EXP, r), r, 1)
    return Exponential(r, slope, k)


def exp(x: Expr, correction: Expr | None = None) -> Expr:
    """13 instructions in float32 and 18 in float64, or 6 more if `ldexp` is not one."""
    parts = exponential(x, correction)
    return parts.scale(ir.multiply_add(parts.r, parts.slope, 1))
