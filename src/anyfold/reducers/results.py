"""The format of a result, and the one rounding into it."""

from __future__ import annotations

from anyfold import dtypes, ir
from anyfold.dtypes import DataType, Kind
from anyfold.formats.blocks import is_dequantised


def fits_float32(dtype: DataType) -> bool:
    return dtype.is_float and dtypes.float32.limits.covers(dtype.limits)


def is_narrow(dtype: DataType) -> bool:
    """Whether the error bounds let short runs of this format be added up in float32."""
    return (fits_float32(dtype) and dtype.bits <= 16) or is_dequantised(dtype)


def real_type(*inputs: DataType) -> DataType:
    """The default format of a mean or a norm."""
    return dtypes.float32 if all(map(fits_float32, inputs)) else dtypes.float64


def total_type(*inputs: DataType) -> DataType:
    """The default format of a sum or a product."""
    if any(dtype.is_float for dtype in inputs):
        return real_type(*inputs)
    return dtypes.uint64 if all(dtype.kind is Kind.UINT for dtype in inputs) else dtypes.int64


def native_integer(dtype: DataType) -> DataType:
    """The native integer that holds a bool or an integer of any width."""
    return dtype.signed if dtype.kind is Kind.INT else dtype.unsigned


def is_finite(value: ir.Expr) -> ir.Expr:
    return abs(value) < float("inf")


def saturated(value: ir.Expr, should_be_finite: ir.Expr, result: DataType) -> ir.Expr:
    """A float64 on its way to `result`. A posit would take an overflow for a true infinity."""
    if result.limits.has_infinity:
        return value
    overflowed = should_be_finite & (abs(value) > dtypes.float64.max)
    return ir.where(overflowed, ir.copysign(dtypes.float64.max, value), value)


def must_fit(condition: ir.Expr, dtype: DataType, value: ir.Expr) -> ir.Expr:
    return ir.check(condition, OverflowError, f"the result does not fit {dtype}", value)


def round_to(value: ir.Expr, dtype: DataType) -> ir.Expr:
    """`value` in `dtype`, rounded once. The call raises if that is an integer type too small."""
    if value.dtype is dtype or dtype.is_float:
        return value.astype(dtype)
    if value.dtype.is_float:
        wide = value.astype(dtypes.float64)
        value = ir.rint(ir.check(~ir.isnan(wide), ValueError, f"{dtype} has no NaN", wide))
        fits = (value >= float(dtype.min)) & (value < float(dtype.max + 1))
    else:
        value = value.astype(native_integer(value.dtype))
        least, greatest = max(dtype.min, value.dtype.min), min(dtype.max, value.dtype.max)
        fits = (value >= int(least)) & (value <= int(greatest))
    return must_fit(fits, dtype, value.astype(dtype))
