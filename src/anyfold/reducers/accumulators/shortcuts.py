"""Folds in an IEEE-style accumulator, in the fewest instructions a step.

They hold the total in a native float of over twice its precision, and do not handle overflow. A
value that comes near it, or is not finite, turns the total into NaN, and the caller tries again.
"""

from __future__ import annotations

import math

from attrs import frozen

from anyfold import ir
from anyfold.datatype import NATIVE_LAYOUTS, Mode, exact
from anyfold.datatype.rounding import round_to_whole, shift_right_rounded
from anyfold.dtypes import DataType, Limits, float32, float64
from anyfold.ir import Expr, Order, Rounding
from anyfold.reducers.accumulators.arithmetic import (
    Term,
    cancelling,
    is_ieee,
)
from anyfold.reducers.accumulators.orders import Folding
from anyfold.reducers.accumulators.register import Register, TermOf
from anyfold.reducers.reducer import Indexed, Reducer
from anyfold.reducers.results import is_finite
from anyfold.reducers.trace import Run


def shortcut(register: Register, term_of: TermOf, order: Order, run: Run) -> Folding | None:
    """A Folding that rounds each exact term and each sum to `register`, if one suits."""
    limits, term = register.dtype.limits, term_of(run.values, run.index)
    plain = is_ieee(register.dtype) and limits.precision > 1 and register.is_decoded
    if not plain or register.multiplies or register.is_stochastic or register.dtype is float32:
        return None
    for work in (float32, float64):
        room = work.limits
        fits = all(map(room.covers, (limits, *(number.limits for number in term))))
        is_central = room.smallest_normal <= limits.smallest_normal <= 1 and limits.max >= 4
        if fits and is_central and 2 * limits.precision + 2 <= room.precision:
            kind = _Nearest if register.mode(0).is_nearest_even else _Directed
            return kind(register, term_of, order, work)
    return None


@frozen
class _Shortcut:
    register: Register
    term_of: TermOf
    order: Order
    work: DataType

    @property
    def limits(self) -> Limits:
        return self.register.dtype.limits

    @property
    def excess(self) -> int:
        """How many bits rounding drops."""
        return self.work.limits.precision - self.limits.precision

    @property
    def headroom(self) -> int:
        """Scaled by 2 to this power, the accumulator's highest power of two overflows `work`."""
        return math.frexp(self.work.max)[1] - math.frexp(self.limits.max)[1] + 1

    @property
    def scale(self) -> float:
        """What all terms and totals are held multiplied by."""
        return 1

    def term(self, term: Term) -> Expr:
        raise NotImplementedError

    def add(self, a: Expr, b: Expr) -> Expr:
        raise NotImplementedError

    def binade(self, value: Expr, lowest: float, mantissa: int = 0) -> Expr:
        """The bits of the float with the exponent of `value` and this mantissa, or of `lowest`."""
        signed = self.work.signed
        exponent = ir.reinterpret(value, signed) & (NATIVE_LAYOUTS[self.work].max_code + 1)
        return ir.maximum(exponent | mantissa, ir.reinterpret(ir.const(lowest, self.work), signed))

    def __call__(self, run: Run, initial: Expr | None) -> Expr:
        register, neutral = self.register, self.register.neutral.astype(self.work)
        reducer = Reducer(
            "hopeful fold",
            identity=neutral,
            lift=Indexed(lambda *args: self.term(self.term_of(args[:-1], args[-1]))),
            combine=self.add,
            order=self.order,
        )
        start = neutral if initial is None else self.term([register.begin(initial)])
        if self.order is Order.SEQUENTIAL:
            total = run.state(reducer, initial=() if initial is None else start)
        else:
            total = self.add(start, run.state(reducer))
        total = ir.where(is_finite(total), total * (1 / self.scale), math.nan)
        # Adding -0 changes nothing. In a format without one this is +0, which clears a zero's sign.
        zero = ir.const(-0.0, self.work).astype(register.dtype).astype(self.work)
        return (total + zero).astype(register.held_as)


class _Nearest(_Shortcut):
    """The processor rounds, when a value is added to a pivot whose last place is the result's.

    The scale makes the pivots overflow just before the accumulator would.
    """

    @property
    def scale(self) -> float:
        return 2.0 ** max(self.headroom - self.excess, 0)

    def term(self, term: Term) -> Expr:
        first, *others = (number.value.astype(self.work) for number in term)
        scaled, lift = first * self.scale, self.scale * 2.0**self.excess
        if self.register.holds(term):
            return scaled
        lifted = first * lift * others[0] if others else first * lift
        # The pivot is 1.5 times a power of two, so that a term of either sign leaves its exponent
        # alone. Its lower bound gives the subnormals their fixed spacing.
        half = NATIVE_LAYOUTS[self.work].implicit_bit // 2
        bits = self.binade(lifted, 1.5 * self.limits.smallest_normal * lift, half)
        pivot = ir.reinterpret(bits, self.work)
        total = ir.fma(scaled, others[0], pivot) if others else scaled + pivot
        return ir.copysign(total - pivot, lifted)

    def add(self, a: Expr, b: Expr) -> Expr:
        """Veltkamp's splitting, whose ties go to even. A subnormal sum is exact already."""
        total = a + b
        pivot = total * (2.0**self.excess + 1)
        return pivot - (pivot - total)


class _Directed(_Shortcut):
    """Terms are rounded as counts of their last place, and sums by dropping bits."""

    def term(self, term: Term) -> Expr:
        value, *others = (number.value.astype(self.work) for number in term)
        if self.register.holds(term):
            return value
        if others:
            plain = self._product_suffices(term)
            value = value * others[0] if plain else exact.multiply_to_odd(value, others[0])
        layout, places = NATIVE_LAYOUTS[self.work], 2.0 ** (self.limits.precision - 1)
        binade = self.binade(value, self.limits.smallest_normal)
        inverse = ir.reinterpret(2 * layout.bias * layout.implicit_bit - binade, self.work)
        count = round_to_whole(value * inverse * places, self.register.mode(0))
        return self._watched(count * (1 / places) * ir.reinterpret(binade, self.work), value)

    def _product_suffices(self, term: Term) -> bool:
        """Whether the nearest product is exact, or else so small that it truncates to zero."""
        product, room = Limits.of_products(number.limits for number in term), self.work.limits
        negligible = room.quantum * 2**product.precision <= self.limits.quantum
        truncates = self.register.rounding is Rounding.TOWARD_ZERO and negligible
        in_range = truncates or product.quantum >= room.quantum
        return in_range and product.precision <= room.precision

    def add(self, a: Expr, b: Expr) -> Expr:
        """A subnormal sum is exact, and has no bits to drop."""

        def add_to_odd(a: Expr, b: Expr) -> Expr:  # shorter than one that survives overflow
            return exact.round_with_error(*exact.two_sum(a, b), Mode(Rounding.ODD))

        mode = self.register.mode(0)
        total = cancelling(mode, add_to_odd, a, b)
        bits = ir.reinterpret(total, self.work.unsigned)
        bits = shift_right_rounded(bits, self.excess, total < 0, mode) << self.excess
        return self._watched(ir.reinterpret(bits, self.work), total)

    def _watched(self, rounded: Expr, value: Expr) -> Expr:
        """`rounded` plus a zero of the same sign; or NaN, if `value` is near overflow."""
        return ir.multiply_add(value * 2.0**self.headroom, 0, rounded)
