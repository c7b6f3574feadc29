"""Rounding to nearest even in three instructions, for an IEEE-style accumulator.

The processor does the rounding, when a value is added to a larger one whose last place is worth
that of the result. Overflow is not handled. Instead all values are scaled, so that the native
float overflows just before the accumulator would. That leaves a NaN, and the caller tries again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import frozen

from anyfold import ir
from anyfold.datatype import NATIVE_LAYOUTS
from anyfold.dtypes import DataType, float32, float64
from anyfold.ir import Expr, Order
from anyfold.reducers.accumulators.arithmetic import Number, Term, is_ieee
from anyfold.reducers.accumulators.orders import INITIAL_DRAW
from anyfold.reducers.accumulators.register import Register, TermOf
from anyfold.reducers.reducer import Indexed, Reducer
from anyfold.reducers.trace import Run


@frozen
class Splitting:
    """A Folding that rounds each exact term, and then each sum, to `register`. It may give NaN."""

    register: Register
    term_of: TermOf
    order: Order
    work: DataType

    @staticmethod
    def work_type(register: Register, term: Term) -> DataType | None:
        """The float to compute in, if this way suits the register and its terms."""
        limits = register.dtype.limits
        nearest = register.rounding in (None, ir.Rounding.NEAREST_EVEN) and not register.multiplies
        plain = is_ieee(register.dtype) and limits.precision > 1 and limits.max >= 4
        if not (nearest and plain and register.is_decoded) or register.dtype is float32:
            return None
        for work in (float32, float64):
            # With over twice the precision, rounding a sum twice does no harm.
            if (
                2 * limits.precision + 2 <= work.limits.precision
                and all(work.limits.covers(each) for each in (limits, *(n.limits for n in term)))
                and limits.smallest_normal >= work.limits.smallest_normal
            ):
                return work
        return None

    @property
    def _excess(self) -> int:
        """How many bits rounding drops."""
        return self.work.limits.precision - self.register.dtype.limits.precision

    @property
    def _scale(self) -> float:
        """With this, splitting overflows from the accumulator's highest power of two on."""
        room = math.frexp(self.work.max)[1] - math.frexp(self.register.dtype.max)[1]
        return 2.0 ** max(room + 1 - self._excess, 0)

    def _term(self, term: Term) -> Expr:
        """The term, rounded and scaled."""
        first, *others = (number.value.astype(self.work) for number in term)
        if self.register.holds(term):
            return first * self._scale
        layout, lift = NATIVE_LAYOUTS[self.work], self._scale * 2.0**self._excess
        lifted = first * lift * others[0] if others else first * lift
        # The pivot is 1.5 times a power of two, so that a term of either sign leaves its exponent
        # alone. Its lower bound gives the subnormals their fixed spacing.
        lowest = 1.5 * self.register.dtype.limits.smallest_normal * lift
        bits = ir.reinterpret(lifted, self.work.signed) & layout.max_code + 1
        floor = ir.reinterpret(ir.const(lowest, self.work), self.work.signed)
        pivot = ir.reinterpret(ir.maximum(bits | layout.implicit_bit // 2, floor), self.work)
        scaled = first * self._scale
        total = ir.fma(scaled, others[0], pivot) if others else scaled + pivot
        return ir.copysign(total - pivot, lifted)

    def _add(self, a: Expr, b: Expr) -> Expr:
        """Veltkamp's splitting, whose ties go to even. A subnormal sum is exact already."""
        total = a + b
        pivot = total * (2.0**self._excess + 1)
        return pivot - (pivot - total)

    def __call__(self, run: Run, initial: Expr | None) -> Expr:
        register = self.register
        reducer = Reducer(
            "fold by splitting",
            identity=-0.0,
            lift=Indexed(lambda *args: self._term(self.term_of(args[:-1], args[-1]))),
            combine=self._add,
            order=self.order,
        )
        start: Sequence[Expr] = ()
        if initial is not None:
            start = [self._term([register.round([Number.of(initial)], INITIAL_DRAW)])]
        if self.order is Order.SEQUENTIAL:
            total = run.state(reducer, initial=start)
        else:
            total = self._add(*start, run.state(reducer)) if start else run.state(reducer)
        # An infinity may be a lone term that overflowed in scaling.
        total = ir.where(abs(total) < math.inf, total * (1 / self._scale), math.nan)
        return total.astype(register.held_as)
