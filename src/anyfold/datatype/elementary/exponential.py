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
    clamp,
    polynomial,
)
from anyfold.ir import Expr
from anyfold.ir.operands import bits_of


class Exponential(NamedTuple):
    """The value (1 + r * slope) * 2^k."""

    r: Expr
    slope: Expr
    biased_k: Expr  # its low bits hold k plus twice the exponent's bias

    def scale(self, value: Expr) -> Expr:
        """`value * 2^k`, in two steps: a subnormal result's 2^k is not itself a normal float."""
        half = self.biased_k >> 1
        for exponent in (half, self.biased_k - half):
            value = value * ir.reinterpret(exponent << FRACTION_BITS[value.dtype], value.dtype)
        return value


def exponential(x: Expr, correction: Expr | None = None) -> Exponential:
    """exp(x + correction) in parts, for a correction far smaller than x."""
    bias = EXPONENT_BIAS[x.dtype]
    # At the lower limit both factors of `scale` are 0. So the -inf of a masked softmax never
    # underflows, which is slow on x86.
    limit = 2 * bias * math.log(2)
    clamped = clamp(x, limit)
    # Floats this large are whole numbers, so the addition rounds k and leaves it in the low bits.
    magic = 1.5 * 2 ** FRACTION_BITS[x.dtype] + 2 * bias
    shifted = ir.multiply_add(clamped, 1 / math.log(2), magic)
    k = shifted - magic
    log_2_high, log_2_low = LOG_2[x.dtype]
    r = ir.multiply_add(k, -log_2_high, clamped)
    if correction is None:
        r = ir.multiply_add(k, -log_2_low, r)
    else:
        r = r + ir.multiply_add(k, -log_2_low, ir.where(clamped == x, correction, 0))
    slope = ir.multiply_add(polynomial(coefficients.EXP, r), r, 1)
    return Exponential(r, slope, bits_of(shifted))


def exp(x: Expr, correction: Expr | None = None) -> Expr:
    """18 instructions in float32, and 23 in float64."""
    parts = exponential(x, correction)
    return parts.scale(ir.multiply_add(parts.r, parts.slope, 1))
