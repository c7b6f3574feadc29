"""Arithmetic on float32 and float64 that keeps what rounding to nearest would lose.

A result that is *rounded to odd* is exact, or else the neighbour whose last bit is 1. That bit
records that something was dropped, so rounding it again, in any mode, to a format at least two
bits narrower gives what rounding the exact result would. Finite results never become infinite.
"""

from __future__ import annotations

import math
from typing import Any, TypeVar

import numpy as np

from anyfold import dtypes, ir
from anyfold.datatype.rounding import Mode, chance
from anyfold.ir import Expr, Rounding

_Floats = TypeVar("_Floats", Expr, np.ndarray[Any, Any])

_ODD = Mode(Rounding.ODD)


def two_sum(a: _Floats, b: _Floats) -> tuple[_Floats, _Floats]:
    """The nearest float to a + b, and the exact error. The error is NaN if the sum overflows."""
    total = a + b
    b_rounded = total - a
    return total, (a - (total - b_rounded)) + (b - b_rounded)


def fast_two_sum(large: Expr | float, small: Expr) -> tuple[Expr, Expr]:
    """`two_sum` where |large| >= |small|. If the sum overflows, the error is the other infinity."""
    total = large + small
    return total, small - (total - large)


def two_product(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The nearest float to a * b, and the error, which is exact unless it underflows."""
    product = a * b
    return product, ir.fma(a, b, -product)


def round_with_error(nearest: Expr, error: Expr, mode: Mode) -> Expr:
    """`nearest + error` rounded in `mode`, where `nearest` is that sum rounded to nearest even.

    A NaN error counts as none. Only its sign matters, except in nearest_away and stochastic.
    """
    if mode.is_nearest_even:
        return nearest
    of = nearest.dtype
    bits = ir.reinterpret(nearest, of.signed)
    inexact = abs(error) > 0
    # Floats of one sign sort like their bits. This is -1 if the sum is nearer zero, and else 0.
    inward = (bits ^ ir.reinterpret(error, of.signed)) >> (of.bits - 1)
    if mode.rounding in (Rounding.ODD, Rounding.TOWARD_ZERO):
        truncated = bits + inward
        rounded = truncated | 1 if mode.rounding == Rounding.ODD else truncated
        return ir.where(inexact, ir.reinterpret(rounded, of), nearest)
    other = ir.reinterpret(bits + (inward | 1), of)
    gap = other - nearest
    match mode.rounding:
        case Rounding.UP:
            moves = error > 0
        case Rounding.DOWN:
            moves = error < 0
        case Rounding.NEAREST_AWAY:
            moves = (error + error == gap) & (inward == 0)
        case _:
            moves = chance(error / gap, mode)
    return ir.where(moves, other, nearest)


def add_rounded(a: Expr, b: Expr, mode: Mode) -> Expr:
    """a + b, rounded once in `mode`. Terms that cancel give +0, whatever the mode."""
    swap = abs(a) < abs(b)
    _, error = fast_two_sum(ir.where(swap, b, a), ir.where(swap, a, b))
    return round_with_error(a + b, error, mode)


def add_to_odd(a: Expr, b: Expr) -> Expr:
    """a + b, rounded to odd."""
    return add_rounded(a, b, _ODD)


def _magnifier(value: Expr, exponent: int) -> Expr:
    """2^exponent where `value` is so small that a product's error could underflow, else 1."""
    limits = value.dtype.limits
    threshold = math.ldexp(limits.smallest_normal, limits.precision + 1)
    return ir.where(abs(value) < threshold, ir.const(2.0**exponent, value.dtype), 1)


def multiply_rounded(a: Expr, b: Expr, mode: Mode) -> Expr:
    """a * b, rounded once in a `mode` that needs only the sign of the error."""
    limits = a.dtype.limits
    product = a * b
    # With both factors scaled by this, the product of the two least subnormals is not zero.
    exponent = math.ceil((limits.precision - 1 - math.log2(limits.smallest_normal)) / 2)
    scale = _magnifier(product, exponent)
    error = ir.fma(a * scale, b * scale, -product * scale * scale)
    return round_with_error(product, error, mode)


def multiply_to_odd(a: Expr, b: Expr) -> Expr:
    """a * b, rounded to odd."""
    return multiply_rounded(a, b, _ODD)


def divide_to_odd(a: Expr, b: Expr) -> Expr:
    """a / b, rounded to odd. The sign of the remainder tells on which side it lies."""
    quotient = a / b
    scale = _magnifier(a, 2 * a.dtype.limits.precision)
    remainder = ir.fma(-quotient * scale, b, a * scale)
    return round_with_error(quotient, ir.where(b < 0, -remainder, remainder), _ODD)


def sqrt_to_odd(value: Expr) -> Expr:
    """The square root, rounded to odd."""
    root = ir.sqrt(value)
    scale = _magnifier(value, value.dtype.limits.precision)
    excess = ir.fma(-root * scale, root * scale, value * scale * scale)
    return round_with_error(root, excess, _ODD)


def fma_to_odd(a: Expr, b: Expr, c: Expr) -> Expr:
    """a * b + c rounded to odd, provided that the product neither overflows nor underflows."""
    product, product_error = two_product(a, b)
    total, total_error = two_sum(product, c)
    rounded = add_to_odd(total, add_to_odd(total_error, product_error))
    # The errors spoil the sign of a zero, and turn an infinity into NaN.
    return ir.where(abs(rounded) > 0, rounded, ir.fma(a, b, c))


def narrow_inward(value: Expr, *, to_odd: bool) -> Expr:
    """The float64 `value` as a float32, rounded toward zero or to odd."""
    nearest = value.astype(dtypes.float32)
    wanted, got = abs(value), abs(nearest.astype(dtypes.float64))
    truncated = ir.reinterpret(nearest, dtypes.uint32) - (got > wanted).astype(dtypes.uint32)
    if to_odd:  # a NaN counts as inexact, and stays a NaN with its last bit set
        truncated |= (got != wanted).astype(dtypes.uint32)
    return ir.reinterpret(truncated, dtypes.float32)


def narrow_to_odd(value: Expr) -> Expr:
    """The float64 `value` as a float32, rounded to odd."""
    return narrow_inward(value, to_odd=True)


def integer_to_float64(value: Expr, mode: Mode = _ODD) -> Expr:
    """An int64 or uint64 as a float64, rounded in `mode`: by default, to odd."""
    low = value & 0xFFFF_FFFF
    high = (value - low).astype(dtypes.float64)  # each half is exact
    return round_with_error(*fast_two_sum(high, low.astype(dtypes.float64)), mode)
