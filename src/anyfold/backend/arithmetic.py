"""The IR's operations in LLVM's, with each of LLVM's undefined cases given its defined value."""

from __future__ import annotations

from llvmlite import ir as ll

from anyfold import dtypes, ir
from anyfold.backend.builder import (
    I1,
    I32,
    I64,
    Builder,
    Value,
    constant,
    lanes_of,
    llvm_type,
    vector_of,
)
from anyfold.dtypes import DataType, Kind

_FLOAT_INSTRUCTIONS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_INTEGER_INSTRUCTIONS = {"+": "add", "-": "sub", "*": "mul", "&": "and_", "|": "or_", "^": "xor"}
_FLOAT_INTRINSICS = {"abs": "fabs", "multiply_add": "fmuladd", "min": "minimum", "max": "maximum"}
_CURRENT_ROUNDING = 4  # tells an AVX-512 instruction to round as all others do
# Two float64s whose last places are worth 1 and 2^32.
_BITS_OF_2_TO_52, _BITS_OF_2_TO_84 = (1023 + 52) << 52, (1023 + 84) << 52


def binary(code: Builder, node: ir.Binary, a: Value, b: Value) -> Value:
    dtype, symbol = node.a.dtype, node.symbol
    signed = dtype.kind is Kind.INT
    if isinstance(node, ir.Comparison):
        if dtype.is_float:
            return (code.fcmp_unordered if symbol == "!=" else code.fcmp_ordered)(symbol, a, b)
        return (code.icmp_signed if signed else code.icmp_unsigned)(symbol, a, b)
    if isinstance(node, ir.Min | ir.Max):
        name = _FLOAT_INTRINSICS[symbol] if dtype.is_float else ("s" if signed else "u") + symbol
        return code.elementwise(name, a, b)
    if dtype.is_float:
        return getattr(code, _FLOAT_INSTRUCTIONS[symbol])(a, b)
    known = node.b.value if isinstance(node.b, ir.Broadcast) else node.b
    number = known.value if isinstance(known, ir.IntImm) else None
    if isinstance(node, ir.Shift):
        return _shift(code, node, a, b, number)
    if isinstance(node, ir.Div | ir.Mod):
        return _divide(code, a, b, number, signed=signed, remainder=isinstance(node, ir.Mod))
    return getattr(code, _INTEGER_INSTRUCTIONS[symbol])(a, b)


def _shift(code: Builder, node: ir.Shift, a: Value, b: Value, number: int | None) -> Value:
    bits, left = node.dtype.bits, isinstance(node, ir.ShiftLeft)
    keeps_sign = node.dtype.kind is Kind.INT and not left
    shift = code.shl if left else code.ashr if keeps_sign else code.lshr
    if number is not None and 0 <= number < bits:
        return shift(a, b)
    if keeps_sign:
        return shift(a, code.elementwise("umin", b, constant(b.type, bits - 1)))
    in_range = code.icmp_unsigned("<", b, constant(b.type, bits))
    return code.select(in_range, shift(a, b), constant(a.type, 0))


def _divide(
    code: Builder, a: Value, b: Value, number: int | None, *, signed: bool, remainder: bool
) -> Value:
    zero, one = constant(a.type, 0), constant(a.type, 1)
    if number is not None and number > 0 and number.bit_count() == 1:
        if remainder:
            return code.and_(a, constant(a.type, number - 1))
        return (code.ashr if signed else code.lshr)(a, constant(a.type, number.bit_length() - 1))
    if not signed:
        by_zero = code.icmp_unsigned("==", b, zero)
        result = (code.urem if remainder else code.udiv)(a, code.select(by_zero, one, b))
        return code.select(by_zero, zero, result)
    # Dividing by 0 traps, and so may dividing by -1. For both, the quotient is a * b.
    special = code.icmp_unsigned("<=", code.add(b, one), one)
    divisor = code.select(special, one, b)
    rest = code.srem(a, divisor)
    opposed = code.icmp_signed("<", code.xor(rest, divisor), zero)
    rounded_up = code.and_(code.icmp_signed("!=", rest, zero), opposed)
    if remainder:
        return code.add(rest, code.select(rounded_up, divisor, zero))
    floored = code.add(code.sdiv(a, divisor), code.sext(rounded_up, a.type))
    return code.select(special, code.mul(a, b), floored)


def intrinsic(code: Builder, node: ir.Intrinsic, args: list[Value]) -> Value:
    dtype, x = node.args[0].dtype, args[0]
    match node.name:
        case "isnan":
            no = constant(vector_of(I1, node.lanes), 0)
            return code.fcmp_unordered("uno", x, x) if dtype.is_float else no
        case "neg":
            return code.fneg(x) if dtype.is_float else code.sub(constant(x.type, 0), x)
        case "abs" if not dtype.is_float:
            return code.elementwise("abs", x, I1(0)) if dtype.kind is Kind.INT else x
        case "trunc_to_int32":
            return code.freeze(code.fptosi(x, vector_of(I32, node.lanes)))
        case "clz":
            return code.elementwise("ctlz", x, I1(0))
        case "byteswap":
            return code.elementwise("bswap", x) if dtype.bits > 8 else x
        case "ldexp":
            return ldexp(code, x, args[1], dtype)
        case "fmod":
            return code.frem(*args)
    return code.elementwise(_FLOAT_INTRINSICS.get(node.name, node.name), *args)


def ldexp(code: Builder, value: Value, exponent: Value, dtype: DataType) -> Value:
    """By AVX-512's instruction. LLVM's own `ldexp` takes an integer, and may call the C library."""
    lanes, width = lanes_of(value), 64 // dtype.itemsize
    name = f"x86.avx512.mask.scalef.{'ps' if dtype is dtypes.float32 else 'pd'}.512"
    parts = []
    for start in range(0, lanes, width):
        a, b = (code.resize(code.as_vector(x), width, start) for x in (value, exponent))
        every_lane = ll.IntType(width)(-1)
        parts.append(code.intrinsic(name, a.type, [a, b, a, every_lane, I32(_CURRENT_ROUNDING)]))
    return code.resize(code.concatenate(parts), lanes)


def cast(code: Builder, value: Value, source: DataType, to: DataType) -> Value:
    lanes = lanes_of(value)
    result, half = llvm_type(to, lanes), vector_of(ll.HalfType(), lanes)
    if source is dtypes.float16 and lanes == 1:
        # x86 would merge a lone half into a stale register, and so wait for unrelated work.
        # Passing through a general register stops that.
        value = code.trunc(code.conceal(code.zext(value, I64)), value.type)
    if source is dtypes.float16:
        return code.fpext(code.bitcast(value, half), result)
    if to is dtypes.float16:
        return code.bitcast(code.fptrunc(value, half), result)
    if to.is_bool:
        compare = code.fcmp_unordered if source.is_float else code.icmp_unsigned
        return compare("!=", value, constant(value.type, 0))
    if source.is_float:
        if to.is_float:
            return (code.fpext if to.bits > source.bits else code.fptrunc)(value, result)
        return _truncate(code, value, to)
    signed = source.kind is Kind.INT
    if to.is_float:
        return (code.sitofp if signed else code.uitofp)(value, result)
    if to.bits < source.bits:
        return code.trunc(value, result)
    return (code.sext if signed else code.zext)(value, result)


def int64_to_float64(code: Builder, value: Value) -> Value:
    """For vectors on x86 before AVX-512, which LLVM would convert lane by lane.

    Each half of the word becomes the mantissa of a float, and one addition rounds their sum.
    """
    words, floats = value.type, llvm_type(dtypes.float64, lanes_of(value))
    low = code.or_(code.and_(value, constant(words, 2**32 - 1)), constant(words, _BITS_OF_2_TO_52))
    # Flipping the sign adds 2^63, so that the high half can be read as unsigned.
    high = code.xor(
        code.lshr(value, constant(words, 32)), constant(words, _BITS_OF_2_TO_84 | 2**31)
    )
    upper = code.fsub(code.bitcast(high, floats), constant(floats, 2.0**84 + 2.0**63 + 2.0**52))
    return code.fadd(upper, code.bitcast(low, floats))


def _truncate(code: Builder, value: Value, to: DataType) -> Value:
    """As LLVM's saturating conversions, which it does not vectorise."""
    result = llvm_type(to, lanes_of(value))
    least, beyond = constant(value.type, to.min), constant(value.type, to.max + 1)
    raised = code.select(code.fcmp_ordered(">", value, least), value, least)
    converted = (code.fptosi if to.kind is Kind.INT else code.fptoui)(raised, result)
    clamped = code.select(
        code.fcmp_ordered("<", raised, beyond), converted, constant(result, to.max)
    )
    return code.select(code.fcmp_unordered("uno", value, value), constant(result, 0), clamped)
