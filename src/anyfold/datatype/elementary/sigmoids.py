"""The S-shaped functions. Each approaches its limits exponentially, and is built on exp."""

from __future__ import annotations

from anyfold import ir
from anyfold.datatype.elementary import coefficients
from anyfold.datatype.elementary.arithmetic import at_most, polynomial
from anyfold.datatype.elementary.exponential import exp, exponential
from anyfold.datatype.exact import fast_two_sum
from anyfold.dtypes import float32, float64
from anyfold.ir import Expr

_TANH_SERIES_ENDS = 0.75  # below this, subtracting from 1 would cancel too many bits
_ERF_ROUNDS_TO_ONE = {float32: 4.0, float64: 6.0}


def tanh(x: Expr) -> Expr:
    size, square = abs(x), x * x
    near_zero = ir.multiply_add(size, square * polynomial(coefficients.TANH, square), size)
    near_one = 1 - 2 / (exp(size + size) + 1)
    return ir.copysign(ir.where(size < _TANH_SERIES_ENDS, near_zero, near_one), x)


def erf(x: Expr) -> Expr:
    size = at_most(abs(x), _ERF_ROUNDS_TO_ONE[x.dtype])
    near_zero = ir.multiply_add(size, polynomial(coefficients.ERF, size * size), size)
    near_one = 1 - exp(polynomial(coefficients.LOG_ERFC, size - 1))
    return ir.copysign(ir.where(size < 1, near_zero, near_one), x)


def sigmoid(x: Expr) -> Expr:
    """With e = exp(-|x|), which cannot overflow: e / (1 + e) for negative x, else 1 / (1 + e)."""
    parts = exponential(-abs(x))
    significand, e_error = fast_two_sum(1, parts.r * parts.slope)
    e = parts.scale(significand)
    denominator, denominator_error = fast_two_sum(1, e)
    result = ir.where(x < 0, e, 1) / denominator
    # Those two roundings would take the error past 2 ulp. This undoes them, to first order.
    rest = 1 - result
    relative_change = ir.where(
        x < 0,
        rest * (e_error - denominator_error),
        -ir.multiply_add(rest, e_error, result * denominator_error),
    )
    return ir.multiply_add(result, relative_change, result)
