"""Decoding a narrow float by way of float16.

The code's sign, exponent field and mantissa are moved to their places in a float16. Subnormals stay
subnormal, so the two values always differ by the same power of two. All that takes 16-bit lanes,
and then one instruction widens every kind of value.
"""

from __future__ import annotations

from anyfold import dtypes, ir
from anyfold.datatype import NATIVE_LAYOUTS, FloatLayout, Specials
from anyfold.ir import Expr

_HALF = NATIVE_LAYOUTS[dtypes.float16]
_SINGLE = NATIVE_LAYOUTS[dtypes.float32]


def suits_half(layout: FloatLayout) -> bool:
    """Whether `decode_through_half` works for this layout."""
    return (
        layout.subnormals
        and layout.exponent_bits <= _HALF.exponent_bits
        and layout.mantissa_bits + _is_too_tall(layout) <= _HALF.mantissa_bits
        and abs(layout.bias) + 2 * _HALF.bias < _SINGLE.bias
    )


def _is_too_tall(layout: FloatLayout) -> bool:
    """Whether it has finite values at the exponent where float16 has its infinities."""
    return layout.max_exponent + layout.bias > _HALF.max_exponent + _HALF.bias


def decode_through_half(code: Expr, layout: FloatLayout) -> Expr:
    """The float32 value of `code`."""
    bits = _with_specials(_aligned(code, layout), layout)
    value = ir.reinterpret(bits, dtypes.float16).astype(dtypes.float32)
    exponent = _HALF.bias - layout.bias + _is_too_tall(layout)
    return value * 2.0**exponent if exponent else value


def _aligned(code: Expr, layout: FloatLayout) -> Expr:
    """The fields of `code` in place, as an int16. Spare exponent bits hold copies of the sign."""
    padding = _HALF.mantissa_bits - layout.mantissa_bits
    if not layout.signed:
        return code.astype(dtypes.int16) << padding
    if layout.bits == code.dtype.bits:
        return ir.reinterpret(code, code.dtype.signed).astype(dtypes.int16) << padding
    unused = _HALF.bits - layout.bits
    return (code.astype(dtypes.int16) << unused) >> (unused - padding)


def _with_specials(bits: Expr, layout: FloatLayout) -> Expr:
    """Aligned `bits` without the copies of the sign, and with float16's own infinity and NaN."""
    padding = _HALF.mantissa_bits - layout.mantissa_bits
    spare_bits = _HALF.exponent_bits - layout.exponent_bits
    lowest_spare = 1 << (layout.magnitude_bits + padding)
    spare_mask = _HALF.sign_mask - lowest_spare
    first_special = (layout.max_code + 1) << padding
    if spare_bits == 1 and layout.mantissa_bits and first_special < lowest_spare:
        # This sum carries into the spare bit just for a special code. So the xor clears the copy
        # of the sign, and leaves the top exponent where a special needs it.
        return bits ^ ((bits + (lowest_spare - first_special)) & spare_mask)
    magnitude = bits & (lowest_spare - 1)
    finite = bits & ~spare_mask if spare_bits else bits
    if _is_too_tall(layout):
        # Halve the value: by its exponent, or where the result is subnormal, by a shift.
        finite = ir.maximum(magnitude - _HALF.implicit_bit, magnitude >> 1) | (bits ^ magnitude)
    match layout.specials:
        case Specials.IEEE if spare_bits:
            return ir.where(magnitude >= first_special, bits | spare_mask, finite)
        case Specials.ONE_NAN:
            return ir.where(magnitude == first_special, _HALF.nan_code, finite)
        case Specials.UNSIGNED_ZERO:
            # As integers, only -0 keeps its sign when negated; spreading that sign makes a NaN.
            # LLVM would move a plain select to the wider lanes.
            signed = bits & ~spare_mask
            return finite | ((signed & -signed) >> (_HALF.bits - 1))
    return finite
