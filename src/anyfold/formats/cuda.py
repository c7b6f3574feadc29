"""The conversions that NVIDIA's GPUs have instructions for, as `cuda.` lowerings.

Each is written around the format's general lowering, which serves for other rounding modes and
on older GPUs.
"""

from __future__ import annotations

from collections.abc import Callable

from anyfold import datatype, dtypes, ir
from anyfold.datatype import FloatLayout, Mode
from anyfold.ir import Expr, Overflow

_AMPERE, _ADA = 80, 89
_FP8_NAMES = {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}

# The fp8 instructions convert two values at once. These use the low one.
_TO_FP8 = "cvt.rn.satfinite.{}x2.f32 $0, $1, $1;"
_FROM_E4M3 = (
    "{ .reg .b32 pair; .reg .b16 low, high; cvt.rn.f16x2.e4m3x2 pair, $1; "
    "mov.b32 {low, high}, pair; cvt.f32.f16 $0, low; }"
)

Encode = Callable[[Expr, Mode], Expr]


def register_instructions(name: str, layout: FloatLayout) -> None:
    """Add the `cuda.` lowerings of a float that has its general ones, if there are any to add.

    The decodes of bfloat16 and e5m2 are left alone: a shift is as short as they can be.
    """

    def specialise(operation: str, wrap: Callable[..., Callable[..., Expr]]) -> None:
        general = datatype.get_lowering(f"llvm.{operation}")
        datatype.lowering(f"cuda.{operation}")(wrap(general))

    if name == "bfloat16":
        specialise("Cast.bfloat16.float32", _encode_bfloat16)
        specialise("Round.bfloat16.float32", _round_bfloat16)
    if name in _FP8_NAMES:
        specialise(f"Cast.{name}.float32", lambda rule: _encode_fp8(rule, layout, _FP8_NAMES[name]))
    if name == "float8_e4m3fn":
        specialise("Cast.float32.float8_e4m3fn", _decode_e4m3)


def _encode_bfloat16(general: Encode) -> Encode:
    def encode(value: Expr, mode: Mode) -> Expr:
        code = general(value, mode)
        if not mode.is_nearest_even or mode.overflow is not None:
            return code
        return ir.Instruction("cvt.rn.bf16.f32 $0, $1;", _AMPERE, [value], code)

    return encode


def _round_bfloat16(general: Encode) -> Encode:
    def round_(value: Expr, mode: Mode) -> Expr:
        rounded = general(value, mode)
        if not mode.is_nearest_even or mode.overflow is not None:
            return rounded
        # The pair (value, 0) has the bits of a float32.
        word = ir.reinterpret(rounded, dtypes.uint32)
        pair = ir.Instruction("cvt.rn.bf16x2.f32 $0, $1, 0f00000000;", _AMPERE, [value], word)
        return ir.reinterpret(pair, dtypes.float32)

    return round_


def _encode_fp8(general: Encode, layout: FloatLayout, ptx_name: str) -> Encode:
    def encode(value: Expr, mode: Mode) -> Expr:
        if not mode.is_nearest_even or mode.overflow not in (None, Overflow.SATURATE):
            return general(value, mode)
        saturated = general(value, Mode(overflow=Overflow.SATURATE)).astype(dtypes.uint16)
        pair = ir.Instruction(_TO_FP8.format(ptx_name), _ADA, [value], saturated | (saturated << 8))
        code = pair.astype(dtypes.uint8)
        if mode.overflow is not None or not layout.has_infinity:
            return code
        # Infinity has the code after the largest value's, and wins the tie between them.
        half_ulp = 2.0 ** (layout.max_exponent - layout.mantissa_bits - 1)
        return code + (abs(value) >= layout.limits.max + half_ulp).astype(dtypes.uint8)

    return encode


def _decode_e4m3(general: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda code: ir.Instruction(
        _FROM_E4M3, _ADA, [code.astype(dtypes.uint16)], general(code)
    )
