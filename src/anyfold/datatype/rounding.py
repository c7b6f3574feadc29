"""The seven roundings, written once for integers that lose low bits and once for floats."""

from __future__ import annotations

from attrs import frozen

from anyfold import dtypes, ir
from anyfold.dtypes import DataType, DTypeLike, Limits
from anyfold.ir import Expr, Overflow, Rounding

RANDOM_BITS = 32


@frozen(eq=False)
class Mode:
    """How a cast is asked to round and overflow. None leaves the choice to the format.

    `random` is a uniform uint32, given with stochastic rounding.
    """

    rounding: Rounding | None = None
    overflow: Overflow | None = None
    random: Expr | None = None

    @staticmethod
    def of(cast: ir.Cast) -> Mode:
        rounding, overflow = cast.rounding, cast.overflow
        return Mode(rounding and Rounding(rounding), overflow and Overflow(overflow), cast.random)

    @property
    def is_default(self) -> bool:
        return self.rounding is None and self.overflow is None

    @property
    def is_nearest_even(self) -> bool:
        """Whether a format that rounds to nearest even by default does so here."""
        return self.rounding in (None, Rounding.NEAREST_EVEN)

    @property
    def is_directed(self) -> bool:
        """Whether the way that a value rounds does not depend on how near its neighbours are."""
        return self.rounding in (Rounding.TOWARD_ZERO, Rounding.UP, Rounding.DOWN, Rounding.ODD)

    def cast(self, value: Expr, dtype: DTypeLike) -> Expr:
        """`value` in another format, rounded in this mode."""
        return ir.Cast(dtype, value, self.rounding, self.overflow, self.random)

    def check_overflow(self, name: object, *, has_nan: bool, wraps: bool = False) -> None:
        """Raise unless the format called `name` can overflow in this mode."""
        if self.overflow == Overflow.WRAP and not wraps:
            raise ValueError(f"overflow='wrap' is for integers and fixed point, not for {name}")
        if self.overflow == Overflow.NAN and not has_nan:
            raise ValueError(f"overflow='nan' needs a format with a NaN, and {name} has none")


DEFAULT_MODE = Mode()


def refuse_nan(value: Expr, name: object, result: Expr) -> Expr:
    """`result`; but the call raises if `value` is NaN, which the format called `name` lacks."""
    return ir.check(value == value, ValueError, f"cannot cast NaN to {name}: it has none", result)


def shift_right_rounded(magnitude: Expr, places: Expr | int, negative: Expr, mode: Mode) -> Expr:
    """The unsigned `magnitude` over 2^places, rounded as for a number whose sign is `negative`.

    The top bit of `magnitude` must be clear, to take a carry, and `places` must be at least 1 and
    less than its width.
    """
    of = magnitude.dtype
    one = ir.const(1, of)
    half = (one if isinstance(places, Expr) else 1) << (places - 1)
    dropped = half + (half - 1)
    increment: Expr | int
    # Each increment carries into the bits that are kept just when the magnitude must grow.
    match mode.rounding:
        case Rounding.TOWARD_ZERO:
            return magnitude >> places
        case Rounding.ODD:
            return (magnitude | ((magnitude & dropped) + dropped)) >> places
        case Rounding.NEAREST_AWAY:
            increment = half
        case Rounding.UP:
            increment = ir.where(negative, ir.const(0, of), dropped)
        case Rounding.DOWN:
            increment = ir.where(negative, dropped, ir.const(0, of))
        case Rounding.STOCHASTIC:
            increment = (_random(mode).astype(of) << (of.bits - RANDOM_BITS)) >> (of.bits - places)
        case _:
            increment = ((magnitude >> places) & 1) + (half - 1)
    return (magnitude + increment) >> places


def _random(mode: Mode) -> Expr:
    assert mode.random is not None, "a stochastic Cast always has random bits"
    return mode.random


def chance(probability: Expr, mode: Mode) -> Expr:
    """A bool that holds with the float `probability`, from the random bits of `mode`.

    It holds when adding those bits carries, so that it agrees with `shift_right_rounded`.
    """
    return (probability * 2.0**RANDOM_BITS).astype(dtypes.uint32) > ~_random(mode)


def round_to_whole(value: Expr, mode: Mode) -> Expr:
    """The float `value` rounded to a whole number, by default the nearest even one."""
    if mode.is_nearest_even:
        return ir.rint(value)
    if mode.rounding in (Rounding.UP, Rounding.DOWN):
        return ir.ceil(value) if mode.rounding == Rounding.UP else ir.floor(value)
    whole = ir.trunc(value)
    fraction = abs(value - whole)
    match mode.rounding:
        case Rounding.NEAREST_AWAY:
            grows = fraction >= 0.5
        case Rounding.ODD:
            grows = (fraction > 0) & (ir.trunc(whole * 0.5) * 2 == whole)
        case Rounding.STOCHASTIC:
            grows = chance(fraction, mode)
        case _:
            return whole
    return ir.where(grows, whole + ir.copysign(1, value), whole)


def to_integer(value: Expr, dtype: DataType, limits: Limits, overflow: Overflow | None) -> Expr:
    """A native integer, or a float truncated, as the native integer `dtype`. NaN gives 0.

    It saturates at `limits`, or wraps at the width of `dtype`; a wrapped infinity gives 0.
    """
    source = value.dtype
    if overflow == Overflow.WRAP:
        return (_wrap(value, dtype) if source.is_float else value).astype(dtype)
    if source.is_float:
        value, source = value.astype(dtype), dtype
    if source.min < limits.min:
        value = ir.maximum(value, int(limits.min))
    if source.max > limits.max:
        value = ir.minimum(value, int(limits.max))
    return value.astype(dtype)


def _wrap(value: Expr, dtype: DataType) -> Expr:
    unsigned = dtypes.uint64 if dtype.bits == 64 else dtypes.uint32
    modulus = 2.0**unsigned.bits
    magnitude = abs(value)
    low_bits = (magnitude - ir.trunc(magnitude * (1 / modulus)) * modulus).astype(unsigned)
    return ir.where(value < 0, -low_bits, low_bits)
