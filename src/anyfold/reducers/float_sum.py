"""Sums of reals, to stated error bounds at any length.

Each is a short stack of accumulators. The cheapest takes the elements, and is emptied into the
next before its rounding errors can mount up. At the top is a pair of float64s.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from attrs import evolve

from anyfold import ir
from anyfold.datatype.exact import two_sum
from anyfold.dtypes import float32, float64
from anyfold.reducers.compose import then, tiled, together
from anyfold.reducers.reducer import Reducer, Retry, State
from anyfold.reducers.results import fits_float32, is_finite
from anyfold.reducers.terms import Terms

# A run of n terms errs by less than n half-ulps of their summed magnitudes.
_FLOAT32_RUN = 15  # within 2^-20, for operands of 16 bits or fewer
_LONGEST_EXACT_RUN = 256
_LONG_FLOAT64_RUN = 1 << 16  # within 2^-36, for operands that fit float32
_SHORT_FLOAT64_RUN = 12  # within 2^-49

_HEADROOM = 2.0**64  # more than any count of terms
_SQUARE_SCALE = 2.0**600  # brings either end of float64's range to where squares are safe

Last = Callable[[ir.Expr, ir.Expr], ir.Expr]


def add_pairs(a: State, b: State) -> State:
    """The sum of two values that are each held as a high word and its error."""
    high, error = two_sum(a[0], b[0])
    return high, (a[1] + b[1]) + error


def _compensated(inner: Reducer, length: int) -> Reducer:
    def widen(total: ir.Expr) -> State:
        return total, -0.0  # adding -0 changes nothing, so it costs nothing

    pairs = Reducer(
        "compensated sum",
        identity=(0, 0),
        lift=lambda *values: widen(inner.lift(*values)),
        combine=add_pairs,
        # The error of an infinite sum is NaN.
        finish=lambda pair: ir.where(is_finite(pair[0]), pair[0] + pair[1], pair[0]),
    )
    return tiled(pairs, length, inner, widen)


def _in_float32(terms: Terms) -> Reducer:
    exact_run = int(min(2**24 * terms.quantum / terms.largest, _LONGEST_EXACT_RUN))
    runs = tiled(
        terms.plain_sum(float64),
        max(exact_run, _FLOAT32_RUN),
        terms.plain_sum(float32),
        lambda total: total.astype(float64),
    )
    return _compensated(runs, _LONG_FLOAT64_RUN)


def _in_float64(terms: Terms, scale: float = 1) -> Reducer:
    if scale != 1:
        return _compensated(terms.plain_sum(float64, lambda x: x * scale), _SHORT_FLOAT64_RUN)
    roomy = all(map(fits_float32, terms.operands))
    return _compensated(
        terms.plain_sum(float64), _LONG_FLOAT64_RUN if roomy else _SHORT_FLOAT64_RUN
    )


def _is_narrow(terms: Terms) -> bool:
    return all(fits_float32(dtype) and dtype.bits <= 16 for dtype in terms.operands)


def _overflowed(pair: State, count: ir.Expr) -> ir.Expr:
    return ~is_finite(pair[0] + pair[1])


def float_sum(terms: Terms, last: Last = lambda total, count: total) -> Reducer:
    """`last(sum, count)` in float64, for terms of one factor. `last` must be linear in the sum."""
    if _is_narrow(terms):
        fast, careful = then(_in_float32(terms), last), then(_in_float64(terms), last)
        safe = terms.largest * _LONGEST_EXACT_RUN < float32.max
    else:
        fast = then(_in_float64(terms), last)
        careful = then(_in_float64(terms, 1 / _HEADROOM), lambda s, n: last(s, n) * _HEADROOM)
        safe = terms.largest * _HEADROOM < float64.max
    return fast if safe else evolve(fast, retry=Retry(_overflowed, careful))


def root_sum_of_squares(terms: Terms) -> Reducer:
    """The square root of the sum of `terms`, which are squares, in float64."""
    narrow = _is_narrow(terms)
    work = float32 if narrow else float64
    fast = then(_in_float32(terms) if narrow else _in_float64(terms), lambda s, _: ir.sqrt(s))
    smallest_safe = work.limits.smallest_normal * 4
    if terms.quantum >= smallest_safe and terms.largest * _HEADROOM < work.max:
        return fast

    # The elements' bits tell a sum of zeros from one that has underflowed.
    bits_seen = Reducer(
        "bits seen",
        identity=0,
        lift=lambda value: ir.reinterpret(value.astype(work), work.unsigned),
        combine=ir.build.bitwise_or,
    )

    def failed(state: State, count: ir.Expr) -> ir.Expr:
        pair, bits = state
        underflowed = (pair[0] < count * smallest_safe) & (bits << 1 != 0)
        return _overflowed(pair, count) | underflowed

    careful = then(_in_float64(terms), lambda s, _: ir.sqrt(s)) if narrow else _rescaled_root(terms)
    watched = then(together(fast, bits_seen), lambda results, _: results[0])
    return evolve(watched, retry=Retry(failed, careful))


def _rescaled_root(terms: Terms) -> Reducer:
    """Right wherever the plain sum of squares overflows or underflows."""

    def last(sums: State, count: ir.Expr) -> ir.Expr:
        magnified, shrunk = sums
        small, large = ir.sqrt(magnified) / _SQUARE_SCALE, ir.sqrt(shrunk) * _SQUARE_SCALE
        return ir.where(magnified < math.inf, small, large)

    scaled = (_in_float64(terms, scale) for scale in (_SQUARE_SCALE, 1 / _SQUARE_SCALE))
    return then(together(*scaled), last)
