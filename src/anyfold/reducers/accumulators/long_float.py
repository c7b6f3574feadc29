"""Exact reals of any length, for what no float32 or float64 can compute.

A number is a magnitude in 32-bit digits, times a power of two. Each digit has a 64-bit lane, so
that products and carries need nothing wider. The count of digits is fixed when the IR is built.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence

from attrs import evolve, frozen

from anyfold import ir
from anyfold.datatype import NATIVE_LAYOUTS, Mode
from anyfold.datatype.casts import has_spare_bits
from anyfold.datatype.rounding import DEFAULT_MODE, refuse_nan, shift_right_rounded
from anyfold.dtypes import DataType, float64, int64, uint64
from anyfold.ir import Expr, Overflow, Rounding
from anyfold.ir.counts import ceil_power_of_two
from anyfold.reducers.results import is_finite, must_fit
from anyfold.reducers.terms import magnitude

DIGIT_BITS = 32
NO_EXPONENT = -(1 << 20)
"""The exponent of zero. Adding any real exponent leaves it below them all."""

_DIGIT = (1 << DIGIT_BITS) - 1
_GUARD_DIGITS = 4  # a term this far below the other can only decide which way their sum rounds
_DIVIDEND_DIGITS = 5  # after dividing by any count, far more bits are left than a result has
_LEADING_WORDS = 3  # of 64 bits; the lower two hold more than a result and a count together
_DOUBLE = NATIVE_LAYOUTS[float64]


@frozen(eq=False)
class LongFloat:
    """`digits`, least first, times 2^exponent.

    The float64 `shadow` is the number itself if that is zero, infinite or NaN, and otherwise 1 with
    its sign. Plain arithmetic on shadows thus settles all of IEEE's special cases.
    """

    digits: Sequence[Expr]
    exponent: Expr
    shadow: Expr

    @staticmethod
    def of(value: Expr) -> LongFloat:
        """The value of a native integer or float of 32 or 64 bits."""
        real = value.astype(float64)
        shadow = ir.where(is_finite(real) & (real != 0), ir.copysign(1, real), real)
        if layout := NATIVE_LAYOUTS.get(value.dtype):
            bits = ir.reinterpret(abs(value), value.dtype.unsigned).astype(uint64)
            field = ir.maximum(bits >> layout.mantissa_bits, 1)
            whole = bits - ((field - 1) << layout.mantissa_bits)
            exponent = field.astype(int64) - (layout.bias + layout.mantissa_bits)
        else:
            whole, exponent = magnitude(value, uint64), ir.const(0)
        digits = [whole & _DIGIT, whole >> DIGIT_BITS]
        return LongFloat(digits[: value.dtype.bits // DIGIT_BITS], exponent, shadow)

    @staticmethod
    def of_limbs(limbs: Sequence[Expr], exponent: Expr, shadows: Expr) -> LongFloat:
        """The value of int64 `limbs`, which are sums of signed digits. The last must fit a digit.

        `shadows` is the sum of the shadows of the numbers that were added.
        """
        negative = carried(limbs)[-1] < 0
        digits = [limb.astype(uint64) for limb in carried(_signed(negative, limbs))]
        zero = ir.where(shadows == 0, shadows, 0)
        sign = ir.where(_any(digits) == 0, zero, ir.where(negative, -1.0, 1.0))
        return LongFloat(digits, exponent, ir.where(is_finite(shadows), sign, shadows))

    @functools.cached_property
    def leading_exponent(self) -> Expr:
        """The exponent of the highest bit that is set."""
        places = (
            ir.where(digit == 0, NO_EXPONENT, DIGIT_BITS * k + 63 - ir.clz(digit).astype(int64))
            for k, digit in enumerate(self.digits)
        )
        return self.exponent + functools.reduce(ir.maximum, places)

    def window(self, exponent: Expr, count: int) -> tuple[list[Expr], Expr]:
        """`count` digits from the place 2^exponent up, and whether any bit below them is set."""
        shifted, first = self._lined_up(exponent)
        below = _any(ir.where(first < -k, each, 0) for k, each in enumerate(shifted))
        return _placed(shifted, first, count), below != 0

    def limbs(self, exponent: Expr, count: int) -> list[Expr]:
        """A `window` in signed int64s, ready to add up. Bits below it are truncated."""
        shifted, first = self._lined_up(exponent)
        return _placed(_signed(self.shadow < 0, [x.astype(int64) for x in shifted]), first, count)

    def _lined_up(self, exponent: Expr) -> tuple[list[Expr], Expr]:
        """The digits in places that count from 2^exponent, and the place of the first."""
        distance = self.exponent - exponent
        first, bits = distance // DIGIT_BITS, (distance % DIGIT_BITS).astype(uint64)
        moved = [digit << bits for digit in self.digits]
        lows, highs = [each & _DIGIT for each in moved], [each >> DIGIT_BITS for each in moved]
        return [lows[0], *map(operator.or_, lows[1:], highs), highs[-1]], first

    def __neg__(self) -> LongFloat:
        return evolve(self, shadow=-self.shadow)

    def __mul__(self, other: LongFloat) -> LongFloat:
        zero = ir.const(0, uint64)
        digits = [zero] * len(other.digits)
        for i, a in enumerate(self.digits):
            carry = zero
            for k, b in enumerate(other.digits, i):
                total = a * b + digits[k] + carry
                digits[k], carry = total & _DIGIT, total >> DIGIT_BITS
            digits.append(carry)
        return LongFloat(digits, self.exponent + other.exponent, self.shadow * other.shadow)

    def __add__(self, other: LongFloat) -> LongFloat:
        """A number that rounds as the sum does. A negligible term is moved up, to save digits."""

        def beside(a: LongFloat, b: LongFloat) -> LongFloat:
            lowest = b.exponent - DIGIT_BITS * (len(a.digits) + _GUARD_DIGITS)
            raised = ir.where(b.shadow == 0, a.exponent, ir.maximum(a.exponent, lowest))
            return evolve(a, exponent=ir.where(a.shadow == 0, b.exponent, raised))

        a, b = beside(self, other), beside(other, self)
        base, count = ir.minimum(a.exponent, b.exponent), len(a.digits) + len(b.digits)
        limbs = (each.limbs(base, count + _GUARD_DIGITS + 1) for each in (a, b))
        return LongFloat.of_limbs(list(map(operator.add, *limbs)), base, a.shadow + b.shadow)

    def over(self, count: Expr) -> LongFloat:
        """A number that rounds as this one divided by `count` does. That is below 2^48."""
        exponent = self.leading_exponent + 1 - DIGIT_BITS * _DIVIDEND_DIGITS
        dividend, inexact = self.window(exponent, _DIVIDEND_DIGITS)
        divisor, rest, half = count.astype(uint64), ir.const(0, uint64), DIGIT_BITS // 2
        digits: list[Expr] = []
        for digit in reversed(dividend):
            quotient = ir.const(0, uint64)
            for part in (digit >> half, digit & ((1 << half) - 1)):
                rest = (rest << half) | part
                times = rest // divisor
                quotient, rest = (quotient << half) | times, rest - times * divisor
            digits.insert(0, quotient)
        digits[0] |= (inexact | (rest != 0)).astype(uint64)
        return LongFloat(digits, exponent, self.shadow / ir.minimum(count, 1).astype(float64))

    def round_to(self, dtype: DataType, mode: Mode = DEFAULT_MODE) -> Expr:
        """This number in a format, rounded once. Integers saturate unless `mode` says to wrap."""
        if not dtype.is_float or mode.overflow == Overflow.WRAP:
            return self._to_whole(dtype, mode)[0]
        if dtype is float64:
            return mode.cast(self._to_float64(mode), dtype)
        odd = self._to_float64(Mode(Rounding.ODD, mode.overflow))
        if has_spare_bits(float64, dtype):
            return mode.cast(odd, dtype)

        def is_value(real: Expr) -> Expr:
            return real.astype(dtype).astype(float64) == real

        # The format is nearly as fine as float64, so `odd` may be one of its values or midpoints.
        stand_in = odd
        if mode.is_nearest_even or mode.rounding == Rounding.NEAREST_AWAY:
            for side in (Rounding.DOWN, Rounding.UP):
                neighbour = self._to_float64(Mode(side))
                stand_in = ir.where(is_value(neighbour), neighbour, stand_in)
        return mode.cast(ir.where(is_value(odd), self._to_float64(mode), stand_in), dtype)

    def as_result(self, dtype: DataType) -> Expr:
        """Like `round_to`, but the call raises if `dtype` is an integer type that is too small."""
        if dtype.is_float:
            return self.round_to(dtype)
        value, fits = self._to_whole(dtype, DEFAULT_MODE)
        return must_fit(fits, dtype, value)

    def _to_float64(self, mode: Mode) -> Expr:
        spare = 62 - _DOUBLE.mantissa_bits
        exponent = ir.maximum(self.leading_exponent, _DOUBLE.min_exponent)
        (fraction, low, high), inexact = self.window(exponent - 62 - DIGIT_BITS, 3)
        significand = (high << DIGIT_BITS) | low
        if mode.random is None:
            significand |= (inexact | (fraction != 0)).astype(uint64)
        else:  # the random bits that `shift_right_rounded` has no use for
            significand += (fraction + (mode.random << spare).astype(uint64)) >> DIGIT_BITS
        huge = exponent > _DOUBLE.max_exponent
        significand = ir.where(huge, (1 << 63) - 1, significand)
        # The significand's leading 1 adds one to the field, and so may its rounding.
        field = (ir.minimum(exponent, _DOUBLE.max_exponent) - _DOUBLE.min_exponent).astype(uint64)
        rounded = shift_right_rounded(significand, spare, self.shadow < 0, mode)
        real = ir.reinterpret((field << _DOUBLE.mantissa_bits) + rounded, float64)
        if not mode.is_directed or mode.overflow == Overflow.NAN:
            real = ir.where(huge, math.inf, real)
        return ir.where(abs(self.shadow) == 1, ir.copysign(real, self.shadow), self.shadow)

    def _to_whole(self, dtype: DataType, mode: Mode) -> tuple[Expr, Expr]:
        """The value in an integer or fixed-point format, and whether it is in that one's range."""
        limits, negative, finite = dtype.limits, self.shadow < 0, is_finite(self.shadow)
        unit = int(math.log2(limits.quantum))
        (fraction, low, high), inexact = self.window(ir.const(unit - DIGIT_BITS), 3)
        last_bits = ((low & 1) << DIGIT_BITS) | fraction | inexact.astype(uint64)
        even = (high << DIGIT_BITS) | (low & (_DIGIT - 1))
        units = even + shift_right_rounded(last_bits, DIGIT_BITS, negative, mode)
        ends = (ir.const(int(abs(end * 2**-unit)), uint64) for end in (limits.min, limits.max))
        most = ir.where(negative, *ends)
        fits = finite & (self.leading_exponent < unit + 64) & (even <= units) & (units <= most)
        wraps = mode.overflow == Overflow.WRAP
        units = ir.where(finite, units, 0) if wraps else ir.where(fits, units, most)
        (units,) = _signed(negative, [units.astype(int64 if limits.min else uint64)])
        units = (units << (64 - dtype.bits)) >> (64 - dtype.bits)
        value = units * limits.quantum if dtype.is_float else units
        return refuse_nan(self.shadow, dtype, value.astype(dtype)), fits | ir.isnan(self.shadow)


def carried(limbs: Sequence[Expr]) -> list[Expr]:
    """Limbs of the same value, of which all but the last are digits. The last has the sign."""
    digits, limb = [], limbs[0]
    for higher in limbs[1:]:
        digits.append(limb & _DIGIT)
        limb = higher + (limb >> DIGIT_BITS)
    return [*digits, limb]


def abridged(limbs: Sequence[Expr], exponent: Expr) -> tuple[list[Expr], Expr]:
    """A few limbs that round as these many do, even once divided by a count; and their exponent.

    They are the leading words in two's complement, and a limb that is 1 if any lower bit is set.
    """
    if len(limbs) <= 2 * _LEADING_WORDS + 2:
        return list(limbs), exponent
    digits = carried(limbs)
    sign, zero = digits[-1] >> 63, ir.const(0)
    halves = zip(digits[::2], [*digits[1::2], sign], strict=False)
    words = [(low & _DIGIT) | (high << DIGIT_BITS) for low, high in halves]
    below, found = zero, [zero, zero, *words[:_LEADING_WORDS]]
    for place in range(1, len(words) - _LEADING_WORDS + 1):
        below |= words[place - 1]
        higher = [ir.const(place), below, *words[place : place + _LEADING_WORDS]]
        is_needed = higher[-1] != sign
        found = [ir.where(is_needed, new, old) for new, old in zip(higher, found, strict=True)]
    first, below, *leading = found
    kept = [(word >> shift) & _DIGIT for word in leading for shift in (0, DIGIT_BITS)]
    return [(below != 0).astype(int64), *kept, sign], exponent + (2 * first - 1) * DIGIT_BITS


def _placed(digits: Sequence[Expr], first: Expr, count: int) -> list[Expr]:
    """`count` places, which hold `digits` from the `first` on, and otherwise zeros."""
    # Of places a period apart, at most one gets a digit. So they share the search for it.
    period = ceil_power_of_two(len(digits))
    found = []
    for place in range(min(period, count)):
        source = (place - first) % period
        digit = _any(ir.where(source == k, each, 0) for k, each in enumerate(digits))
        found.append((first + source, digit))
    return [
        ir.where(found[place % period][0] == place, found[place % period][1], 0)
        for place in range(count)
    ]


def _signed(negative: Expr, values: Sequence[Expr]) -> list[Expr]:
    return [ir.where(negative, -value, value) for value in values]


def _any(words: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.or_, words)
