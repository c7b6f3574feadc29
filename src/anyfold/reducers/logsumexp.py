"""log(sum(exp(x))). A term near 1 would swamp the small ones that the result may consist of, so
its 1 is counted apart from the rest of the sum.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from anyfold import datatype, ir
from anyfold.datatype.elementary.arithmetic import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    LOG_2,
    ROUNDER,
    polynomial,
)
from anyfold.datatype.exact import fast_two_sum, two_sum
from anyfold.dtypes import DataType, float32, float64
from anyfold.ir.operands import bits_of
from anyfold.reducers.compose import of, then, tiled, together
from anyfold.reducers.float_sum import add_pairs, float_sum, widened_runs
from anyfold.reducers.reducer import Reducer, Retry, State, Tile, choose
from anyfold.reducers.results import is_finite, real_type
from anyfold.reducers.terms import Terms
from anyfold.reducers.trace import Run, counter

_TILE = 2048
_RUN = 32  # of plain additions
_TABLE_RUN = 16
_ROOM = 2.0**64  # more than any count of terms
_NEAR_ZERO = 0.5  # from here on, the elements' size allows for the error of a plain sum
_TINY_PEAK = 2.0**-27  # below this, exp(-peak) is 1 - peak in float64
_VANISHING = 1000  # a term this far below the peak adds nothing
# Exponentials are magnified by 2 to this power, so that none that matters is subnormal.
_MAGNIFICATION = 100
_ONE = 2.0**_MAGNIFICATION
_STEP_BITS = 3  # a register holds the table
_DEGREE = {float32: 3, float64: 7}  # within 3 half-ulps, for |r| up to log(2) / 16

# One instruction an element. It passes over NaN, which the exponentials catch.
_PEAK = Reducer("peak", identity=-math.inf, combine=lambda a, b: ir.where(b > a, b, a))


class Exponentials(NamedTuple):
    peak: ir.Expr
    rest: State  # the sum of exp(x - peak), less 1, magnified; a float64 and its error


def _split(x: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """exp(x), magnified, as 2^(k/8) and r in 2^(k/8) exp(r). `x` is at most about 0."""
    dtype, steps = x.dtype, 1 << _STEP_BITS
    lowest = (2 - EXPONENT_BIAS[dtype] - _MAGNIFICATION) * math.log(2)
    x = ir.where(x < lowest, lowest, x)
    shifted = ir.multiply_add(x, steps / math.log(2), ROUNDER[dtype])
    k, k_bits = shifted - ROUNDER[dtype], bits_of(shifted)
    high, low = (-part / steps for part in LOG_2[dtype])
    if dtype is float32:  # whose log(2) happens to be good to 28 bits
        r = ir.fma(k, high + low, x)
    else:
        r = ir.multiply_add(k, low, ir.fma(k, high, x))

    # Shifted, k adds its eighths to the fraction too. The table's entries are that much less.
    shift, eighths = FRACTION_BITS[dtype] - _STEP_BITS, np.arange(steps, dtype=dtype.unsigned.numpy)
    powers = np.array([_ONE * 2 ** (j / steps) for j in range(steps)], dtype.numpy)
    entry = ir.lookup(powers.view(eighths.dtype) - (eighths << shift), k_bits & (steps - 1))
    return ir.reinterpret(entry + (k_bits << shift), dtype), r


def _slope(r: ir.Expr) -> ir.Expr:
    """(exp(r) - 1) / r."""
    taylor = [1 / math.factorial(n) for n in range(1, _DEGREE[r.dtype] + 1)]
    return polynomial({r.dtype: taylor}, r)


def _magnified_exp(x: ir.Expr) -> ir.Expr:
    """Nothing can overflow or underflow."""
    power, r = _split(x)
    return ir.multiply_add(power, r * _slope(r), power)


def _merge(a: Exponentials, b: Exponentials) -> State:
    high, low = choose(b.peak > a.peak, (b, a), (a, b))
    difference, lost = two_sum(low.peak.astype(float64), -high.peak.astype(float64))
    gap = ir.where(low.peak == high.peak, 0, difference)
    total = (low.rest[0] + _ONE + low.rest[1]) / _ONE
    if low.peak.dtype is float32:
        return Exponentials(high.peak, add_pairs(high.rest, (total * _magnified_exp(gap), -0.0)))
    # exp would magnify what the subtraction lost. And if a factor near 1 were rounded, the error
    # would build up over a row that rises slowly.
    power, r = _split(gap)
    r += ir.where(difference > -_VANISHING, lost, 0)
    weight = fast_two_sum(total * power, total * power * (r * _slope(r)))
    return Exponentials(high.peak, add_pairs(high.rest, weight))


def _summarise(work: DataType, run: Run) -> Exponentials:
    def lift(value: ir.Expr, peak: ir.Expr, origin: ir.Expr) -> State:
        return step((ir.const(0, work),) * 2, value, peak, origin)

    def step(state: State, value: ir.Expr, peak: ir.Expr, origin: ir.Expr) -> State:
        below, ties = state
        more = below + _magnified_exp(value - origin)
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
    if work is float32:
        below, ties = run.state(tiled(plain, _RUN), value, peak, peak)
    else:  # subtracting a tiny peak would round away all that a result near 0 is allowed
        tiny = ir.where(abs(peak) < _TINY_PEAK, peak, 0)
        below, ties = run.state(tiled(plain, _RUN), value, peak, peak - tiny)
        below -= below * tiny
    rest = (ties - _ONE + below).astype(float64)
    return Exponentials(peak, (rest, -0.0))


def _from_the_peak(work: DataType, last: DataType) -> Reducer:
    """peak + log1p(rest), computed in `work` and finished in `last`."""

    def lift(value: ir.Expr) -> Exponentials:
        value = value.astype(work)
        return Exponentials(value, (ir.where(ir.isnan(value), math.nan, 0.0), 0.0))

    def finish(state: Exponentials) -> ir.Expr:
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


def _from_a_table(dtype: DataType, work: DataType, last: DataType) -> Reducer:
    """For formats of one byte, which need no peak unless their exponentials leave `work`."""
    values = datatype.decode_all(dtype)
    is_near = abs(values) < _NEAR_ZERO
    with np.errstate(all="ignore"):
        table = np.where(is_near, np.expm1(values), np.exp(values)).astype(work.numpy)
    table[abs(table) < work.limits.smallest_normal] = 0

    def through(entries: np.ndarray[Any, Any], reducer: Reducer) -> Reducer:
        last_code = len(entries) - 1
        return of(lambda x: ir.lookup(entries, ir.reinterpret(x, "uint8") & last_code), reducer)

    terms = Terms([work])
    rest = widened_runs(terms, _TABLE_RUN) if work is float32 else float_sum(terms, work)
    sums = together(through(table, rest), through(is_near.astype("uint8"), counter(dtype)))

    def finish(parts: State, count: ir.Expr) -> ir.Expr:
        rest, ones = (part.astype(last) for part in parts)
        total = rest + ones
        lost = rest - (total - ones)  # log(total + lost) is log(total) + lost / total
        return ir.log(total) + ir.where(total > 0, lost / total, 0)

    def out_of_range(state: State, count: ir.Expr) -> ir.Expr:
        rest, ones = (part.astype(work) for part in sums.finished(state, count))
        is_tiny = abs(rest) < count.astype(work) * (work.limits.smallest_normal / work.eps)
        result: ir.Expr = ~is_finite(rest) | (is_tiny & (ones < 2))
        return result

    limits = dtype.limits
    in_range = limits.magnitude < math.log(work.max / _ROOM) and limits.quantum > 1 / _ROOM
    if in_range and not limits.has_infinity:
        return then(sums, finish)
    return evolve(then(sums, finish), retry=Retry(out_of_range, _from_the_peak(work, last)))


def logsumexp(dtype: DataType, result: DataType) -> Reducer:
    work = real_type(dtype)
    last = work if result is work else float64
    if dtype.itemsize == 1 and not dtype.is_bool:
        return _from_a_table(dtype, work, last)
    return _from_the_peak(work, last)
