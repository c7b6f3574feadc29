"""Conversions between a float of any layout and float32 or float64, in integer arithmetic."""

from __future__ import annotations

import math

from anyfold import dtypes, ir
from anyfold.datatype.layout import NATIVE_LAYOUTS, FloatLayout, Specials
from anyfold.datatype.rounding import DEFAULT_MODE, Mode, refuse_nan, shift_right_rounded
from anyfold.dtypes import DataType
from anyfold.ir import Expr, Overflow, Rounding
from anyfold.ir.operands import bits_of


def decode_float(code: Expr, layout: FloatLayout, wide: DataType) -> Expr:
    """The value of `code` as the float `wide`, which must hold every value of the layout."""
    native = NATIVE_LAYOUTS[wide]
    if not layout.fits(native) and layout.bias != native.bias:
        return decode_float(code, layout, dtypes.float64).astype(wide)
    word = code.astype(wide.unsigned)
    padding = native.mantissa_bits - layout.mantissa_bits
    if layout.is_prefix_of(native):
        return ir.reinterpret(word << padding, wide)

    magnitude = ir.reinterpret(word & layout.magnitude_mask, wide.signed)
    rebias = (native.bias - layout.bias) * native.implicit_bit
    bits = (magnitude << padding) + rebias
    lowest = _decode_lowest_exponent(bits, layout, wide)
    bits = ir.where(magnitude < layout.implicit_bit, lowest, bits)
    infinity = native.max_code + 1
    if layout.specials is Specials.IEEE:
        bits = ir.where(magnitude > layout.max_code, (magnitude << padding) | infinity, bits)
    elif layout.specials is Specials.ONE_NAN:
        bits = ir.where(magnitude == layout.nan_code, native.nan_code, bits)
    elif layout.specials is Specials.UNSIGNED_ZERO:
        bits = ir.where(word == layout.nan_code, native.nan_code, bits)
    result = ir.reinterpret(bits, wide.unsigned)
    if layout.signed:
        result |= (word << (native.bits - layout.bits)) & native.sign_mask
    return ir.reinterpret(result, wide)


def _decode_lowest_exponent(as_normal: Expr, layout: FloatLayout, wide: DataType) -> Expr | int:
    """The bits of a value whose exponent field is 0, from those it would have were it normal."""
    native = NATIVE_LAYOUTS[wide]
    if not layout.zero:  # it is normal here; but it may be just below the normals of `wide`
        return as_normal if layout.fits(native) else (as_normal | native.implicit_bit) >> 1
    if not layout.subnormals:
        return 0
    if layout.bias == native.bias:
        return as_normal
    # 0.m * 2^e = 1.m * 2^e - 2^e, and no operand is subnormal, which would be slow.
    with_leading_one = ir.reinterpret(as_normal + native.implicit_bit, wide)
    return ir.reinterpret(with_leading_one - layout.limits.smallest_normal, wide.signed)


def encode_float(value: Expr, layout: FloatLayout, name: str, mode: Mode = DEFAULT_MODE) -> Expr:
    """The code of the float32 or float64 `value`, rounded once. Errors call the format `name`."""
    mode.check_overflow(name, has_nan=layout.has_nan)
    if not layout.fits(NATIVE_LAYOUTS[value.dtype]):
        value = value.astype(dtypes.float64)
    native = NATIVE_LAYOUTS[value.dtype]
    word = bits_of(value)
    if layout.is_prefix_of(native) and mode.overflow is None:
        return _encode_prefix(value, layout, mode).astype(layout.storage)

    if _can_pivot(layout, native, mode) and layout.magnitude_bits + 1 < native.mantissa_bits:
        magnitude = _magnitude_by_pivot(value, layout, mode)
    else:
        magnitude = _limit(_round_magnitude(value, layout, mode), value, layout, mode)
    sign = (word >> (native.bits - layout.bits)) & layout.sign_mask
    invalid = value != value
    if not layout.signed:
        invalid = ~(value >= 0 if layout.zero else value > 0)
    if layout.specials is Specials.UNSIGNED_ZERO:
        # An overflow to NaN has carried into the sign bit, which is that NaN's code.
        code = ir.where(invalid, layout.nan_code, ir.where(magnitude == 0, 0, magnitude | sign))
    elif layout.has_nan:
        code = ir.where(invalid, layout.nan_code, magnitude) | sign
    elif layout.signed:
        code = refuse_nan(value, name, magnitude | sign)
    else:
        message = f"cannot cast NaN, or a value of a sign that it lacks, to {name}: it has no NaN"
        code = ir.check(~invalid, ValueError, message, magnitude)
    return code.astype(layout.storage)


def round_float(value: Expr, layout: FloatLayout, name: str, mode: Mode) -> Expr | None:
    """What encoding and then decoding `value` gives, if there is a shorter way to it."""
    mode.check_overflow(name, has_nan=layout.has_nan)
    of = value.dtype
    native = NATIVE_LAYOUTS[of]
    if layout.is_prefix_of(native) and mode.overflow is None:
        code = _encode_prefix(value, layout, mode)
        return ir.reinterpret(code << (native.bits - layout.bits), of)
    if not (layout.signed and _can_pivot(layout, native, mode)):
        return None
    places = native.mantissa_bits - layout.mantissa_bits
    exponent = ir.reinterpret(value, of.signed) & (native.max_code + 1)
    exponent = ir.maximum(exponent, (layout.min_exponent + native.bias) << native.mantissa_bits)
    exponent = ir.minimum(exponent, (layout.max_exponent + native.bias + 1) << native.mantissa_bits)
    pivot = ir.reinterpret(exponent + places * native.implicit_bit, of)
    rounded = abs(value) + pivot - pivot
    largest = layout.limits.max
    beyond = {Overflow.NAN: math.nan, None: math.inf if layout.has_infinity else largest}
    rounded = ir.where(rounded > largest, beyond.get(mode.overflow, largest), rounded)
    rounded = ir.copysign(rounded, value)
    if layout.specials is Specials.UNSIGNED_ZERO:
        return rounded + 0  # -0 becomes +0
    return rounded if layout.has_nan else refuse_nan(value, name, rounded)


def _encode_prefix(value: Expr, layout: FloatLayout, mode: Mode) -> Expr:
    """Round the whole word: a carry moves on to the next exponent, and last to infinity."""
    native = NATIVE_LAYOUTS[value.dtype]
    word = bits_of(value)
    places = native.bits - layout.bits
    rounded = _drop_bits(word, places, value < 0, mode)
    # Only a NaN could carry into the sign, or lose the bits that tell it from infinity.
    return ir.where(value != value, (word | native.nan_code) >> places, rounded)


def _can_pivot(layout: FloatLayout, native: FloatLayout, mode: Mode) -> bool:
    """Whether the processor can do the rounding, by adding a pivot to the magnitude.

    A pivot is a larger float whose last place is worth that of the result.
    """
    places = native.mantissa_bits - layout.mantissa_bits
    has_room = layout.fits(native) and layout.max_exponent + places + 1 < native.max_exponent
    is_plain = layout.subnormals and layout.mantissa_bits > 0 and places > 0
    return has_room and is_plain and mode.is_nearest_even


def _magnitude_by_pivot(value: Expr, layout: FloatLayout, mode: Mode) -> Expr:
    """The code of |value|, rounded to nearest even, or the code that it overflows to."""
    of = value.dtype
    native = NATIVE_LAYOUTS[of]
    places = native.mantissa_bits - layout.mantissa_bits
    saturates = mode.overflow == Overflow.SATURATE or not (mode.overflow or layout.has_infinity)
    ceiling = (layout.max_code + (not saturates)) << places
    rebias = (native.bias - layout.bias) * native.implicit_bit
    bits = ir.minimum(ir.reinterpret(abs(value), of.unsigned), ceiling + rebias)
    lowest = layout.min_exponent + native.bias
    exponent = ir.maximum(bits >> native.mantissa_bits, lowest)
    # The pivot's mantissa holds the code's exponent less 1. The sum adds the rounded significand,
    # whose leading 1 makes that good, so the sum's mantissa is the code.
    offset = places * native.implicit_bit - lowest * layout.implicit_bit
    pivot = exponent * (native.implicit_bit + layout.implicit_bit) + offset % (1 << of.bits)
    total = ir.reinterpret(bits, of) + ir.reinterpret(pivot, of)
    magnitude = ir.reinterpret(total, of.unsigned) & (native.implicit_bit - 1)
    return _limit(magnitude, value, layout, mode) if mode.overflow == Overflow.NAN else magnitude


def _drop_bits(word: Expr, places: int, negative: Expr, mode: Mode) -> Expr:
    return shift_right_rounded(word, places, negative, mode) if places else word


def _round_magnitude(value: Expr, layout: FloatLayout, mode: Mode) -> Expr:
    """The code of |value| if the exponents went on upward."""
    of, negative = value.dtype, value < 0
    native = NATIVE_LAYOUTS[of]
    places = native.mantissa_bits - layout.mantissa_bits
    bits = ir.reinterpret(abs(value), of.unsigned)
    # The significand of a power of two is 1, which is odd: its ties go up.
    ties_up = mode.is_nearest_even and not layout.mantissa_bits
    normal_mode = Mode(Rounding.NEAREST_AWAY) if ties_up else mode
    rebias = (native.bias - layout.bias) * native.implicit_bit
    normal = _drop_bits(bits - rebias, places, negative, normal_mode)
    if not (layout.zero and layout.subnormals):
        # Below this, rounding cannot reach the smallest normal, and `normal` has wrapped around.
        normal = ir.where(bits < rebias, 0, normal)
        return ir.where(normal < layout.implicit_bit, 0, normal) if layout.zero else normal
    if not rebias:
        return normal

    # Each exponent below the smallest normal one drops one more bit of the significand.
    lowest = layout.min_exponent + native.bias
    exponent = ir.minimum(ir.maximum(bits >> native.mantissa_bits, 1), lowest)
    significand = bits - ((exponent - 1) << native.mantissa_bits)
    wanted = places + lowest - exponent
    possible = ir.minimum(wanted, of.bits - 1)
    if mode.rounding == Rounding.STOCHASTIC:  # other modes only need to see that it is not zero
        significand >>= wanted - possible
    subnormal = shift_right_rounded(significand, possible, negative, mode)
    return subnormal if places and not ties_up else ir.where(wanted == places, normal, subnormal)


def _limit(magnitude: Expr, value: Expr, layout: FloatLayout, mode: Mode) -> Expr:
    """`magnitude`, or the code that it overflows to."""
    largest = layout.max_code
    native = NATIVE_LAYOUTS[value.dtype]
    if mode.overflow == Overflow.NAN:
        return ir.where(magnitude > largest, layout.nan_code, magnitude)
    if mode.overflow == Overflow.SATURATE or not layout.has_infinity:
        return ir.minimum(magnitude, largest)
    match mode.rounding:
        case Rounding.TOWARD_ZERO | Rounding.ODD:
            may_be_infinite = abs(value) > native.limits.max
        case Rounding.UP:
            may_be_infinite = ~((value < 0) & (value >= native.limits.min))
        case Rounding.DOWN:
            may_be_infinite = ~((value > 0) & (value <= native.limits.max))
        case _:
            return ir.minimum(magnitude, largest + 1)
    return ir.minimum(magnitude, may_be_infinite.astype(magnitude.dtype) + largest)
