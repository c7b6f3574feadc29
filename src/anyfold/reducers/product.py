"""Products that cannot overflow on the way."""

from __future__ import annotations

import math

from anyfold import ir
from anyfold.datatype import NATIVE_LAYOUTS
from anyfold.dtypes import DataType, float64, int64, uint64
from anyfold.reducers.compose import tiled
from anyfold.reducers.integer_sum import Int128
from anyfold.reducers.reducer import Reducer, State
from anyfold.reducers.results import is_finite

_DOUBLE = NATIVE_LAYOUTS[float64]
_SAFE_EXPONENT = 1000  # a number near 1 can be scaled this far and stay normal
_SUBNORMAL_LIFT = 64
_LONGEST_RUN = 256


def _split(value: ir.Expr) -> State:
    """A significand in [1, 2) and an exponent. Zero, infinity and NaN stay as they are."""
    subnormal = abs(value) < float64.limits.smallest_normal
    bits = ir.reinterpret(ir.where(subnormal, value * 2.0**_SUBNORMAL_LIFT, value), uint64)
    ordinary = is_finite(value) & (value != 0)
    field = (bits << 1) >> (_DOUBLE.mantissa_bits + 1)  # the sign is shifted out
    exponent = ir.where(ordinary, field.astype(int64) - _DOUBLE.bias, 0)
    significand = ir.reinterpret(bits - (exponent.astype(uint64) << _DOUBLE.mantissa_bits), float64)
    return significand, exponent - ir.where(subnormal, _SUBNORMAL_LIFT, 0)


def _reach(dtype: DataType) -> float:
    """How far from 0 the exponents of a format go."""
    return max(math.log2(dtype.limits.magnitude), -math.log2(dtype.limits.quantum), 1)


def _safe(exponent: ir.Expr) -> ir.Expr:
    return ir.maximum(ir.minimum(exponent, _SAFE_EXPONENT), -_SAFE_EXPONENT)


def _scale_by_power_of_two(significand: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    """`significand * 2**exponent` for a float64 near 1. Only the second scaling can round."""
    for _ in range(2):
        part = _safe(exponent)
        significand *= ir.reinterpret((part + _DOUBLE.bias) << _DOUBLE.mantissa_bits, float64)
        exponent -= part
    return significand


def _multiply(a: State, b: State) -> State:
    return a[0] * b[0], a[1] + b[1]


def _normalise(state: State) -> State:
    significand, exponent = _split(state[0])
    return significand, exponent + state[1]


def float_product(dtype: DataType, result: DataType, initial: ir.Expr | None = None) -> Reducer:
    """A float64 product with an exponent of its own."""

    def finish(state: State) -> ir.Expr:
        if initial is not None:
            state = _multiply(state, _split(initial.astype(float64)))
        significand, exponent = state
        if not result.limits.has_infinity and _reach(result) < _SAFE_EXPONENT:
            # A posit takes only a true infinity to NaR, and only a true zero to zero.
            exponent = _safe(exponent)
        return _scale_by_power_of_two(significand, exponent)

    whole = Reducer(
        "product",
        identity=(1, 0),
        lift=lambda value: _split(value.astype(float64)),
        combine=lambda a, b: _normalise(_multiply(a, b)),
        finish=finish,
    )
    if (length := int(_SAFE_EXPONENT / _reach(dtype))) > 1:
        plain = Reducer(
            "plain product", identity=1, lift=lambda v: v.astype(float64), combine=ir.build.multiply
        )
        return tiled(whole, min(length, _LONGEST_RUN), plain, _split)
    loose = Reducer("loose product", identity=(1, 0), lift=whole.lift, combine=_multiply)
    return tiled(whole, _LONGEST_RUN, loose, _normalise)


def integer_product(initial: ir.Expr | None = None) -> Reducer:
    """The exact product, as an Int128. A float64 estimate beside it tells how far it wrapped."""

    def lift(value: ir.Expr) -> State:
        return value.astype(uint64), value.astype(float64)

    def combine(a: State, b: State) -> State:
        return a[0] * b[0], a[1] * b[1]

    def finish(state: State) -> Int128:
        # A NaN is an infinite estimate times a zero factor, and unwraps to 0.
        return Int128.unwrap(*(state if initial is None else combine(state, lift(initial))))

    return Reducer("product", identity=(1, 1), lift=lift, combine=combine, finish=finish)
