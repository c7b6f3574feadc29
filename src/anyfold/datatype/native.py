"""Casts between native types that no instruction does: those with a mode, and float16's."""

from __future__ import annotations

import math

from attrs import evolve

from anyfold import ir
from anyfold.datatype import exact
from anyfold.datatype.floats import decode_float, encode_float
from anyfold.datatype.layout import NATIVE_LAYOUTS
from anyfold.datatype.rounding import Mode, refuse_nan, round_to_whole, to_integer
from anyfold.dtypes import DataType, float16, float32, float64
from anyfold.ir import Expr, Overflow, Rounding

_INWARD = (Rounding.TOWARD_ZERO, Rounding.ODD)


def is_machine_cast(cast: ir.Cast, target: ir.Target) -> bool:
    """Whether a backend does this cast by itself."""
    ends = {cast.to, cast.value.dtype}
    if cast.has_mode or cast.to.is_custom or cast.value.dtype.is_custom:
        return False
    return float16 not in ends or (ends == {float16, float32} and target.converts_float16)


def native_cast(value: Expr, to: DataType, mode: Mode, target: ir.Target) -> Expr:
    """A cast between native types, in terms of simpler ones."""
    source = value.dtype
    if source is float16:
        if to is float32 and mode.is_default:
            return decode_float(ir.reinterpret(value, source.unsigned), NATIVE_LAYOUTS[source], to)
        return mode.cast(value.astype(float32), to)
    if to.is_bool:
        return value.astype(to)
    if to.is_integer:
        return integer_cast(value, to, to, mode)
    mode.check_overflow(to, has_nan=True)
    if mode.is_nearest_even and (to is not float16 or target.converts_float16):
        if to is float16 and source is not float32:
            value = exact.narrow_to_odd(value) if source is float64 else value.astype(float32)
        return _replace_infinity(value.astype(to), mode)
    if to.limits.covers(source.limits) and to is not float16:
        return _replace_infinity(value.astype(to), mode)
    if not source.is_float:
        if to is float64:
            return exact.integer_to_float64(value, mode)
        return mode.cast(integer_to_float(value, to, mode), to)
    if to is float32 and mode.rounding in _INWARD and mode.overflow is None:
        return exact.narrow_inward(value, to_odd=mode.rounding == Rounding.ODD)
    return ir.reinterpret(encode_float(value, NATIVE_LAYOUTS[to], to.name, mode), to)


def _replace_infinity(value: Expr, mode: Mode) -> Expr:
    if mode.overflow is None:
        return value
    saturates = mode.overflow == Overflow.SATURATE
    replacement = ir.copysign(value.dtype.max, value) if saturates else math.nan
    return ir.where(abs(value) == math.inf, replacement, value)


def integer_to_float(value: Expr, destination: DataType, mode: Mode) -> Expr:
    """An integer or bool as a float that rounds to `destination` as the integer itself would."""
    limits = value.dtype.limits
    # Integers that float32 rounds all overflow a small format alike.
    is_small = destination.limits.magnitude < 2 ** (float32.limits.precision - 2)
    if float32.limits.covers(limits) or (is_small and mode.overflow != Overflow.WRAP):
        return value.astype(float32)
    if float64.limits.covers(limits):
        return value.astype(float64)
    return exact.integer_to_float64(value)


def integer_cast(value: Expr, to: DataType, holder: DataType, mode: Mode) -> Expr:
    """`value` rounded to the integer format `to`, in the native integer `holder`.

    With no mode it follows `astype`, and with any mode it refuses NaN. A wrapped result may have
    more bits than `to`.
    """
    mode.check_overflow(to, has_nan=False, wraps=True)
    if not value.dtype.is_float:
        return to_integer(value, holder, to.limits, mode.overflow or Overflow.WRAP)
    whole = round_to_whole(value, evolve(mode, rounding=mode.rounding or Rounding.TOWARD_ZERO))
    result = to_integer(whole, holder, to.limits, mode.overflow)
    return result if mode.is_default else refuse_nan(value, to, result)


def float_remainder(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Two floats whose exact sum is Python's `a % b`."""
    remainder = ir.Intrinsic("fmod", (a, b))  # exact, with the sign of `a`
    wrong_sign = (remainder != 0) & ((remainder < 0) != (b < 0))
    zero = ir.copysign(0, b)
    return ir.where(remainder == 0, zero, remainder), ir.where(wrong_sign, b, zero)
