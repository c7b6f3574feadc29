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
from anyfold.datatype import NATIVE_LAYOUTS
from anyfold.dtypes import DataType, Limits, float32, float64, int32, int64
from anyfold.ir import Expr
from anyfold.reducers.accumulators.arithmetic import (
    Number,
    Term,
    cast,
    holder,
    long_float,
    power_of_two,
    product_limits,
)
from anyfold.reducers.accumulators.long_float import DIGIT_BITS, NO_EXPONENT, LongFloat
from anyfold.reducers.accumulators.orders import INITIAL_DRAW, in_runs
from anyfold.reducers.accumulators.register import Register, TermOf
from anyfold.reducers.reducer import Reducer, State, map_state
from anyfold.reducers.trace import Run

_HIGHEST_TOP = 960  # a float64 has room for the sum of any group below this exponent
_LARGEST = Reducer("largest exponent", identity=2 * NO_EXPONENT, combine=ir.maximum)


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
        held = self._held_as(first)
        work = self.work_type(run, initial)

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
                total = self._add_limbs(group, term, state[0], top).round_to(register.dtype, mode)
            else:
                total = cast(
                    self._add_floats(group, term, state[0], top, work), register.dtype, mode
                )
            return state_of(Number.of(total))

        identity = ir.const(0, held), ir.const(NO_EXPONENT, int32)
        reducer = in_runs("fold of groups", identity, self.size, absorb)
        total = run.state(reducer, initial=() if first is None else state_of(first))[0]
        if first is not None:  # with no terms, it has not been rounded yet
            total = register.round([Number.of(total)], INITIAL_DRAW).value
        return total.astype(register.held_as)

    def _first(self, initial: Expr | None) -> Number | None:
        """The initial value as it is, unless no type holds both it and a total."""
        if initial is None:
            return None
        if holder([self._total, Number.of(initial)]):
            return Number.of(initial)
        if self.register.dtype.is_float:
            return Number.of(initial.astype(float64))
        return self.register.round([Number.of(initial)], INITIAL_DRAW)

    @property
    def _total(self) -> Number:
        return Number.of(ir.Var("total", self.register.dtype))

    def _held_as(self, first: Number | None) -> DataType:
        held = holder([self._total, first or self._total])
        assert held is not None
        return held

    def work_type(self, run: Run, initial: Expr | None) -> DataType | None:
        """The float to compute terms in, if one will do."""
        term, held = self.term_of(run.values, run.index), self._held_as(self._first(initial))
        limits = product_limits(number.limits for number in term)
        if self._count_bits > float64.limits.precision or not float64.limits.covers(held.limits):
            return None
        for work in (float32, float64):
            fits = all(work.limits.covers(number.limits) for number in term)
            exact = fits and limits.precision <= work.limits.precision
            if exact and (self.hopeful or self._range_to_check(limits, held, work) is None):
                return work
        return None

    @property
    def _count_bits(self) -> int:
        """The bits of a group's sum, in units. A product is below 4 times its power of two."""
        return self.align + 2 + self.size.bit_length()

    def _range_to_check(self, terms: Limits, held: DataType, work: DataType) -> range | None:
        """The largest exponents at which a step is exact, or None if it is at all that can be."""

        def safe_in(real: DataType) -> range:
            layout = NATIVE_LAYOUTS[real]
            return range(layout.min_exponent + self.align + 1, layout.max_exponent - 1)

        safe = safe_in(work)
        if terms.quantum < 2.0**safe.start or terms.magnitude >= 2.0**safe.stop:
            return range(safe.start, min(safe.stop, _HIGHEST_TOP))
        return range(safe_in(float64).start, _HIGHEST_TOP) if held is float64 else None

    def _add_floats(self, group: Run, term: Term, total: Expr, top: Expr, work: DataType) -> Expr:
        product = functools.reduce(operator.mul, (number.value.astype(work) for number in term))
        # This scale is clamped only if the running total dwarfs every term, or all are zero.
        units = ir.trunc(product * power_of_two(self.align - top, work))
        counter = work if self._count_bits <= work.limits.precision else float64
        (count,) = _add_up(group, [units.astype(counter)])
        own = ir.trunc(total.astype(float64) * power_of_two(self.align - top, float64))
        exact = (count.astype(float64) + own) * power_of_two(top - self.align, float64)
        safe = self._range_to_check(product_limits(n.limits for n in term), total.dtype, work)
        if safe is None:
            return exact
        in_range = ((top >= safe.start) | (top < NO_EXPONENT // 2)) & (top < safe.stop)
        return ir.where(in_range, exact, math.nan)

    def _add_limbs(self, group: Run, term: Term, total: Expr, top: Expr) -> LongFloat:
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
    """As an int32. That of a subnormal is the smallest normal one of its format."""
    value, lowest = number.native, math.frexp(number.limits.smallest_normal)[1] - 1
    layout = NATIVE_LAYOUTS.get(value.dtype)
    if layout and lowest >= layout.min_exponent:
        field = ir.reinterpret(abs(value), value.dtype.signed) >> layout.mantissa_bits
        exponent = field.astype(int32) - layout.bias
    else:
        exponent = LongFloat.of(value).leading_exponent.astype(int32)
    return ir.where(value == 0, NO_EXPONENT, ir.maximum(exponent, lowest))
