"""Quicker ways to widen what was loaded, which LLVM does not find by itself."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir as ll

from anyfold import dtypes, ir
from anyfold.backend.builder import (
    I8,
    I64,
    Builder,
    Value,
    constant,
    constants,
    llvm_type,
    once_a_block,
    vector_of,
)

_ZERO_BYTE = 0x80  # as the index of a byte shuffle


def into_high_halves(
    code: Builder, node: ir.Binary, emit: Callable[[ir.Expr], Value], target: ir.Target
) -> Value | None:
    """The value of `node`, if it moves integers into the high halves of lanes twice as wide.

    Decoding bfloat16 does that. One shuffle then serves for an extension and a shift.
    """
    match node:
        case ir.ShiftLeft(ir.Cast(wide, narrow), ir.Broadcast(ir.IntImm(_, places))):
            is_exact = narrow.dtype.is_integer and 2 * narrow.dtype.bits == 2 * places == wide.bits
        case _:
            return None
    width = target.vector_bytes
    if not is_exact or width < 32 or node.lanes * wide.itemsize % width:
        return None
    value, lanes = emit(narrow), node.lanes
    if not isinstance(value, ll.LoadInstr):  # LLVM may cancel the shift against what came before
        return None
    if width == 64:
        halves = code.lanes(value, [half for lane in range(lanes) for half in (lanes, lane)])
    else:
        count = width // wide.itemsize
        parts = [code.resize(value, count, start) for start in range(0, lanes, count)]
        halves = code.concatenate([_spread(code, part, narrow.dtype.itemsize) for part in parts])
    return code.bitcast(halves, llvm_type(wide, lanes))


def _spread(code: Builder, part: Value, size: int) -> Value:
    """AVX2 shuffles within 16 bytes, but a load copies them to both halves of a register free."""
    twice = code.bitcast(code.concatenate([part, part]), vector_of(I8, 32))
    order = [k for at in range(0, 16, size) for k in (*[_ZERO_BYTE] * size, *range(at, at + size))]
    return code.intrinsic("x86.avx2.pshuf.b", twice.type, [twice, constants(I8, tuple(order))])


def add_in_multiplier(
    code: Builder, node: ir.Binary, emit: Callable[[ir.Expr], Value], target: ir.Target
) -> Value | None:
    """The value of `node`, if it adds loaded float32s, or their products, to float64s.

    Zen 5, for one, converts in the units that add, while those that multiply have little to do.
    `term * 1 + total` gives the same bits there, provided that LLVM cannot see the 1.
    """
    match node:
        case ir.Add(total, ir.Cast(dtypes.float64, ir.Mul(a, b)) as term):
            factors = [a, b]
        case ir.Add(total, ir.Cast(dtypes.float64, a) as term):
            factors = [a]
        case _:
            return None
    gains = target.is_x86 and target.has_fma and node.lanes > 1
    if not gains or a.dtype is not dtypes.float32:
        return None
    if not all(isinstance(emit(factor), ll.LoadInstr) for factor in factors):
        return None
    with code.goto_entry_block():
        one = _hidden_one(code, node.lanes)
    return code.elementwise("fma", emit(term), one, emit(total))


@once_a_block
def _hidden_one(code: Builder, lanes: int) -> Value:
    bits = code.conceal(code.bitcast(constant(ll.DoubleType(), 1), I64))
    return code.splat(code.bitcast(bits, ll.DoubleType()), lanes)
