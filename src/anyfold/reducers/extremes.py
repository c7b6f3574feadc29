"""min, max and absmax. NaN wins, and -0 is less than +0."""

from __future__ import annotations

import functools
import math

from anyfold import datatype, ir
from anyfold.dtypes import DataType, float64, int64
from anyfold.reducers.codes import code_order, from_signed_code, is_nan_code, signed_code
from anyfold.reducers.compose import of, then
from anyfold.reducers.reducer import Reducer, State
from anyfold.reducers.results import native_integer
from anyfold.reducers.terms import magnitude


def extreme(dtype: DataType, *, greatest: bool) -> Reducer:
    """The greatest or the least element."""
    if dtype is float64:
        return _float64_extreme(greatest)
    if code_order(dtype) is not None:
        return then(_range_of_codes(dtype), lambda ends, _: ends[greatest])
    return Reducer(
        "max" if greatest else "min",
        identity=ir.min_value(dtype) if greatest else ir.max_value(dtype),
        combine=ir.maximum if greatest else ir.minimum,
        on_empty="nan",
    )


def largest_magnitude(dtype: DataType) -> Reducer:
    """The greatest magnitude, in a native type that holds it."""
    wide = magnitude_type(dtype)
    if code_order(dtype) is None:
        return of(lambda value: magnitude(value, wide), extreme(wide, greatest=True))
    top = int(dtype.signed.max)
    is_nan = functools.partial(is_nan_code, dtype)
    if code_order(dtype) == "sign_magnitude" and is_nan(top) == is_nan(-1) and not is_nan(~top):
        return Reducer(
            "absmax",
            identity=0,
            lift=lambda value: signed_code(value) & top,
            combine=ir.maximum,
            finish=lambda code: magnitude(from_signed_code(code, dtype), wide),
            on_empty="nan",
        )
    return then(
        _range_of_codes(dtype), lambda ends, _: ir.maximum(*(magnitude(x, wide) for x in ends))
    )


def magnitude_type(dtype: DataType) -> DataType:
    if not dtype.is_float:
        return native_integer(dtype).unsigned
    return datatype.wide_type(dtype)


def _range_of_codes(dtype: DataType) -> Reducer:
    """The least and the greatest element, from three integer extremes of the raw codes."""
    signed, unsigned, order = dtype.signed, dtype.unsigned, code_order(dtype)

    def lift(value: ir.Expr) -> State:
        code = signed_code(value)
        if order == "unsigned":
            code ^= int(signed.min)
        return code, code, code.astype(unsigned)

    def finish(state: State) -> State:
        low, high, top = state
        if order == "unsigned":
            low, high = low ^ int(signed.min), high ^ int(signed.min)
        codes = [low, high]
        if order == "sign_magnitude":
            # Negative codes sort backward: `top` is the most negative, and `low` the least so.
            top = top.astype(signed)
            codes = [ir.where(top < 0, top, low), ir.where(high < 0, low, high), low]
        values = [from_signed_code(code, dtype) for code in codes]
        ends = values[:2]
        for value in values if dtype.limits.has_nan else ():  # NaN's code is at an end
            ends = [ir.where(ir.isnan(value), value, end) for end in ends]
        return tuple(ends)

    def combine(a: State, b: State) -> State:
        top = ir.maximum(a[2], b[2]) if order == "sign_magnitude" else a[2]
        return ir.minimum(a[0], b[0]), ir.maximum(a[1], b[1]), top

    identity = int(signed.max), int(signed.min), 0
    return Reducer(
        "range", identity=identity, lift=lift, combine=combine, finish=finish, on_empty="nan"
    )


def _float64_extreme(greatest: bool) -> Reducer:
    """The processor's own maximum, with NaN and the sign of zero tracked beside it."""

    def lift(value: ir.Expr) -> State:
        return value, ir.reinterpret(value, int64), ir.where(ir.isnan(value), -1, 0)

    def combine(a: State, b: State) -> State:
        # The greatest is negative if all are, and the least if any is.
        if greatest:
            return ir.where(a[0] > b[0], a[0], b[0]), a[1] & b[1], a[2] | b[2]
        return ir.where(a[0] < b[0], a[0], b[0]), a[1] | b[1], a[2] | b[2]

    def finish(state: State) -> ir.Expr:
        value, signs, any_nan = state
        return ir.where(any_nan != 0, math.nan, ir.copysign(value, ir.reinterpret(signs, float64)))

    return Reducer(
        "max" if greatest else "min",
        identity=(-math.inf, -1, 0) if greatest else (math.inf, 0, 0),
        lift=lift,
        combine=combine,
        finish=finish,
        on_empty="nan",
    )
