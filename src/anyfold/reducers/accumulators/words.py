"""A sum held in a few float64s, with a bound on its error that is zero while it is exact."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anyfold import ir
from anyfold.datatype import NATIVE_LAYOUTS, exact
from anyfold.datatype.casts import has_spare_bits
from anyfold.dtypes import DataType, Limits, float64, int32
from anyfold.ir import Expr
from anyfold.reducers.accumulators.arithmetic import (
    Number,
    Term,
    multiplied,
    power_of_two,
    product_limits,
)
from anyfold.reducers.reducer import Reducer, State, Tile, map_state
from anyfold.reducers.results import is_finite
from anyfold.reducers.trace import Run

_SPAN = 57  # terms whose exponents differ by no more are added with no error
_PRECISION = float64.limits.precision
_RUN_BITS = 12
_SLICE_BITS = _PRECISION - 1 - _RUN_BITS  # a run of such slices leaves a pivot's exponent alone
_TINY_EXPONENT = -900  # below this, the error of a product or quotient may underflow
_TINY = 2.0**_TINY_EXPONENT


class Words(NamedTuple):
    """The true sum is within twice `lost` of the sum of `words`. Each takes the last one's errors.

    Where there is no such bound, because of overflow or underflow, some field is not finite.
    """

    words: Any
    lost: Any

    @staticmethod
    def can_hold(term: Term, result: DataType) -> bool:
        fits = all(float64.limits.covers(number.limits) for number in term)
        return fits and (result is float64 or has_spare_bits(float64, result))

    def plus(self, parts: Sequence[Expr], lost: Expr | None = None) -> Words:
        """With `parts` added. They fall in size, so each skips the words of those before it."""
        words, total_lost = list(self.words), self.lost if lost is None else self.lost + lost
        for first, part in enumerate(parts):
            for k in range(first, len(words)):
                words[k], part = exact.two_sum(words[k], part)
            total_lost += abs(part)
        return Words(tuple(words), total_lost)

    def plus_number(self, number: Number) -> Words:
        value = number.value.astype(float64)
        if not float64.limits.covers(number.limits):
            value = ir.where(abs(value) < 2.0**_PRECISION, value, math.nan)
        return self.plus([value])

    def rounded(self, to: DataType, count: Expr | None) -> tuple[Expr, Expr]:
        """The sum, or with a `count` the mean, in the format `to`; and whether that is certain."""
        *upper, last = self.words
        margin = ir.where(self.lost == 0, 0, 4 * self.lost + 2 * float64.eps * abs(last))
        ends = [_round([*upper, last + side], to, count) for side in (-margin, margin)]
        finite = is_finite(ends[0]) & is_finite(ends[1])
        low, high = (ir.where(finite, end, 1).astype(to) for end in ends)
        return high, finite & (
            ir.reinterpret(low, to.unsigned) == ir.reinterpret(high, to.unsigned)
        )


def _round(words: Sequence[Expr], to: DataType, count: Expr | None) -> Expr:
    """A float64 that rounds to `to` as the exact sum or mean of two or three words does."""
    high, low, *rest = words
    if rest:  # Boldo and Melquiond's sum of three
        middle, lowest = exact.two_sum(low, *rest)
        high, error = exact.two_sum(high, middle)
        low = exact.add_to_odd(error, lowest)
    if count is not None:
        total, error = exact.two_sum(high, low)
        divisor = count.astype(float64)
        high = ir.where((abs(total) > _TINY) | (total == 0), total / divisor, math.nan)
        low = exact.divide_to_odd(exact.add_to_odd(ir.fma(-high, divisor, total), error), divisor)
    return high + low if to is float64 else exact.add_to_odd(high, low)


def sum_in_words(term_of: Callable[..., Term], model: Term) -> Reducer:
    """A reducer whose state is Words. `model` is a term, for its limits."""
    limits = product_limits(number.limits for number in model)
    is_single = len(multiplied(model)) == 1
    bits = limits.precision + _SPAN
    if is_single:
        bits = min(bits, math.frexp(limits.magnitude)[1] - int(math.log2(limits.quantum)))
    size = min(max(math.ceil((bits - 1) / _SLICE_BITS), 2), 3)

    def parts(*values: Expr) -> list[Expr]:
        a, *others = (number.value.astype(float64) for number in multiplied(term_of(*values)))
        if not others:
            return [a]
        product, error = exact.two_product(a, *others)
        underflows = (abs(product) < _TINY) & (a != 0) & (others[0] != 0)
        return [product, ir.where(underflows, math.nan, error)]

    def as_words(words: Sequence[Expr], lost: Expr | float = 0.0) -> Words:
        return Words((*words, *[0.0] * (size - len(words))), lost)

    def summarise(run: Run) -> Words:
        (term,) = multiplied(term_of(*run.values))
        if bits + _RUN_BITS <= _PRECISION:
            return as_words([run.state(_PLAIN_SUM, term.value.astype(float64))])
        return as_words(*_sum_in_slices(run, term.native, limits, size))

    return Reducer(
        "sum in words",
        identity=as_words([]),
        lift=lambda *values: as_words(parts(*values)),
        step=lambda state, *values: state.plus(parts(*values)),
        combine=lambda a, b: a.plus(*b),
        tile=Tile(1 << _RUN_BITS, summarise, handles_empty=True) if is_single else None,
    )


_PLAIN_SUM = Reducer("plain sum", identity=0, combine=operator.add)


def _sum_in_slices(run: Run, term: Expr, limits: Limits, slices: int) -> tuple[list[Expr], Expr]:
    """The words of a run's sum, and their error. The largest term just fills the first slice."""
    unsigned = term.dtype.unsigned
    # Less one, the bits of zero are the greatest, so the least is that of another term.
    extremes = Reducer(
        "extreme magnitudes",
        identity=(0, unsigned.max),
        lift=lambda bits: (bits, bits - 1),
        combine=lambda a, b: (ir.maximum(a[0], b[0]), ir.minimum(a[1], b[1])),
    )
    greatest, least = run.state(extremes, ir.reinterpret(abs(term), unsigned))
    layout = NATIVE_LAYOUTS[term.dtype]
    exponent = (greatest >> layout.mantissa_bits).astype(int32) - layout.bias + 1
    # A shorter run needs less room for carries, so its first and last slices can be wider.
    run_bits = ir.maximum(32 - ir.clz(run.length.astype(int32) - 1), 1)
    unit = ir.maximum(exponent, _TINY_EXPONENT + _PRECISION) - (_PRECISION - 2 - run_bits)
    cuts = [-k * _SLICE_BITS for k in range(slices - 1)]
    sliced = sum_of_slices(float64, cuts)
    words = run.reduce(sliced, term.astype(float64), power_of_two(-unit, float64))

    # The last sum is exact if each term is a multiple of 2^finest. Else each step errs by less.
    finest = unit + (cuts[-1] - 1 - _PRECISION + run_bits)
    smallest = ir.reinterpret(least + 1, term.dtype).astype(float64)
    is_exact = (smallest == 0) | (smallest >= power_of_two(finest + limits.precision - 1, float64))
    lost = ir.where(is_exact, 0, power_of_two(finest + run_bits, float64))
    return [word * power_of_two(unit, float64) for word in words], lost


def sum_of_slices(dtype: DataType, cuts: Sequence[int]) -> Reducer:
    """Cuts each `value * scale` at the places 2^cut, and gives the sum of each slice.

    A sum begins as a pivot whose last place is its cut. Adding a value to it takes the bits above
    the cut, and leaves the rest for the next. All but the last sum are exact while they are small
    enough to leave the pivot's exponent alone.
    """
    pivots = [1.5 * 2.0 ** (dtype.limits.precision - 1 + cut) for cut in cuts]
    identity = tuple(ir.const(pivot, dtype) for pivot in (*pivots, 0))

    def step(state: State, value: Expr, scale: Expr) -> State:
        first = ir.multiply_add(value, scale, state[0])
        totals, rest = [first], ir.multiply_add(value, scale, state[0] - first)
        for total in state[1:-1]:
            total, rest = exact.fast_two_sum(total, rest)
            totals.append(total)
        return *totals, state[-1] + rest

    def finish(state: State) -> State:
        return map_state(operator.sub, state, identity)

    return Reducer(
        "sums of slices",
        identity=identity,
        lift=lambda value, scale: step(identity, value, scale),
        step=step,
        combine=lambda a, b: map_state(operator.add, a, finish(b)),
        finish=finish,
    )
