"""Twins of bfloat16 and float8_e4m3fn, written as a user would write them: two casts each."""

from functools import cache

from anyfold import datatype, ir


def round_off(bits, dropped: int):
    """Drop the low bits, to nearest with ties to even. A carry moves into the exponent."""
    return (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped


def decode_bfloat16(code):
    return ir.reinterpret(code.astype("uint32") << 16, "float32")


def encode_bfloat16(value):
    code = round_off(ir.reinterpret(value, "uint32"), 16).astype("uint16")
    return ir.where(value != value, 0x7FC0, code)


FLOAT8_NAN, FLOAT8_LARGEST, FLOAT8_SIGN = 0x7F, 0x7E, 0x80


def decode_float8(code):
    # Moved into a float16, whose bias is 8 more, the fields give the value over 2^8.
    wide = code.astype("uint16")
    half = ir.reinterpret((wide & FLOAT8_SIGN) << 8 | (wide & FLOAT8_NAN) << 7, "float16")
    return ir.where((code & FLOAT8_NAN) == FLOAT8_NAN, float("nan"), half.astype("float32") * 256.0)


def encode_float8(value):
    bits = ir.reinterpret(value, "uint32")
    magnitude = ir.reinterpret(bits & 0x7FFFFFFF, "float32")
    normal = round_off(bits & 0x7FFFFFFF, 20) - ((127 - 7) << 3)
    # The last place of 2^14 is 2^-9, the subnormals' spacing, so this addition rounds to it.
    subnormal = ir.reinterpret(magnitude + 2.0**14, "uint32") & 0xF
    code = ir.where(magnitude < 2.0**-6, subnormal, normal)
    code = ir.where(magnitude > 448.0, FLOAT8_LARGEST, code)
    code = ir.where(value != value, FLOAT8_NAN, code)
    return (code | (bits >> 24) & FLOAT8_SIGN).astype("uint8")


FORMATS = {
    "user_bfloat16": (16, decode_bfloat16, encode_bfloat16),
    "user_float8": (8, decode_float8, encode_float8),
}


@cache
def register(name: str) -> None:
    bits, decode, encode = FORMATS[name]
    datatype.register(name, bits=bits, order="sign_magnitude")
    datatype.lowering(f"llvm.Cast.float32.{name}")(decode)
    datatype.lowering(f"llvm.Cast.{name}.float32")(encode)
