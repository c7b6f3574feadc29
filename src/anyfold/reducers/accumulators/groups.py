"""Steps that take several terms at once, aligned to the largest, as a tensor core's do.

Each group is read twice. The first reading finds the largest exponent, and so the unit that all
terms are truncated to. The second adds up their counts of that unit.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from attrs import frozen

from anyfold import ir
from anyfold.datatype import NATIVE_LAYOUTS, CodeOrder, Mode, order_of
from anyfold.datatype.exact import fast_two_sum
from anyfold.dtypes import DataType, float32, float64, int16, int64
from anyfold.ir import Expr
from anyfold.ir.operands import bits_of
from anyfold.reducers.accumulators.arithmetic import (
    Number,
    Term,
    holder,
    holder_of,
    is_ieee,
    long_float,
    power_of_two,
    product_limits,
    round_sum,
)
from anyfold.reducers.accumulators.long_float import DIGIT_BITS, LongFloat
from anyfold.reducers.accumulators.orders import in_runs
from anyfold.reducers.accumulators.register import Register, TermOf
from anyfold.reducers.accumulators.words import sum_of_slices
from anyfold.reducers.reducer import Reducer, State, map_state
from anyfold.reducers.trace import Run

_OF_ZERO = -8192  # an exponent that stays below all others when one is added to it
_LARGEST = Reducer("largest", identity=2 * _OF_ZERO, combine=ir.maximum)


@frozen
class Groups:
    """A Folding in steps of `size` terms, which keep `align` bits below the largest exponent.

    It computes in floats where those are sure to be exact. If `hopeful`, it does so wherever they
    have the precision, and gives NaN if they turn out to lack the range.
    """

    register: Register
    term_of: TermOf
    size: int
    align: int
    hopeful: bool = False

    def __call__(self, run: Run, initial: Expr | None) -> Expr:
        register, first = self.register, self._first(initial)
        held, work = self._held_as(first), self.work_type(run, initial)

        def state_of(total: Number) -> State:
            return total.value.astype(held), _exponent(total)

        def absorb(group: Run, state: State) -> State:
            term = self.term_of(group.values, group.index)
            exponents = functools.reduce(operator.add, map(_exponent, term))
            top = ir.maximum(group.state(_LARGEST, exponents), state[1])
            # A tile sees its operands, such as the output's index, only through reductions.
            output = [group.state(_LARGEST, group.values[-1])] if register.is_stochastic else []
            mode = register.at(output).mode(group.start)
            if work is None:
                total = self._in_limbs(group, term, state[0], top).round_to(register.dtype, mode)
            else:
                total = self._in_floats(group, term, state[0].astype(work), top, mode)
            return state_of(Number.of(total.astype(holder_of(total.dtype)), total.dtype))

        identity = ir.const(0, held), ir.const(_OF_ZERO, int16)
        reducer = in_runs("fold of groups", identity, self.size, absorb)
        total: Expr = run.state(reducer, initial=() if first is None else state_of(first))[0]
        # With no terms, the initial value has not been rounded yet.
        return total.astype(register.held_as) if first is None else register.begin(total).value

    def _first(self, initial: Expr | None) -> Number | None:
        """The initial value as it is, unless no type holds both it and a total."""
        if initial is None:
            return None
        if holder([self._total, Number.of(initial)]):
            return Number.of(initial)
        if self.register.dtype.is_float:
            return Number.of(initial.astype(float64))
        return self.register.begin(initial)

    @property
    def _total(self) -> Number:
        return Number.of(ir.Var("total", self.register.dtype))

    def _held_as(self, first: Number | None) -> DataType:
        held = holder([self._total, first or self._total])
        assert held is not None
        return held

    @property
    def _count_bits(self) -> int:
        """The bits of a group's sum, in units. A product is below 4 times its power of two."""
        return self.align + 2 + self.size.bit_length()

    def _safe_exponents(self, work: DataType) -> range:
        """The largest exponents of a group at which nothing overflows or underflows in `work`."""
        layout = NATIVE_LAYOUTS[work]
        highest = layout.max_exponent - (self._count_bits - self.align)
        return range(layout.min_exponent + self.align + 1, highest)

    def work_type(self, run: Run, initial: Expr | None) -> DataType | None:
        """The float to compute in, if one will do."""
        term, held = self.term_of(run.values, run.index), self._held_as(self._first(initial))
        limits = product_limits(number.limits for number in term)
        for work in (float32, float64):
            room, safe = work.limits, self._safe_exponents(work)
            fits = all(map(room.covers, (held.limits, *(number.limits for number in term))))
            if self.hopeful:  # the count may then take two words
                fits &= self._count_bits + self.size.bit_length() + 2 <= 2 * room.precision
            else:
                fits &= self._count_bits <= room.precision and all(
                    2.0**safe.start <= each.quantum and each.magnitude < 2.0**safe.stop
                    for each in (limits, held.limits)
                )
            if fits and limits.precision <= room.precision:
                return work
        return None

    def _in_floats(self, group: Run, term: Term, total: Expr, top: Expr, mode: Mode) -> Expr:
        work = total.dtype
        top = top.astype(work.signed)
        product = functools.reduce(operator.mul, (number.value.astype(work) for number in term))
        scale, unit = power_of_two(self.align - top, work), power_of_two(top - self.align, work)
        if self.hopeful:
            safe = self._safe_exponents(work)
            in_range = ((top >= safe.start) | (top < _OF_ZERO // 2)) & (top < safe.stop)
            unit = ir.where(in_range, unit, math.nan)
        units, own = ir.trunc(product * scale), ir.trunc(total * scale)
        if (excess := self._count_bits + 2 - work.limits.precision) <= 2:
            words = [_add_up(group, [units])[0] + own]
        else:
            slices, shrink = sum_of_slices(work, [0]), ir.const(2.0**-excess, work)
            state = slices.stepped(group.state(slices, units, shrink), [own, shrink], group.start)
            words = [word * 2.0**excess for word in slices.finish(state)]
            if mode.rounding == ir.Rounding.DOWN:  # words that cancel must not give -0
                words = list(fast_two_sum(*words))
        return round_sum([[Number.of(word * unit)] for word in words], self.register.dtype, mode)

    def _in_limbs(self, group: Run, term: Term, total: Expr, top: Expr) -> LongFloat:
        unit, count = top.astype(int64) - self.align, self._count_bits // DIGIT_BITS + 1

        def parts(number: LongFloat) -> list[Expr]:
            return [number.shadow, *number.limbs(unit, count)]

        sums = _add_up(group, parts(long_float(term)))
        shadows, *limbs = map(operator.add, sums, parts(LongFloat.of(total)))
        return LongFloat.of_limbs(limbs, unit, shadows)


def _add_up(run: Run, values: Sequence[Expr]) -> State:
    sums = Reducer(
        "sums",
        identity=(0,) * len(values),
        lift=lambda *each: each,
        combine=lambda a, b: map_state(operator.add, a, b),
    )
    return run.state(sums, *values)


def _exponent(number: Number) -> Expr:
    """As an int16. That of a subnormal is the smallest normal one of its format."""
    lowest = math.frexp(number.limits.smallest_normal)[1] - 1
    value = number.value if _has_exponent_field(number.value.dtype) else number.native
    limits = value.dtype.limits
    bias = 2 - math.frexp(limits.smallest_normal)[1]
    if _has_exponent_field(value.dtype) and lowest + bias > 0:
        magnitude = bits_of(value) & ((1 << (value.dtype.bits - 1)) - 1)
        field = (magnitude >> (limits.precision - 1)).astype(int16)
        return ir.where(magnitude == 0, _OF_ZERO, ir.maximum(field, lowest + bias) - bias)
    exponent = LongFloat.of(value).leading_exponent.astype(int16)
    return ir.where(value == 0, _OF_ZERO, ir.maximum(exponent, lowest))


def _has_exponent_field(dtype: DataType) -> bool:
    """Whether the codes are a sign, an exponent and a mantissa, so that none need be decoded."""
    if not is_ieee(dtype) or dtype.limits.smallest_normal == dtype.limits.quantum:
        return False
    return not dtype.is_custom or order_of(dtype) is CodeOrder.SIGN_MAGNITUDE
