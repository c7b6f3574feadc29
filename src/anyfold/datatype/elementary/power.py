"""Powers: |x|^y = exp(y log |x|), and C's rules for signs, zeros and infinities."""

from __future__ import annotations

import math

from anyfold import ir
from anyfold.datatype.elementary.arithmetic import clamp, split
from anyfold.datatype.elementary.exponential import exp
from anyfold.datatype.elementary.logarithm import log_in_two_words, log_of_finite
from anyfold.dtypes import float32, float64
from anyfold.ir import Expr

# Any base but 1 has overflowed or vanished by this exponent, and its product with a log is finite.
_DECISIVE_EXPONENT = 2.0**80


def rsqrt(x: Expr) -> Expr:
    return 1 / ir.sqrt(x)


def power(x: Expr, y: Expr) -> Expr:
    base = abs(x)
    result = _power_of_finite(base, clamp(y, _DECISIVE_EXPONENT))
    is_whole = ir.trunc(y) == y
    is_odd = is_whole & (ir.trunc(y * 0.5) != y * 0.5)
    result = ir.where((x < 0) & ~is_whole, math.nan, result)
    at_either_end = ir.where((x == 0) ^ (y > 0), ir.const(math.inf, x.dtype), 0)
    result = ir.where((x == 0) | (base == math.inf), at_either_end, result)
    result = ir.where(is_odd, ir.copysign(result, x), result)
    result = ir.where(ir.isnan(x) | ir.isnan(y), math.nan, result)
    return ir.where((x == 1) | (y == 0), 1, result)


def _power_of_finite(base: Expr, y: Expr) -> Expr:
    """exp magnifies the error of its argument up to 745 times, so that needs spare precision."""
    if base.dtype is float32:
        logarithm = log_of_finite(base.astype(float64), normal=True)
        return exp(y.astype(float64) * logarithm).astype(float32)
    logarithm, correction = log_in_two_words(base)
    log_high, log_low = split(logarithm, 26)
    y_high, y_low = split(y, 26)
    return exp(y_high * log_high, ir.multiply_add(y_low, log_high, y * (log_low + correction)))
