"""Exact sums of integers. Runs are added in the narrowest lanes that hold them, into 128 bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from attrs import evolve

from anyfold import ir
from anyfold.datatype.exact import add_to_odd
from anyfold.dtypes import DataType, Kind, float64, int16, int32, int64, uint64
from anyfold.reducers.compose import of, then, tiled, together
from anyfold.reducers.reducer import Reducer, Retry, State, choose
from anyfold.reducers.results import must_fit, round_to
from anyfold.reducers.terms import Terms

_SHORTEST_RUN = 64  # emptying a narrower accumulator more often would cost more than it saves
_LONGEST_INT16_RUN = 256
_LOW_HALF = (1 << 32) - 1


class Int128(NamedTuple):
    high: ir.Expr  # int64
    low: ir.Expr  # uint64

    @staticmethod
    def of(value: ir.Expr) -> Int128:
        high = value.astype(int64) >> 63 if value.dtype.kind is Kind.INT else ir.const(0)
        return Int128(high, value.astype(uint64))

    @staticmethod
    def unwrap(wrapped: ir.Expr, estimate: ir.Expr) -> Int128:
        """The integer with these low 64 bits that is nearest a float64. Huge ones saturate."""
        low = wrapped.astype(uint64)
        return Int128(ir.rint((estimate - low) * 2.0**-64).astype(int64), low)

    def plus(self, other: Int128) -> Int128:
        low = self.low + other.low
        return Int128(self.high + other.high + (low < self.low), low)

    def without_low_half(self) -> Int128:
        """This value divided by 2^32, rounded down."""
        return Int128(self.high >> 32, (self.high.astype(uint64) << 32) | (self.low >> 32))

    def round_to(self, dtype: DataType) -> ir.Expr:
        """This value in `dtype`, rounded once; the call raises if it overflows an integer type."""
        if dtype.is_float:
            # Both parts are exact for any sum below 2^85.
            upper = self.without_low_half().low.astype(int64)
            parts = upper.astype(float64) * 2.0**32, (self.low & _LOW_HALF).astype(float64)
            near = parts[0] + parts[1] if dtype is float64 else add_to_odd(*parts)
            real = ir.where(self.high == (upper >> 32), near, self.high * 2.0**64 + self.low)
            return real.astype(dtype)
        value = self.low.astype(int64 if dtype.kind is Kind.INT else uint64)
        return round_to(must_fit(self.high == Int128.of(value).high, dtype, value), dtype)


def integer_runs(terms: Terms) -> tuple[int, Reducer] | None:
    """A long run's length, and a sum that cannot wrap within it. None if the terms are too wide."""
    short, medium, long = (int(each.max) // int(terms.largest) for each in (int16, int32, int64))
    if medium < _SHORTEST_RUN**2:
        return (long, terms.plain_sum(int64)) if long >= _SHORTEST_RUN**2 else None
    inner = terms.plain_sum(int32)
    if short >= _SHORTEST_RUN:
        length = min(short, _LONGEST_INT16_RUN)
        inner = tiled(inner, length, terms.plain_sum(int16), lambda total: total.astype(int32))
    return medium, inner


def integer_sum(terms: Terms) -> Reducer:
    """The exact sum, as an Int128, of terms that each fit 64 bits."""
    unsigned = terms.magnitudes or all(dtype.kind is not Kind.INT for dtype in terms.operands)
    words = terms.plain_sum(uint64 if unsigned else int64)
    whole = Reducer(
        "integer sum",
        identity=Int128(ir.const(0), ir.const(0, uint64)),
        lift=lambda *values: Int128.of(words.lift(*values)),
        combine=Int128.plus,
    )
    if (runs := integer_runs(terms)) is not None:
        return tiled(whole, *runs, Int128.of)

    # The sum of the upper halves is exact, and with the wrapped sum gives that of the lower ones.
    upper_halves = Reducer(
        "upper halves",
        identity=0,
        lift=lambda *values: (words.lift(*values) >> 32).astype(int64),
        combine=ir.build.add,
    )

    def rebuild(state: State) -> Int128:
        wrapped, upper = state
        shifted = Int128(upper >> 32, upper.astype(uint64) << 32)
        return shifted.plus(Int128.of(wrapped.astype(uint64) - shifted.low))

    return tiled(whole, 1 << 30, together(words, upper_halves), rebuild)


def sum_of_wide_products(terms: Terms, last: Callable[[Int128, ir.Expr], State]) -> Reducer:
    """`last(sum, excess)` for products that may not fit 64 bits.

    The sum is exact, unless it is beyond 128 bits. Then the float64 `excess` is about that sum,
    and otherwise it is 0.
    """
    magnitudes = evolve(terms, magnitudes=True).plain_sum(float64)
    wrapping = together(terms.plain_sum(int64), magnitudes)
    fast = then(wrapping, lambda sums, _: last(Int128.of(sums[0]), ir.const(0.0)))

    def half(value: ir.Expr, upper: bool) -> ir.Expr:
        word = value.astype(int64 if value.dtype.kind is Kind.INT else uint64)
        return word >> 32 if upper else word.astype(uint64) & _LOW_HALF

    def partial_sum(*uppers: bool) -> Reducer:
        pairs = zip(terms.operands, uppers, strict=True)
        word = int64 if any(upper and dtype.kind is Kind.INT for dtype, upper in pairs) else uint64
        return of(
            lambda a, b: half(a, uppers[0]).astype(word) * half(b, uppers[1]).astype(word),
            integer_sum(Terms([word])),
        )

    def assemble(sums: State, count: ir.Expr) -> State:
        lowest, left, right, highest = sums
        middle = lowest.without_low_half().plus(left).plus(right)
        upper = middle.without_low_half().plus(highest)
        total = Int128(upper.low.astype(int64), (middle.low << 32) | (lowest.low & _LOW_HALF))
        fits = abs(upper.round_to(float64)) < 2.0**62  # with room for an initial value
        saturated = Int128(ir.const(2**62), total.low), upper.round_to(float64) * 2.0**64
        return last(*choose(fits, (total, 0.0), saturated))

    parts = (partial_sum(a, b) for a in (False, True) for b in (False, True))
    careful = then(together(*parts), assemble)
    return evolve(fast, retry=Retry(lambda sums, _: sums[1] >= 2.0**62, careful))
