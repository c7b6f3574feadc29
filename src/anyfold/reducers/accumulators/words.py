"""A sum held in a few float64s, with a bound on its error that is zero while it is exact."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anyfold import ir
from anyfold.datatype import NATIVE_LAYOUTS, Mode, exact
from anyfold.datatype.casts import has_spare_bits
from anyfold.dtypes import DataType, Limits, float64, int64
from anyfold.ir import Expr
from anyfold.ir.operands import bits_of
from anyfold.reducers.accumulators.arithmetic import (
    Number,
    Term,
    multiplied,
)
from anyfold.reducers.reducer import Reducer, State, Tile, map_state
from anyfold.reducers.results import is_finite
from anyfold.reducers.trace import Run

_SPAN = 57  # terms whose exponents differ by no more are added with no error
_PRECISION = float64.limits.precision
_DOUBLE = NATIVE_LAYOUTS[float64]
_RUN_BITS = 12
_SLICE_BITS = _PRECISION - 1 - _RUN_BITS  # a run of such slices leaves a pivot's exponent alone
_TINY_EXPONENT = -900  # below this, the error of a product or quotient may underflow
_TINY = 2.0**_TINY_EXPONENT


class Words(NamedTuple):
    """The true sum is within twice `lost` of the sum of `words`. Each takes the last one's errors.

    Where there is no such bound, because of overflow or underflow, some word is not finite.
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
                words[k], part = _add_to_word(words[k], part)
            total_lost += abs(part)
        return Words(tuple(words), total_lost)

    def plus_number(self, number: Number) -> Words:
        value = number.value.astype(float64)
        if not float64.limits.covers(number.limits):
            value = ir.where(abs(value) < 2.0**_PRECISION, value, math.nan)
        return self.plus([value])

    def rounded(self, to: DataType, count: Expr | None) -> tuple[Expr, Expr]:
        """The sum, or with a `count` the mean, in the format `to`; and whether that is certain."""
        high, low, *rest = self.words
        if rest:  # Boldo and Melquiond's sum of three
            middle, lowest = exact.two_sum(low, *rest)
            high, error = exact.two_sum(high, middle)
            ends = [_round(high, end, to, count) for end in self._bounds(error, lowest)]
        elif count is None and to is not float64:
            ends = self._bounds(high, low)
        else:
            margin = ir.where(self.lost == 0, 0, self._margin(low))
            ends = [_round(high, low + side, to, count) for side in (-margin, margin)]
        finite = is_finite(ends[1] if count is None else ends[1] - ends[0])
        if not to.limits.has_nan:
            ends = [ir.where(finite, end, 1) for end in ends]
        least, most = (end.astype(to) for end in ends)
        return most, finite & (bits_of(least) == bits_of(most))

    def _margin(self, value: Expr) -> Expr:
        """What has been lost, and room for `value` to have been rounded, and to be so again."""
        return ir.multiply_add(abs(value), 4 * float64.eps, 4 * self.lost)

    def _bounds(self, a: Expr, b: Expr) -> list[Expr]:
        """Floats on either side of a + b and whatever was lost; or twice that, rounded to odd."""
        nearest, error = exact.two_sum(a, b)
        odd = exact.round_with_error(nearest, error, Mode(ir.Rounding.ODD))
        margin = ir.where(4 * self.lost > abs(error), self._margin(nearest), 0)
        return [odd - margin, odd + margin]


def _add_to_word(word: Expr, part: Expr) -> tuple[Expr, Expr]:
    """`two_sum`, in a form that folds away where the word is known to be empty still."""
    total, error = exact.two_sum(word, part)
    return total, ir.where(bits_of(word) == 0, 0, error)


def _round(high: Expr, low: Expr, to: DataType, count: Expr | None) -> Expr:
    """A float64 that rounds to `to` as the exact sum or mean of two words does."""
    if count is not None:
        total, error = exact.two_sum(high, low)
        divisor = count.astype(float64)
        high = ir.where((abs(total) > _TINY) | (total == 0), total / divisor, math.nan)
        low = exact.divide_to_odd(exact.add_to_odd(ir.fma(-high, divisor, total), error), divisor)
    return high + low if to is float64 else exact.add_to_odd(high, low)


def sum_in_words(term_of: Callable[..., Term], model: Term) -> Reducer:
    """A reducer whose state is Words. `model` is a term, for its limits."""
    limits = Limits.of_products(number.limits for number in model)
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
    largest, smallest = (
        ir.reinterpret(x, term.dtype).astype(float64) for x in (greatest, least + 1)
    )
    # A shorter run needs less room for carries, so its first and last slices can be wider.
    run_bits = 64 - ir.clz((run.length - 1) | 1)
    # Powers of two are worked on as their bits. An infinity or a NaN spoils the sums by itself.
    binade = ir.reinterpret(largest, int64) & (_DOUBLE.max_code + 1)
    binade = ir.maximum(binade, _bits_of_power(_TINY_EXPONENT + _PRECISION))

    def below_largest(places: Expr) -> Expr:
        return binade - (places << _DOUBLE.mantissa_bits)

    unit = below_largest(_PRECISION - 3 - run_bits)
    cuts = [-k * _SLICE_BITS for k in range(slices - 1)]
    scale = ir.reinterpret(2 * _bits_of_power(0) - unit, float64)
    *words, squares = run.reduce(sum_of_slices(float64, cuts), term.astype(float64), scale)

    # The last sum is exact if each term is a multiple of the last place that it can reach.
    depth = 2 * (_PRECISION - 1 - run_bits) - cuts[-1] - (limits.precision - 1)
    is_exact = (smallest == 0) | (ir.reinterpret(smallest, int64) >= below_largest(depth))
    # Else it errs by less than the root of n^3 * squares * 2^-106. Halving the bits gives no less.
    excess = _bits_of_power(-2 * _PRECISION) + (3 * run_bits << _DOUBLE.mantissa_bits)
    bits = ir.maximum(ir.reinterpret(squares, int64), _bits_of_power(_TINY_EXPONENT))
    lost = ir.where(is_exact, 0, ir.reinterpret((bits >> 1) + (excess >> 1), float64))
    *words, lost = (each * ir.reinterpret(unit, float64) for each in (*words, lost))
    return words, lost


def _bits_of_power(exponent: int) -> int:
    return (exponent + _DOUBLE.bias) << _DOUBLE.mantissa_bits


def sum_of_slices(dtype: DataType, cuts: Sequence[int]) -> Reducer:
    """Cuts each `value * scale` at the places 2^cut, and gives the sum of each slice.

    A sum begins as a pivot whose last place is its cut. Adding a value to it takes the bits above
    the cut, and leaves the rest for the next. All but the last sum are exact while they are small
    enough to leave the pivot's exponent alone. After the last comes the sum of its terms' squares.
    """
    pivots = [1.5 * 2.0 ** (dtype.limits.precision - 1 + cut) for cut in cuts]
    identity = tuple(ir.const(pivot, dtype) for pivot in (*pivots, 0, 0))

    def step(state: State, value: Expr, scale: Expr) -> State:
        first = ir.multiply_add(value, scale, state[0])
        totals, rest = [first], ir.multiply_add(value, scale, state[0] - first)
        for total in state[1:-2]:
            total, rest = exact.fast_two_sum(total, rest)
            totals.append(total)
        return *totals, state[-2] + rest, ir.multiply_add(rest, rest, state[-1])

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
