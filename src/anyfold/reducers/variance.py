"""Variance, whatever the ratio of the mean to the spread.

A tile adds up the deviations from a centre, and their squares. That centre is zero if float64 has
digits to spare, and else the tile's mean. Tiles are merged by Chan's formula.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from attrs import evolve

from anyfold import ir
from anyfold.datatype.exact import two_sum
from anyfold.dtypes import DataType, float32, float64
from anyfold.reducers.compose import tiled, together
from anyfold.reducers.float_sum import add_pairs, widened_runs
from anyfold.reducers.reducer import Reducer, Retry, State, Tile, choose
from anyfold.reducers.rescaling import at_both_ends, watch_range
from anyfold.reducers.results import fits_float32, is_finite, is_narrow, native_integer
from anyfold.reducers.terms import Terms, scaled
from anyfold.reducers.trace import Run

_CENTRED_TILE = 1 << 12  # the second pass finds these in cache
_CENTRED_RUN = 64  # with the tile's 64 runs, within 2^-46
_UNCENTRED_TILE = 1 << 14
_UNCENTRED_RUN = 256  # with the tile's 64 runs, within 2^-44

# Sums about zero cancel only where values are alike, and those have exact sums of squares: in
# float64, a tile of 17-bit values or 16 of float32's; in float32, 12 values of 5 bits.
_EXACT_TILE_PRECISION = 17
_EXACT_FLOAT32_COUNT = 16
_SHORT_SUMS_PRECISION = 10  # here even the square of a tile's sum is exact
_TINY_PRECISION, _TINY_RUN = 5, 12
_WORST_CANCELLATION = 2.0**18  # that leaves inexact sums within 2^-24
_SHORTEST_EXACT_RUN = 32
_LOW_HALF = (1 << 32) - 1
# Differences between numbers above the first have squares above the second.
_SMALL_MEAN, _SMALL_SQUARE = 2.0**-400, 2.0**-960


class Moments(NamedTuple):
    size: ir.Expr
    mean: State  # a high word and its error
    spread: State  # likewise; the sum of the squared deviations from the mean


def _moments(
    run: Run, centre: ir.Expr, total: ir.Expr, squares: ir.Expr, *, has_long_sums: bool = False
) -> Moments:
    """From the sum of the deviations from `centre`, and that of their squares.

    With `has_long_sums`, products of those may need more digits than float64 has.
    """
    size = run.count.astype(float64)
    square = total * total
    if has_long_sums:  # Kahan's determinant
        determinant = ir.fma(size, squares, -square) - ir.fma(total, total, -square)
    else:
        determinant = ir.multiply_add(size, squares, -square)
    offset = total / size
    mean = add_pairs((centre, -0.0), (offset, ir.fma(-offset, size, total) / size))
    return Moments(size, mean, (determinant * (1 / size), -0.0))


def _merge(a: Moments, b: Moments) -> State:
    size = a.size + b.size
    gap = (b.mean[0] - a.mean[0]) + (b.mean[1] - a.mean[1])
    shift = gap * (b.size / size)
    spread = add_pairs(a.spread, (b.spread[0] + gap * shift * a.size, b.spread[1]))
    merged = Moments(size, two_sum(a.mean[0], a.mean[1] + shift), spread)
    return choose(a.size == 0, b, choose(b.size == 0, a, merged))


def _about_zero(run: Run) -> Moments:
    """One pass, for formats with far fewer digits than float64."""
    dtype = run.value.dtype

    def powers(*factors: int) -> Reducer:
        terms = Terms([dtype], factors)
        if terms.exact_run(float32) >= _SHORTEST_EXACT_RUN:
            return widened_runs(terms, _SHORTEST_EXACT_RUN)
        in_range = terms.quantum >= float32.limits.quantum and terms.largest < float32.max / 16
        if len(factors) == 2 and dtype.limits.precision <= _TINY_PRECISION and in_range:
            return widened_runs(terms, _TINY_RUN)
        plain = terms.plain_sum(float64)
        is_exact = dtype.limits.precision <= _EXACT_TILE_PRECISION
        return plain if is_exact else tiled(plain, _UNCENTRED_RUN)

    total, squares = run.state(together(powers(0), powers(0, 0)))
    is_long = dtype.limits.precision > _SHORT_SUMS_PRECISION
    return _moments(run, ir.const(-0.0), total, squares, has_long_sums=is_long)


def _about_the_mean(scale: float, run: Run) -> Moments:
    def in_runs(*factors: int) -> Reducer:
        return tiled(Terms([float64], factors).plain_sum(float64), _CENTRED_RUN)

    first, *rest = words = [scaled(word, scale) for word in _exact_words(run.value)]
    estimate = functools.reduce(ir.build.add, [run.state(in_runs(0), word) for word in words])
    centre = estimate * (1 / run.count)
    centre = ir.rint(centre) if rest else centre  # so that the high word's deviation is exact
    total, squares = run.state(together(in_runs(0), in_runs(0, 0)), sum(rest, first - centre))
    return _moments(run, centre, total, squares)


def _exact_words(value: ir.Expr) -> list[ir.Expr]:
    """One or two float64s that add up to `value`."""
    if value.dtype.is_float or float64.limits.covers(value.dtype.limits):
        return [value.astype(float64)]
    value = value.astype(native_integer(value.dtype))
    low = value & _LOW_HALF
    return [(value - low).astype(float64), low.astype(float64)]


def variance(dtype: DataType, result: DataType, ddof: float, *, root: bool) -> Reducer:
    """The variance, or with `root` the standard deviation, as a float64 to round to `result`."""

    def finish(moments: Moments) -> ir.Expr:
        weight = ir.where(moments.size > max(ddof, 0), 1 / (moments.size - ddof), math.nan)
        square: ir.Expr = (moments.spread[0] + moments.spread[1]) * weight
        return ir.sqrt(square) if root else square

    def by_tiles(length: int, summarise: Callable[[Run], Moments], scale: float = 1) -> Reducer:
        def lift(value: ir.Expr) -> Moments:
            high, *low = (scaled(word, scale) for word in _exact_words(value))
            return Moments(ir.const(1.0), two_sum(high, low[0] if low else 0), (high - high, 0.0))

        return Reducer(
            "variance",
            identity=Moments(ir.const(0.0), (0, 0), (0, 0)),
            lift=lift,
            combine=_merge,
            finish=finish,
            tile=Tile(length, summarise, handles_empty=True),
        )

    def centred(scale: float) -> Reducer:
        return by_tiles(_CENTRED_TILE, functools.partial(_about_the_mean, scale), scale)

    def judge(moments: Moments, count: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        size, (mean, _), (spread, error) = moments
        is_tiny = (spread < size * _SMALL_SQUARE) & (abs(mean) < _SMALL_MEAN)
        return (size > 0) & ~is_finite(spread + error), is_tiny

    def cancelled(moments: Moments, count: ir.Expr) -> ir.Expr:
        size, (mean, _), (spread, _) = moments
        is_lost: ir.Expr = spread * _WORST_CANCELLATION < size * mean * mean
        return (size > _EXACT_FLOAT32_COUNT) & is_lost

    uncentred, squares = by_tiles(_UNCENTRED_TILE, _about_zero), Terms([dtype], (0, 0))
    if dtype.limits.precision <= _EXACT_TILE_PRECISION and (is_narrow(dtype) or not dtype.is_float):
        return uncentred
    if fits_float32(dtype):
        return evolve(uncentred, retry=Retry(cancelled, centred(1)))
    if squares.quantum > _SMALL_SQUARE and squares.largest < 1 / _SMALL_MEAN:
        return centred(1)
    careful = at_both_ends(centred, result, degree=1 if root else 2)
    return watch_range(centred(1), float64, judge, careful)
