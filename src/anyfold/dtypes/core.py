"""What a number format is to the rest of the compiler: a name, a width and its limits."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from attrs import field, frozen

FIRST_CUSTOM_CODE = 129


class Kind(enum.StrEnum):
    """What a format's values are. FLOAT stands for all reals, posits and fixed point included."""

    BOOL = "bool"
    INT = "int"
    UINT = "uint"
    FLOAT = "float"
    STRING = "string"
    BLOCK = "block"  # codes and scales: a layout of tensors, which no scalar has


@frozen
class Limits:
    """Bounds on the values of a format.

    Each finite value lies in [min, max], is a multiple of the power of two `quantum`, and has at
    most `precision` significant bits. `smallest_normal` is the least positive value where the
    format has no subnormals.
    """

    min: float
    max: float
    precision: int
    quantum: float = 1
    smallest_normal: float = 1
    has_infinity: bool = False
    has_nan: bool = False

    @property
    def magnitude(self) -> float:
        """The largest finite magnitude."""
        return max(self.max, -self.min)

    def covers(self, other: Limits) -> bool:
        """Whether a native format with these limits holds every value of `other` exactly."""
        return (
            self.min <= other.min
            and self.max >= other.max
            and self.precision >= other.precision
            and self.quantum <= other.quantum
            and self.has_infinity >= other.has_infinity
            and self.has_nan >= other.has_nan
        )

    @staticmethod
    def of_products(factors: Iterable[Limits]) -> Limits:
        """Bounds on the products of one value from each of `factors`."""

        def times(a: Limits, b: Limits) -> Limits:
            ends = [x * y for x in (a.min, a.max) for y in (b.min, b.max)]
            is_shift = 1 in (a.precision, b.precision)  # one of them has only powers of two
            return Limits(
                min(ends),
                max(ends),
                a.precision + b.precision - is_shift,
                a.quantum * b.quantum,
                a.smallest_normal * b.smallest_normal,
                a.has_infinity or b.has_infinity,
                a.has_nan or b.has_nan,
            )

        return functools.reduce(times, factors)

    @staticmethod
    def of_integers(bits: int, *, signed: bool) -> Limits:
        """The limits of two's complement or unsigned integers."""
        precision = bits - signed
        return Limits(-(2**precision) if signed else 0, 2**precision - 1, max(precision, 1))


@frozen(eq=False, repr=False, slots=False)
class DataType:
    """One number format. There is one object for each, which also equals its names."""

    name: str
    code: int
    bits: int
    kind: Kind
    # A function, because a user's format is measured from lowerings that are registered later.
    measure: Callable[[], Limits] = field(kw_only=True)
    kserve_name: str | None = field(default=None, kw_only=True)

    @functools.cached_property
    def itemsize(self) -> int:
        """Bytes that one element takes in an array: 1, 2, 4 or 8."""
        if self.kind is Kind.STRING:
            raise TypeError("string elements have no fixed size")
        return max(1 << (self.bits - 1).bit_length(), 8) // 8

    @property
    def limits(self) -> Limits:
        """The range and precision of the values, and whether they include infinity and NaN."""
        return self.measure()

    @property
    def min(self) -> float:
        """The least finite value."""
        return self.limits.min

    @property
    def max(self) -> float:
        """The greatest finite value."""
        return self.limits.max

    @property
    def eps(self) -> float:
        """The relative spacing of the values where they are most precise."""
        return math.ldexp(1, 1 - self.limits.precision)

    @functools.cached_property
    def is_custom(self) -> bool:
        """Whether the format comes from the registry, as all but NumPy's own scalars do."""
        return self.code >= FIRST_CUSTOM_CODE

    @functools.cached_property
    def is_bool(self) -> bool:
        return self.kind is Kind.BOOL

    @functools.cached_property
    def is_integer(self) -> bool:
        """Whether it is an integer type of any width. bool is not."""
        return self.kind is Kind.INT or self.kind is Kind.UINT

    @functools.cached_property
    def is_float(self) -> bool:
        """Whether its values are reals: floats, posits, fixed point or a code book's."""
        return self.kind is Kind.FLOAT

    @property
    def unsigned(self) -> DataType:
        """The native unsigned integer of the same size. Custom formats keep their codes in it."""
        return UNSIGNED[self.itemsize]

    @property
    def signed(self) -> DataType:
        """The native signed integer of the same size."""
        return SIGNED[self.itemsize]

    @property
    def storage(self) -> DataType:
        """The native type that machine code sees: this one, or the one that holds its codes."""
        return self.unsigned if self.is_custom else self

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype of `storage`."""
        return np.dtype(self.storage.name)

    def __eq__(self, other: object) -> bool:
        """As in NumPy, so that `x.dtype == "float32"` is not quietly false."""
        if isinstance(other, DataType):
            return self is other
        if not isinstance(other, str | np.dtype | type):
            return NotImplemented
        from anyfold.dtypes import names  # that module is built on this one

        try:
            return self is (names.find(other) if isinstance(other, str) else names.dtype(other))
        except (TypeError, ValueError):
            return False

    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"dtype({self.name!r})"

    def __reduce__(self) -> tuple[Callable[[str], DataType], tuple[str]]:
        from anyfold.dtypes.names import dtype  # that module is built on this one

        return dtype, (self.name,)


def _integer(kind: Kind, bits: int) -> DataType:
    limits = Limits.of_integers(bits, signed=kind is Kind.INT)
    name = f"{kind}{bits}"
    code = 0 if kind is Kind.INT else 1
    return DataType(name, code, bits, kind, measure=lambda: limits, kserve_name=name.upper())


def _float(bits: int, precision: int) -> DataType:
    top = 2 ** (bits - precision - 1) - 1
    largest = math.ldexp(2 - math.ldexp(1, 1 - precision), top)
    # Built from its bits: arithmetic would flush float64's quantum where subnormals are off.
    quantum = math.nextafter(0, 1) if bits == 64 else math.ldexp(1, 2 - top - precision)
    normal = math.ldexp(1, 1 - top)
    limits = Limits(-largest, largest, precision, quantum, normal, has_infinity=True, has_nan=True)
    return DataType(
        f"float{bits}", 2, bits, Kind.FLOAT, measure=lambda: limits, kserve_name=f"FP{bits}"
    )


def _no_limits() -> Limits:
    raise TypeError("string has no numeric limits")


# Native type codes are DLPack's.
bool_ = DataType("bool", 6, 8, Kind.BOOL, measure=lambda: Limits(0, 1, 1), kserve_name="BOOL")
string = DataType("string", 3, 0, Kind.STRING, measure=_no_limits, kserve_name="BYTES")
SIGNED = {size: _integer(Kind.INT, 8 * size) for size in (1, 2, 4, 8)}
UNSIGNED = {size: _integer(Kind.UINT, 8 * size) for size in (1, 2, 4, 8)}
int8, int16, int32, int64 = SIGNED.values()
uint8, uint16, uint32, uint64 = UNSIGNED.values()
float16, float32, float64 = _float(16, 11), _float(32, 24), _float(64, 53)

NATIVE = (bool_, *SIGNED.values(), *UNSIGNED.values(), float16, float32, float64)
