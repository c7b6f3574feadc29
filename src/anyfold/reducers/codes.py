"""Integer views of formats whose codes sort like their values, so that none need be decoded."""

from __future__ import annotations

from anyfold import datatype, ir
from anyfold.dtypes import DataType
from anyfold.interpreter import interpret


def code_order(dtype: DataType) -> str | None:
    """How the codes of a real format sort, if that is worth using."""
    if dtype.itemsize == 8:  # few processors have 64-bit integer minimum and maximum
        return None
    if dtype.is_custom:
        return datatype.order_of(dtype)
    return "sign_magnitude" if dtype.is_float else None


def signed_code(value: ir.Expr) -> ir.Expr:
    """The code of `value` as a signed integer, with its first bit in the sign's place."""
    dtype = value.dtype
    return ir.reinterpret(value, dtype.signed) << (8 * dtype.itemsize - dtype.bits)


def is_nan_code(dtype: DataType, code: int) -> bool:
    """Whether the signed `code` stands for NaN."""
    value = from_signed_code(ir.const(code, dtype.signed), dtype)
    return dtype.limits.has_nan and bool(interpret(ir.Function([], ir.isnan(value))))


def from_signed_code(code: ir.Expr, dtype: DataType) -> ir.Expr:
    return ir.reinterpret(code.astype(dtype.unsigned) >> (8 * dtype.itemsize - dtype.bits), dtype)
