"""Groups in the narrowest float that has the precision, in the hope that it also has the range.

Where it has not, the total turns into NaN, and the caller tries again.
"""

from __future__ import annotations

import math

from anyfold import ir
from anyfold.datatype import NATIVE_LAYOUTS, Mode
from anyfold.datatype.exact import fast_two_sum
from anyfold.dtypes import DataType, Limits, float32, int32, uint32
from anyfold.ir import Expr, Rounding
from anyfold.ir.operands import bits_of
from anyfold.reducers.accumulators.arithmetic import Number, Term, is_ieee, product_in, round_sum
from anyfold.reducers.accumulators.groups import OF_ZERO, Groups, add_up, lowest_exponent
from anyfold.reducers.accumulators.words import sum_of_slices
from anyfold.reducers.reducer import Reducer
from anyfold.reducers.results import is_finite
from anyfold.reducers.trace import Run

_OF_INFINITY = 2048 - 2 * OF_ZERO  # an exponent that stays above all others, even with zero's added
_SINGLE_PRECISION = float32.limits.precision


class HopefulGroups(Groups):
    """A count that is too long for the float takes an int32, or else two words."""

    def has_room(self, work: DataType, *values: Limits) -> bool:
        return self.count_bits + self.size.bit_length() + 2 <= 2 * work.limits.precision

    def first_state(self, first: Number, work: DataType | None) -> tuple[Expr, Expr]:
        assert work is not None
        value, exponent = super().first_state(first, work)
        is_tiny = (value != 0) & (exponent < self.safe_exponents(work).start)
        return value, ir.where(is_tiny | ~is_finite(value), _OF_INFINITY, exponent)

    def total_exponent(self, total: Number, work: DataType | None) -> Expr:
        """A total below the safe range is a multiple of its least unit, so it may pass for zero."""
        assert work is not None
        fades = lowest_exponent(total) < self.safe_exponents(work).start
        if not (fades and is_ieee(self.register.dtype) and total.value.dtype is work):
            return super().total_exponent(total, work)
        layout = NATIVE_LAYOUTS[work]
        return (bits_of(abs(total.value)) >> layout.mantissa_bits).astype(int32) - layout.bias

    def factor_exponents(self, term: Term, work: DataType | None) -> list[Expr]:
        exponents = super().factor_exponents(term, work)
        if not self._counts_in_integers(term, work):
            return exponents
        # An integer cannot carry an infinity or a NaN into the total.
        pairs = zip(term, exponents, strict=True)
        return [ir.where(is_finite(n.value.astype(float32)), e, _OF_INFINITY) for n, e in pairs]

    def _counts_in_integers(self, term: Term, work: DataType | None) -> bool:
        fits = self.size << (self.align + len(term)) <= 1 << 31
        truncates = self.register.rounding is Rounding.TOWARD_ZERO
        return work is float32 and fits and truncates and self.count_bits > _SINGLE_PRECISION

    def in_floats(
        self, group: Run, term: Term, total: Expr, largest: Expr, top: Expr, mode: Mode
    ) -> Expr:
        work = total.dtype
        layout, safe = NATIVE_LAYOUTS[work], self.safe_exponents(work)
        field = ir.maximum(top, safe.start).astype(work.signed) << layout.mantissa_bits
        scale = ir.reinterpret((layout.bias + self.align) * layout.implicit_bit - field, work)
        unit = ir.reinterpret((layout.bias - self.align) * layout.implicit_bit + field, work)
        in_range = top < safe.stop
        if sum(map(lowest_exponent, term)) < safe.start or not is_ieee(self.register.dtype):
            in_range &= (top >= safe.start) | self._is_empty(largest, top)
        unit = ir.where(in_range, unit, math.nan)

        product, own = product_in(work, term), total * scale
        if self._counts_in_integers(term, work):
            others, own, unit = _count_units(group, product, scale, _whole(own), unit)
            words = [_truncated_sum(others, own)]
        else:
            words = self._count_in_words(group, ir.trunc(product * scale), ir.trunc(own), mode)
        return round_sum([[Number.of(word * unit)] for word in words], self.register.dtype, mode)

    def _is_empty(self, largest: Expr, top: Expr) -> Expr:
        """Whether a group has nothing to truncate. Only an IEEE total is sure to need none."""
        return (largest if is_ieee(self.register.dtype) else top) < OF_ZERO // 2

    def _count_in_words(self, group: Run, units: Expr, own: Expr, mode: Mode) -> list[Expr]:
        work = own.dtype
        if (excess := self.count_bits + 2 - work.limits.precision) <= 2:
            return [add_up(group, [units])[0] + own]
        slices, shrink = sum_of_slices(work, [0]), ir.const(2.0**-excess, work)
        state = slices.stepped(group.state(slices, units, shrink), [own, shrink], group.start)
        words = [word * 2.0**excess for word in slices.finish(state)[:-1]]
        # Words that cancel must not give -0.
        return list(fast_two_sum(*words)) if mode.rounding == Rounding.DOWN else words


def _whole(value: Expr) -> Expr:
    return ir.Intrinsic("trunc_to_int32", [value])


def _count_units(group: Run, product: Expr, scale: Expr, *kept: Expr) -> list[Expr]:
    """The sum of the whole parts of each `product * scale`; and then the values `kept`.

    Those share most of their work with the scale. As parts of a state they are computed with it.
    """
    start = ir.const(0, int32), scale, *kept
    zeros = tuple(ir.const(0, value.dtype) for value in start)
    counter = Reducer(
        "count of units",
        identity=zeros,
        lift=lambda value: zeros,  # for its type: a sequential fold only steps
        step=lambda state, value: (state[0] + _whole(value * state[1]), *state[1:]),
        combine=lambda a, b: a,
        order=ir.Order.SEQUENTIAL,
    )
    count, _, *rest = group.state(counter, product, initial=start)
    return [count, *rest]


def _truncated_sum(others: Expr, own: Expr) -> Expr:
    """The sum of two int32s, rounded toward zero to a float32."""
    count = others + own
    # That may wrap, but only if the two share a sign. So the true sign is that of the majority.
    sign = own ^ ((own ^ others) & (own ^ count))
    size = ir.reinterpret(ir.where(sign < 0, -count, count), uint32)
    # Once the first bit that float32 drops is cleared, rounding to nearest is truncation.
    size &= ~(size >> _SINGLE_PRECISION)
    return ir.copysign(size.astype(float32), ir.reinterpret(sign, float32))
