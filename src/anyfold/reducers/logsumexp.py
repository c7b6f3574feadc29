"""log(sum(exp(x))), as peak + log1p(rest). The peak's own 1 would swamp a small `rest`."""

from __future__ import annotations

import math
from typing import NamedTuple

from anyfold import ir
from anyfold.datatype.elementary import coefficients
from anyfold.datatype.elementary.arithmetic import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    LOG_2,
    bits_of,
    polynomial,
)
from anyfold.dtypes import DataType, float32, float64
from anyfold.reducers.compose import tiled
from anyfold.reducers.float_sum import add_pairs
from anyfold.reducers.reducer import Reducer, State, Tile, choose
from anyfold.reducers.results import real_type
from anyfold.reducers.trace import Run

_TILE = 2048
_RUN = 32  # of plain additions
# Exponentials are magnified by 2 to this power, so that none that matters is subnormal.
_MAGNIFICATION = 100
_ONE = 2.0**_MAGNIFICATION

# One instruction an element. It passes over NaN, which the exponentials catch.
_PEAK = Reducer("peak", identity=-math.inf, combine=lambda a, b: ir.where(b > a, b, a))


class Exponentials(NamedTuple):
    peak: ir.Expr
    rest: State  # the sum of exp(x - peak), less 1, magnified; a float64 and its error


def _magnified_exp(x: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """Its two factors, for `x` at most 0. There is no overflow or underflow to see to."""
    dtype = x.dtype
    bias = EXPONENT_BIAS[dtype] + _MAGNIFICATION
    lowest = (2 - bias) * math.log(2)
    x = ir.where(x < lowest, lowest, x)
    # Floats this large are whole numbers, so the addition rounds k and leaves it in the low bits.
    magic = 1.5 * 2 ** FRACTION_BITS[dtype] + bias
    shifted = ir.multiply_add(x, 1 / math.log(2), magic)
    k = shifted - magic
    if dtype is float32:  # whose log(2) happens to be good to 28 bits
        r = ir.fma(k, -math.log(2), x)
    else:
        r = ir.multiply_add(k, -LOG_2[dtype][1], ir.multiply_add(k, -LOG_2[dtype][0], x))
    # The even and the odd powers, side by side: one long chain would leave the processor waiting.
    square, terms = r * r, (1, 1, *coefficients.EXP[dtype])
    even, odd = (polynomial({dtype: terms[parity::2]}, square) for parity in (0, 1))
    series = ir.multiply_add(odd, r, even)
    return series, ir.reinterpret(bits_of(shifted) << FRACTION_BITS[dtype], dtype)


def _merge(a: Exponentials, b: Exponentials) -> State:
    high, low = choose(b.peak > a.peak, (b, a), (a, b))
    gap = ir.where(low.peak == high.peak, 0, low.peak.astype(float64) - high.peak)
    weight = math.prod(_magnified_exp(gap), start=(low.rest[0] + _ONE + low.rest[1]) / _ONE)
    return Exponentials(high.peak, add_pairs(high.rest, (weight, -0.0)))


def _summarise(work: DataType, run: Run) -> Exponentials:
    def lift(value: ir.Expr, peak: ir.Expr) -> State:
        return step((ir.const(0, work),) * 2, value, peak)

    def step(state: State, value: ir.Expr, peak: ir.Expr) -> State:
        below, ties = state
        more = ir.multiply_add(*_magnified_exp(value - peak), below)
        return choose(value == peak, (below, ties + _ONE), (more, ties))

    plain = Reducer(
        "exponentials",
        identity=(-0.0, -0.0),
        lift=lift,
        step=step,
        combine=lambda a, b: (a[0] + b[0], a[1] + b[1]),
    )
    value = run.value.astype(work)
    peak = run.state(_PEAK, value)
    below, ties = run.state(tiled(plain, _RUN), value, peak)
    rest = (ties - _ONE + below).astype(float64)
    return Exponentials(peak, (rest, -0.0))


def logsumexp(dtype: DataType, result: DataType) -> Reducer:
    work = real_type(dtype)

    def lift(value: ir.Expr) -> Exponentials:
        value = value.astype(work)
        return Exponentials(value, (ir.where(ir.isnan(value), math.nan, 0.0), 0.0))

    def finish(state: Exponentials) -> ir.Expr:
        last = work if result is work else float64
        rest = ((state.rest[0] + state.rest[1]) / _ONE).astype(last)
        return state.peak.astype(last) + ir.log1p(rest)

    return Reducer(
        "logsumexp",
        identity=Exponentials(ir.const(-math.inf, work), (-_ONE, 0)),
        lift=lift,
        combine=_merge,
        finish=finish,
        tile=Tile(_TILE, lambda run: _summarise(work, run), handles_empty=True),
    )
