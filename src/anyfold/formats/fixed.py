"""Fixed point, and integers of any width."""

from __future__ import annotations

import math
import operator
import re

from attrs import frozen

from anyfold import datatype, dtypes
from anyfold.datatype import Limits, Mode, wide_type_for
from anyfold.datatype.exact import integer_to_float64
from anyfold.datatype.rounding import refuse_nan, round_to_whole, to_integer
from anyfold.dtypes import DataType, names
from anyfold.formats.family import Format, sign_extend
from anyfold.ir import Expr, Overflow

MAX_INTEGER_BITS = 64


@frozen(init=False)
class Fixed(Format):
    """A two's complement or unsigned integer over 2^fraction_bits. The sign is an integer bit.

    With no fraction bits it is an integer type, such as int24, and behaves as the native ones do.
    """

    name: str
    integer_bits: int
    fraction_bits: int
    signed: bool

    def __init__(self, integer_bits: int, fraction_bits: int = 0, *, signed: bool = True) -> None:
        whole, fraction = operator.index(integer_bits), operator.index(fraction_bits)
        stem = f"fixed_i{whole}f{fraction}" if fraction else f"int{whole}"
        self._set(stem if signed else f"u{stem}", whole, fraction, bool(signed))
        if whole < self.signed or fraction < 0 or not self.bits:
            raise ValueError(
                f"{self.name} is impossible: it needs at least one bit, no negative count of "
                "bits, and an integer bit for its sign if it has one"
            )
        if fraction and self.bits - self.signed > dtypes.float64.limits.precision:
            raise ValueError(f"{self.name} has values that float64 cannot hold")
        if self.bits > MAX_INTEGER_BITS:
            raise ValueError(f"an integer has at most {MAX_INTEGER_BITS} bits, not {self.bits}")
        if all(self.name != native.name for native in dtypes.NATIVE):
            self._enter()

    @property
    def bits(self) -> int:
        return self.integer_bits + self.fraction_bits

    @property
    def limits(self) -> Limits:
        counts = self._count_limits
        if not self.fraction_bits:
            return counts
        unit = math.ldexp(1, -self.fraction_bits)
        return Limits(counts.min * unit, counts.max * unit, counts.precision, unit, unit)

    @property
    def _count_limits(self) -> Limits:
        """The limits of the integer that counts units in the last place."""
        return Limits.of_integers(self.bits, signed=self.signed)

    @property
    def _count_type(self) -> DataType:
        """A native type for that integer. Machines convert signed ones, of 32 bits or more."""
        fits = dtypes.int32.limits.covers(self._count_limits)
        return dtypes.int32 if fits else dtypes.int64

    def _register(self, *, replace: bool) -> DataType:
        dtype = datatype.register(
            self.name,
            self.bits,
            kind="float" if self.fraction_bits else "int" if self.signed else "uint",
            order="twos_complement" if self.signed else "unsigned",
            limits=self.limits,
            replace=replace,
        )
        if not self.fraction_bits:
            holder = dtype.signed if self.signed else dtype.unsigned
            self._lower(f"Cast.{holder}.{{}}", lambda code: self._count(code, holder))
            self._lower(f"Cast.{{}}.{holder}", self._code)
            return dtype
        self._lower(f"Cast.{wide_type_for(self.limits)}.{{}}", self.decode)
        for source in ("float32", "float64", "int64", "uint64"):
            self._lower(f"Cast.{{}}.{source}", self.encode)
        return dtype

    def _count(self, code: Expr, to: DataType) -> Expr:
        return sign_extend(code, self.bits, to) if self.signed else code.astype(to)

    def _code(self, count: Expr) -> Expr:
        return count.astype(self.dtype.storage) & ((1 << self.bits) - 1)

    def decode(self, code: Expr) -> Expr:
        limits = self.limits
        return self._count(code, self._count_type).astype(wide_type_for(limits)) * limits.quantum

    def encode(self, value: Expr, mode: Mode) -> Expr:
        mode.check_overflow(self.name, has_nan=False, wraps=True)
        if value.dtype.is_integer:
            if mode.overflow == Overflow.WRAP:  # a float would lose the low bits, which are kept
                return self._code(value << self.fraction_bits)
            value = integer_to_float64(value)
        whole = round_to_whole(value * 2.0**self.fraction_bits, mode)
        count = to_integer(whole, self._count_type, self._count_limits, mode.overflow)
        return refuse_nan(value, self.name, self._code(count))


def _define(match: re.Match[str]) -> None:
    fraction_bits = int(match.groupdict().get("fraction", 0))
    Fixed(int(match["whole"]), fraction_bits, signed=not match["unsigned"]).answer_to(match[0])


names.add_family(
    r"(?P<unsigned>u)?fixed_i(?P<whole>\d+)f(?P<fraction>\d+)",
    _define,
    ["fixed_i4f12", "ufixed_i8f8"],
)
names.add_family(r"(?P<unsigned>u)?int(?P<whole>\d+)", _define, ["int2", "int4", "uint2", "uint4"])
