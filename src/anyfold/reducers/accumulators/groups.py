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
from anyfold.dtypes import DataType, Limits, float32, float64, int16, int32, int64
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
    product_in,
    round_sum,
)
from anyfold.reducers.accumulators.long_float import DIGIT_BITS, LongFloat
from anyfold.reducers.accumulators.orders import in_runs
from anyfold.reducers.accumulators.register import Register, TermOf
from anyfold.reducers.reducer import Reducer, State, map_state
from anyfold.reducers.trace import Run

OF_ZERO = -6144
"""An exponent that stays below all others when one is added to it."""
_LARGEST = Reducer("largest", identity=2 * OF_ZERO, combine=ir.maximum)


@frozen
class Groups:
    """A Folding in steps of `size` terms, which keep `align` bits below the largest exponent.

    It computes in floats where those are sure to be exact.
    """

    register: Register
    term_of: TermOf
    size: int
    align: int

    def __call__(self, run: Run, initial: Expr | None) -> Expr:
        register, first = self.register, self._first(initial)
        held, work = self._held_as(first), self.work_type(run, initial)

        def absorb(group: Run, state: State) -> State:
            term = self.term_of(group.values, group.index)
            exponents = functools.reduce(operator.add, self.factor_exponents(term, work))
            largest = group.state(_LARGEST, exponents).astype(int32)
            top = ir.maximum(largest, state[1])
            # A tile sees its operands, such as the output's index, only through reductions.
            output = [group.state(_LARGEST, group.values[-1])] if register.is_stochastic else []
            mode = register.at(output).mode(group.start)
            if work is None:
                total = self._in_limbs(group, term, state[0], top).round_to(register.dtype, mode)
            else:
                total = self.in_floats(group, term, state[0].astype(work), largest, top, mode)
            number = Number.of(total.astype(holder_of(total.dtype)), total.dtype)
            return number.value.astype(held), self.total_exponent(number, work)

        identity = ir.const(0, held), ir.const(OF_ZERO, int32)
        reducer = in_runs("fold of groups", identity, self.size, absorb)
        start = () if first is None else self.first_state(first, work)
        total: Expr = run.state(reducer, initial=start)[0]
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
    def count_bits(self) -> int:
        """The bits of a group's sum, in units. A product is below 4 times its power of two."""
        return self.align + 2 + self.size.bit_length()

    def safe_exponents(self, work: DataType) -> range:
        """The largest exponents of a group at which nothing overflows or underflows in `work`."""
        layout = NATIVE_LAYOUTS[work]
        highest = layout.max_exponent - (self.count_bits - self.align)
        return range(layout.min_exponent + self.align + 1, highest)

    def has_room(self, work: DataType, *values: Limits) -> bool:
        """Whether `work` can count the units of such `values`."""
        safe = self.safe_exponents(work)
        return self.count_bits <= work.limits.precision and all(
            2.0**safe.start <= each.quantum and each.magnitude < 2.0**safe.stop for each in values
        )

    def work_type(self, run: Run, initial: Expr | None) -> DataType | None:
        """The float to compute in, if one will do."""
        term, held = self.term_of(run.values, run.index), self._held_as(self._first(initial))
        limits = Limits.of_products(number.limits for number in term)
        for work in (float32, float64):
            room = work.limits
            fits = all(map(room.covers, (held.limits, *(number.limits for number in term))))
            if (
                fits
                and limits.precision <= room.precision
                and self.has_room(work, limits, held.limits)
            ):
                return work
        return None

    def first_state(self, first: Number, work: DataType | None) -> tuple[Expr, Expr]:
        return first.value.astype(self._held_as(first)), _exponent(first, int32)

    def total_exponent(self, total: Number, work: DataType | None) -> Expr:
        return _exponent(total, int32)

    def factor_exponents(self, term: Term, work: DataType | None) -> list[Expr]:
        return [_exponent(number, int16) for number in term]

    def in_floats(
        self, group: Run, term: Term, total: Expr, largest: Expr, top: Expr, mode: Mode
    ) -> Expr:
        """The next total. `largest` is the terms' exponent, and `top` counts the total's in too."""
        work = total.dtype
        scale, unit = power_of_two(self.align - top, work), power_of_two(top - self.align, work)
        (count,) = add_up(group, [ir.trunc(product_in(work, term) * scale)])
        count += ir.trunc(total * scale)
        return round_sum([[Number.of(count * unit)]], self.register.dtype, mode)

    def _in_limbs(self, group: Run, term: Term, total: Expr, top: Expr) -> LongFloat:
        unit, count = top.astype(int64) - self.align, self.count_bits // DIGIT_BITS + 1

        def parts(number: LongFloat) -> list[Expr]:
            return [number.shadow, *number.limbs(unit, count)]

        sums = add_up(group, parts(long_float(term)))
        shadows, *limbs = map(operator.add, sums, parts(LongFloat.of(total)))
        return LongFloat.of_limbs(limbs, unit, shadows)


def add_up(run: Run, values: Sequence[Expr]) -> State:
    sums = Reducer(
        "sums",
        identity=(0,) * len(values),
        lift=lambda *each: each,
        combine=lambda a, b: map_state(operator.add, a, b),
    )
    return run.state(sums, *values)


def lowest_exponent(number: Number) -> int:
    """That of the smallest normal value, which subnormals share."""
    return math.frexp(number.limits.smallest_normal)[1] - 1


def _exponent(number: Number, dtype: DataType) -> Expr:
    lowest = lowest_exponent(number)
    value = number.value if _has_exponent_field(number.value.dtype) else number.native
    limits = value.dtype.limits
    bias = 2 - math.frexp(limits.smallest_normal)[1]
    if _has_exponent_field(value.dtype) and lowest + bias > 0:
        magnitude = bits_of(value) & ((1 << (value.dtype.bits - 1)) - 1)
        field = (magnitude >> (limits.precision - 1)).astype(dtype)
        return ir.where(magnitude == 0, OF_ZERO, ir.maximum(field, lowest + bias) - bias)
    exponent = LongFloat.of(value).leading_exponent.astype(dtype)
    return ir.where(value == 0, OF_ZERO, ir.maximum(exponent, lowest))


def _has_exponent_field(dtype: DataType) -> bool:
    """Whether the codes are a sign, an exponent and a mantissa, so that none need be decoded."""
    if not is_ieee(dtype) or dtype.limits.smallest_normal == dtype.limits.quantum:
        return False
    return not dtype.is_custom or order_of(dtype) is CodeOrder.SIGN_MAGNITUDE
