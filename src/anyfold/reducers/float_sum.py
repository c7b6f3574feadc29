"""Sums of reals, to stated error bounds at any length.

Each is a short stack of accumulators. The cheapest takes the elements, and is emptied into the
next before its rounding errors can mount up. At the top is a pair of float64s.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from attrs import evolve

from anyfold import ir
from anyfold.datatype.exact import two_sum
from anyfold.dtypes import DataType, float32, float64
from anyfold.reducers.compose import then, tiled, together
from anyfold.reducers.integer_sum import integer_runs
from anyfold.reducers.reducer import Reducer, Retry, State
from anyfold.reducers.rescaling import at_both_ends, watch_range
from anyfold.reducers.results import fits_float32, is_finite, is_narrow, saturated
from anyfold.reducers.terms import Terms

# A run of n terms errs by less than n half-ulps of their summed magnitudes.
_SHORT_RUN = {float32: 15, float64: 12}  # within 2^-20 and 2^-49
_RUN_UNDER_ROOT = {float32: 48, float64: 256}  # within 2^-19 and 2^-45: a root halves the error
_LONG_RUN = 1 << 16  # in float64, within 2^-36
_LONGEST_LANE_RUN = 256
_LARGEST_INTEGER = 1 << 16  # larger terms need integer lanes as wide as float64's

_HEADROOM = 2.0**64  # more than any count of terms
# Magnified by this, all the products that underflow lose less than one subnormal between them.
_FOOTROOM = {float32: 2.0**40, float64: 2.0**64}
_FACTOR_SHRINK = 2.0**-550  # two of these bring any product of float64s to 2^-76 of overflow

Last = Callable[[ir.Expr, ir.Expr], ir.Expr]


def add_pairs(a: State, b: State) -> State:
    """The sum of two values that are each held as a high word and its error."""
    high, error = two_sum(a[0], b[0])
    return high, (a[1] + b[1]) + error


def widened_runs(terms: Terms, length: int, scales: Sequence[float] = (1, 1)) -> Reducer:
    """A plain float64 sum of float32 runs: of `length` terms, or more if those are exact."""
    length = max(length, min(terms.exact_run(float32), _LONGEST_LANE_RUN))
    inner, outer = (terms.plain_sum(dtype, scales) for dtype in (float32, float64))
    return tiled(outer, length, inner, lambda total: total.astype(float64))


def _stack(
    terms: Terms, work: DataType, runs: dict[DataType, int], scales: Sequence[float] = (1, 1)
) -> Reducer:
    """The sum of `terms`, whose first accumulator is a `work`."""
    if terms.are_integers and terms.largest <= _LARGEST_INTEGER and (exact := integer_runs(terms)):
        length, inner = exact
    elif work is float32:
        inner, length = widened_runs(terms, runs[float32], scales), _LONG_RUN
    else:
        roomy = all(map(fits_float32, terms.operands)) or terms.exact_run(float64) >= _LONG_RUN
        inner, length = terms.plain_sum(float64, scales), _LONG_RUN if roomy else runs[float64]

    def widen(total: ir.Expr) -> State:
        return total.astype(float64), -0.0

    def finish(pair: State) -> ir.Expr:
        # The error of an infinite sum is NaN. Adding 0 makes a zero positive.
        return ir.where(is_finite(pair[0]), pair[0] + pair[1], pair[0]) + 0

    pairs = Reducer(
        "compensated sum",
        identity=(0, 0),
        lift=lambda *values: widen(inner.lift(*values)),
        combine=add_pairs,
        finish=finish,
    )
    return tiled(pairs, length, inner, widen)


def _first_accumulator(terms: Terms) -> DataType:
    return float32 if all(map(is_narrow, terms.operands)) else float64


def _can_overflow(terms: Terms, work: DataType) -> bool:
    return terms.largest * _HEADROOM >= work.max


def _overflowed(work: DataType, pair: State) -> ir.Expr:
    return ~is_finite((pair[0] + pair[1]).astype(work))


def float_sum(
    terms: Terms,
    result: DataType,
    initial: ir.Expr | None = None,
    last: Last = lambda total, count: total,
) -> Reducer:
    """`last(initial + sum, count)`, as a float64 to be rounded to `result`. `last` is linear."""

    def at_scale(work: DataType, *scales: float) -> Reducer:
        def finish(total: ir.Expr, count: ir.Expr) -> ir.Expr:
            for scale in scales:
                total = total / scale if scale > 1 else total
            shrinks = [scale for scale in scales if scale < 1]
            if initial is None and not shrinks:
                return last(total, count)
            finite = is_finite(total)
            if initial is not None:
                start = functools.reduce(ir.build.multiply, shrinks, initial.astype(float64))
                total, finite = total + start, finite & is_finite(start)
            total = functools.reduce(ir.build.divide, shrinks, last(total, count))
            return saturated(total, finite, result)

        return then(_stack(terms, work, _SHORT_RUN, scales), finish)

    work = _first_accumulator(terms)
    if max(terms.quantum, result.limits.quantum) < float32.limits.quantum:
        work = float64  # the result could show what float32 loses to underflow
    underflows = terms.quantum < work.limits.quantum
    fast = at_scale(work, 1, _FOOTROOM[work] if underflows else 1)
    if not (underflows or _can_overflow(terms, work)):
        return fast
    if work is float32:
        careful = at_scale(float64, 1, 1)
    elif len(terms.operands) == 1:
        careful = at_scale(float64, 1 / _HEADROOM)
    else:
        both = together(at_scale(float64, 1, 1), at_scale(float64, _FACTOR_SHRINK, _FACTOR_SHRINK))
        careful = then(both, lambda sums, _: ir.where(is_finite(sums[0]), *sums))
    return evolve(fast, retry=Retry(lambda pair, _: _overflowed(work, pair), careful))


def root_sum_of_squares(dtype: DataType, result: DataType) -> Reducer:
    """The Euclidean norm, to be rounded to `result`."""
    terms = Terms([dtype], factors=(0, 0))

    def root(work: DataType, scale: float = 1) -> Reducer:
        squares = _stack(terms, work, _RUN_UNDER_ROOT, [scale])
        last = work if result is work else float64
        return then(squares, lambda total, _: ir.sqrt(total.astype(last)))

    work = _first_accumulator(terms)
    smallest_safe = work.limits.smallest_normal * 4
    if terms.quantum >= smallest_safe and not _can_overflow(terms, work):
        return root(work)

    def judge(pair: State, count: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return _overflowed(work, pair), pair[0].astype(work) < count.astype(work) * smallest_safe

    if work is float32:
        return watch_range(root(work), work, judge, root(float64))
    careful = at_both_ends(functools.partial(root, work), result, degree=1)
    return watch_range(root(work), work, judge, careful)
