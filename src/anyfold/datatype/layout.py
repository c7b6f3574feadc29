"""The bit layout of a binary float, and all that follows from it."""

from __future__ import annotations

import math

from attrs import frozen

from anyfold import dtypes
from anyfold.dtypes import DataType, Limits
from anyfold.dtypes.core import UNSIGNED
from anyfold.ir.choice import Choice


class Specials(Choice, noun="specials"):
    """Which codes of a float are not finite. The suffixes of ml_dtypes' names are in brackets."""

    IEEE = "ieee"  # the top exponent holds the infinities and the NaNs
    ONE_NAN = "one_nan"  # [fn] no infinity; NaN has every exponent and mantissa bit set
    UNSIGNED_ZERO = "unsigned_zero"  # [fnuz] no infinity; NaN takes the place of -0
    NONE = "none"  # every code is finite


@frozen
class FloatLayout:
    """A sign, a biased exponent and a mantissa, from the high bit down.

    A code without its sign is called a magnitude. The lowest exponent holds the subnormals, which
    all count as zero if `subnormals` is false. Without `zero`, it holds normal numbers instead.
    """

    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: Specials = Specials.IEEE
    signed: bool = True
    subnormals: bool = True
    zero: bool = True

    @staticmethod
    def ieee(exponent_bits: int, mantissa_bits: int) -> FloatLayout:
        return FloatLayout(exponent_bits, mantissa_bits, 2 ** (exponent_bits - 1) - 1)

    @property
    def magnitude_bits(self) -> int:
        return self.exponent_bits + self.mantissa_bits

    @property
    def bits(self) -> int:
        return self.magnitude_bits + self.signed

    @property
    def storage(self) -> DataType:
        return next(dtype for dtype in UNSIGNED.values() if dtype.bits >= self.bits)

    @property
    def magnitude_mask(self) -> int:
        return (1 << self.magnitude_bits) - 1

    @property
    def sign_mask(self) -> int:
        return self.signed << self.magnitude_bits

    @property
    def implicit_bit(self) -> int:
        """The lowest bit of the exponent, where a significand's leading 1 would be."""
        return 1 << self.mantissa_bits

    @property
    def max_code(self) -> int:
        """The code of the largest finite value. Infinity, if there is one, comes next."""
        reserved = {Specials.IEEE: self.implicit_bit, Specials.ONE_NAN: 1}
        return self.magnitude_mask - reserved.get(self.specials, 0)

    @property
    def nan_code(self) -> int:
        """The code of the quiet NaN, if the format has a NaN."""
        if self.specials is Specials.IEEE:
            return self.max_code + 1 + self.implicit_bit // 2
        return self.sign_mask if self.specials is Specials.UNSIGNED_ZERO else self.magnitude_mask

    @property
    def has_infinity(self) -> bool:
        return self.specials is Specials.IEEE

    @property
    def has_nan(self) -> bool:
        return self.specials is not Specials.NONE

    @property
    def min_exponent(self) -> int:
        """The exponent of the smallest normal value."""
        return self.zero - self.bias

    @property
    def max_exponent(self) -> int:
        """The exponent of the largest finite value."""
        return (self.max_code >> self.mantissa_bits) - self.bias

    @property
    def limits(self) -> Limits:
        significand = self.max_code % self.implicit_bit + self.implicit_bit
        largest = math.ldexp(significand, self.max_exponent - self.mantissa_bits)
        smallest_normal = math.ldexp(1, self.min_exponent)
        return Limits(
            min=-largest if self.signed else 0.0 if self.zero else smallest_normal,
            max=largest,
            precision=self.mantissa_bits + 1,
            quantum=math.ldexp(1, self.min_exponent - self.mantissa_bits),
            smallest_normal=smallest_normal,
            has_infinity=self.has_infinity,
            has_nan=self.has_nan,
        )

    def fits(self, other: FloatLayout) -> bool:
        """Whether each normal value of this layout is a normal value of `other`."""
        return (
            self.mantissa_bits <= other.mantissa_bits
            and self.min_exponent >= other.min_exponent
            and self.max_exponent <= other.max_exponent
        )

    def is_prefix_of(self, other: FloatLayout) -> bool:
        """Whether these codes are the high bits of those of the IEEE layout `other`."""
        shortened = FloatLayout.ieee(other.exponent_bits, self.mantissa_bits)
        return self.mantissa_bits <= other.mantissa_bits and self == shortened


NATIVE_LAYOUTS = {
    dtypes.float16: FloatLayout.ieee(5, 10),
    dtypes.float32: FloatLayout.ieee(8, 23),
    dtypes.float64: FloatLayout.ieee(11, 52),
}
