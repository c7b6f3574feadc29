"""Posits, as the 2022 standard defines them, of any size up to 32 bits.

Neither cast counts regime bits, because converting an integer to a float does that already. Read
as an integer, the bits of a positive float are a logarithm that is linear between powers of two;
call it `log`. The same holds of a posit's regime, exponent and fraction taken together. Let
`middle` be the code of 1, and `distance` how far a code is from the nearer of zero and NaR. Then

    |log(value)| = (log(middle) - log(distance)) * 2^es

exactly: halving the distance adds one regime bit. Each cast solves that for one side.
"""

from __future__ import annotations

import math
import operator
import re

from attrs import frozen

from anyfold import datatype, dtypes, ir
from anyfold.datatype import NATIVE_LAYOUTS, Limits, Mode, wide_type_for
from anyfold.datatype.rounding import chance, round_to_whole, shift_right_rounded
from anyfold.dtypes import DataType, names
from anyfold.formats.family import Format, sign_extend
from anyfold.ir import Expr, Overflow, Rounding

MAX_BITS = 32
MAX_ES = 9
STANDARD_ES = 2

# Up to this size a distance is exact in float32, with bits to spare for rounding it.
_MAX_BITS_IN_FLOAT32 = 23


@frozen(init=False)
class Posit(Format):
    """A posit of `bits` bits, of which up to `es` hold the exponent."""

    name: str
    bits: int
    es: int

    def __init__(self, bits: int, es: int = STANDARD_ES) -> None:
        bits, es = operator.index(bits), operator.index(es)
        if not 2 <= bits <= MAX_BITS:
            raise ValueError(f"a posit has 2 to {MAX_BITS} bits, not {bits}")
        if not 0 <= es <= MAX_ES:
            raise ValueError(f"a posit has 0 to {MAX_ES} exponent bits, not {es}")
        self._set(f"posit{bits}" if es == STANDARD_ES else f"posit{bits}_es{es}", bits, es)
        if not self._is_normal_in(dtypes.float64):
            raise ValueError(f"{self.name} reaches 2^{self.max_exponent}: float64 cannot hold it")
        self._enter()

    @property
    def max_exponent(self) -> int:
        return (self.bits - 2) << self.es

    @property
    def nar(self) -> int:
        """The code of "not a real", which is also the sign bit."""
        return 1 << (self.bits - 1)

    @property
    def limits(self) -> Limits:
        largest, least = math.ldexp(1, self.max_exponent), math.ldexp(1, -self.max_exponent)
        precision = max(self.bits - 2 - self.es, 1)
        return Limits(-largest, largest, precision, least, least, has_nan=True)

    def _is_normal_in(self, native: DataType) -> bool:
        return -self.max_exponent >= NATIVE_LAYOUTS[native].min_exponent

    @property
    def _working_type(self) -> DataType:
        fits = self.bits <= _MAX_BITS_IN_FLOAT32 and self._is_normal_in(dtypes.float32)
        return dtypes.float32 if fits else dtypes.float64

    def _register(self, *, replace: bool) -> DataType:
        dtype = datatype.register(
            self.name, self.bits, order="twos_complement", limits=self.limits, replace=replace
        )
        mask = 2 * self.nar - 1
        self._lower(f"Cast.{wide_type_for(self.limits)}.{{}}", self.decode)
        self._lower("Cast.{}.float32", self.encode)
        self._lower("Cast.{}.float64", self.encode)
        self._lower("Call.intrin.neg.{}", lambda code: -code & mask)
        self._lower("Call.intrin.abs.{}", lambda code: ir.minimum(code, -code & mask))
        self._lower("Call.intrin.isnan.{}", lambda code: code == self.nar)
        return dtype

    def decode(self, code: Expr) -> Expr:
        real = self._working_type
        native = NATIVE_LAYOUTS[real]
        signed = sign_extend(code, self.bits, dtypes.int32)
        # With the sign shifted out, this is the distance or its negative, scaled so that the
        # middle is 2^31.
        distance = signed << (33 - self.bits)
        as_float = distance.astype(real)
        # A shift by es drops the float's sign by itself.
        log = ir.reinterpret(as_float if self.es else abs(as_float), real.unsigned) << self.es
        log_middle = ((native.bias + 31) * native.implicit_bit) << self.es
        one, words = native.bias * native.implicit_bit, 1 << native.bits
        magnitude = ir.where(
            (signed ^ distance) < 0,  # the first regime bit is not the sign: 1 or more
            (one + log_middle) % words - log,
            (one - log_middle) % words + log,
        )
        extended = ir.reinterpret(signed.astype(real.signed), real.unsigned)
        # Extended like this, the code of zero is the float 0, and that of NaR is a NaN.
        bits = ir.where(distance == 0, extended, magnitude | (extended & native.sign_mask))
        return ir.reinterpret(bits, real).astype(wide_type_for(self.limits))

    def encode(self, value: Expr, mode: Mode) -> Expr:
        mode.check_overflow(self.name, has_nan=True)
        value = value.astype(ir.promote_types(value.dtype, self._working_type))
        code = self._round(value, mode)
        if mode.overflow == Overflow.SATURATE:
            is_real = value == value
        else:
            is_real = abs(value) <= (self.limits.max if mode.overflow else value.dtype.max)
        code = ir.where(is_real, ir.where(value == 0, 0, code), self.nar)
        return code.astype(self.dtype.storage)

    def _round(self, value: Expr, mode: Mode) -> Expr:
        """The code of a finite value other than zero."""
        offset = self._offset(value)
        negative = value < 0
        match mode.rounding:
            case Rounding.TOWARD_ZERO:
                offset = ir.where(negative, ir.ceil(offset), ir.floor(offset))
            case Rounding.NEAREST_AWAY:
                offset = ir.where(negative, ir.ceil(offset - 0.5), ir.floor(offset + 0.5))
            case Rounding.STOCHASTIC:
                # Where exponent bits are dropped, only the values give the odds without bias.
                inner = self._round(value, Mode(Rounding.TOWARD_ZERO))
                outer = self._code(ir.where(negative, ir.floor(offset), ir.ceil(offset)), value)
                near, far = (self.decode(code.astype("uint32")) for code in (inner, outer))
                return ir.where(chance((value - near) / (far - near), mode), outer, inner)
            case Rounding.UP | Rounding.DOWN | Rounding.ODD:
                offset = round_to_whole(offset, mode)
        return self._code(offset, value)

    def _offset(self, value: Expr) -> Expr:
        """The unrounded code of `value` less that of zero or NaR, whichever is nearer: a float."""
        real = value.dtype
        native = NATIVE_LAYOUTS[real]
        word = ir.reinterpret(value, real.signed)
        log = (word & native.magnitude_mask) - native.bias * native.implicit_bit
        # The bound keeps the distance at least 1, so that nothing rounds to zero or NaR.
        steps = ir.minimum(abs(log), self.max_exponent * native.implicit_bit)
        steps = ir.reinterpret(steps, real.unsigned)
        if self.es:
            steps = shift_right_rounded(steps, self.es, value < 0, Mode(Rounding.ODD))
        distance = (native.bias + self.bits - 2) * native.implicit_bit - steps
        # Codes run up from zero for small positive values, and up from NaR for large negative ones.
        runs_down = ir.reinterpret(~(word ^ log), real.unsigned) & native.sign_mask
        return ir.reinterpret(distance | runs_down, real)

    def _code(self, offset: Expr, value: Expr) -> Expr:
        """The code nearest to `offset`, with ties to even, that has the sign of `value`."""
        real = value.dtype
        native = NATIVE_LAYOUTS[real]
        # The last place of this sum is worth 1, so its low bits are the offset in two's complement.
        whole = ir.reinterpret(offset + 1.5 * native.implicit_bit, real.unsigned)
        sign = (ir.reinterpret(value, real.unsigned) >> (native.bits - self.bits)) & self.nar
        return (whole & (self.nar - 1)) | sign


def _define(match: re.Match[str]) -> None:
    Posit(int(match["bits"]), int(match["es"] or STANDARD_ES)).answer_to(match[0])


def _guess_twins(bits: int, limits: Limits) -> list[str]:
    exponent = math.log2(limits.magnitude or 1)
    fitting = (es for es in range(MAX_ES + 1) if exponent == ((bits - 2) << es))
    return [f"posit{bits}_es{es}" for es in fitting if limits.has_nan]


datatype.offer_twins(_guess_twins)
names.add_family(
    r"posit(?P<bits>\d+)(_es(?P<es>\d+))?", _define, ["posit8", "posit16", "posit32", "posit16_es1"]
)
