"""log(x) = k log(2) + log(1 + f), where 1 + f is within a factor of sqrt(2) of 1.

With s = f / (2 + f), log(1 + f) is 2 atanh(s), whose series has odd powers only.
"""

from __future__ import annotations

import math

import numpy as np

from anyfold import ir
from anyfold.datatype.elementary import coefficients
from anyfold.datatype.elementary.arithmetic import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    LOG_2,
    polynomial,
    split,
)
from anyfold.datatype.exact import fast_two_sum
from anyfold.ir import Expr
from anyfold.ir.operands import bits_of


def log(x: Expr) -> Expr:
    return _with_special_cases(x, log_of_finite(x))


def log1p(x: Expr) -> Expr:
    total = 1 + x
    lost = x - (total - 1)  # log(total + lost) is log(total) + lost / total
    result = _with_special_cases(total, log_of_finite(total, lost / total, normal=True))
    return ir.where(x == 0, x, result)  # for the sign of -0


def log_of_finite(x: Expr, addend: Expr | None = None, *, normal: bool = False) -> Expr:
    """log(x) + addend, for a positive finite `x` and a tiny `addend`."""
    k, f = _decompose(x, normal=normal)
    s = f / (2 + f)
    square = s * s
    log_2_high, log_2_low = LOG_2[x.dtype]
    small = k * log_2_low if addend is None else ir.multiply_add(k, log_2_low, addend)
    # 2 s = f - s f. Starting from the exact f confines the error of s to a smaller term.
    factor = ir.multiply_add(square, polynomial(coefficients.ATANH, square), -f)
    return ir.multiply_add(k, log_2_high, f + ir.multiply_add(s, factor, small))


def log_in_two_words(x: Expr) -> tuple[Expr, Expr]:
    """The log of a positive finite float64, as a sum that is good to about 64 bits."""
    k, f = _decompose(x)
    # atanh(f / (2 + f)) = atanh(s) + atanh(u), where s is so short that its cube is exact.
    s, _ = split(f / (2 + f), 17)
    f_high, f_low = split(f, 26)
    u = (((f - 2 * s) - s * f_high) - s * f_low) / ((2 + f) - s * f)
    square = s * s
    cube = square * s
    cubic = cube * (2 / 3)
    cubic_error = (2 * (cube - cubic) - cubic) * (1 / 3)
    log_2_high, log_2_low = LOG_2[x.dtype]
    high, first_error = fast_two_sum(k * log_2_high, 2 * s)
    high, second_error = fast_two_sum(high, cubic)
    low = (first_error + second_error) + ir.multiply_add(k, log_2_low, cubic_error)
    low = low + ir.multiply_add(u * u, u * (2 / 3), 2 * u)
    series = polynomial(coefficients.ATANH_PRECISE, square)
    return fast_two_sum(high, ir.multiply_add(cube * square, series, low))


def _decompose(x: Expr, *, normal: bool = False) -> tuple[Expr, Expr]:
    """The floats k and f for which x = 2^k (1 + f)."""
    dtype = x.dtype
    width = FRACTION_BITS[dtype]

    def code(value: float) -> int:
        return int(np.array(value, dtype.numpy).view(dtype.unsigned.numpy))

    magic = 2.0**width  # an integer in its low bits is added to its value
    offset = ir.const(magic + EXPONENT_BIAS[dtype], dtype)
    if not normal:
        subnormal = x < dtype.limits.smallest_normal
        x = ir.where(subnormal, x * magic, x)
        offset = ir.where(subnormal, magic + EXPONENT_BIAS[dtype] + width, offset)
    # After this shift the exponent field steps up at sqrt(2), instead of at 2.
    lowest = code(math.sqrt(0.5))
    shifted = bits_of(x) + (code(1) - lowest)
    k = ir.reinterpret((shifted >> width) | code(magic), dtype) - offset
    return k, ir.reinterpret((shifted & (2**width - 1)) + lowest, dtype) - 1


def _with_special_cases(x: Expr, result: Expr) -> Expr:
    not_positive = ir.where(x == 0, ir.const(-math.inf, x.dtype), math.nan)
    return ir.where(x <= 0, not_positive, ir.where(x < math.inf, result, x))
