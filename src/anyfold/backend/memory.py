"""Loads and stores of vectors, whole or partial, that never touch a byte they were not asked to."""

from __future__ import annotations

from llvmlite import ir as ll

from anyfold import ir
from anyfold.backend.builder import (
    I1,
    I8,
    I32,
    I64,
    POINTER,
    Builder,
    LLVMType,
    Value,
    constant,
    constants,
    element_of,
    lanes_of,
    llvm_type,
    once_a_block,
    vector_of,
)
from anyfold.dtypes import DataType
from anyfold.ir.counts import ceil_divide, ceil_power_of_two
from anyfold.ir.target import CACHE_LINE_BYTES

_READ_DATA_INTO_ALL_CACHES = I32(0), I32(3), I32(1)


def load(
    code: Builder, address: Value, dtype: DataType, count: int, active: Value, target: ir.Target
) -> Value:
    held = vector_of(I8, count) if dtype.is_bool else llvm_type(dtype, count)
    if active is None and count.bit_count() > 2:
        value = _overlapping_loads(code, address, held, dtype.itemsize)
    elif active is None:
        value = code.load(address, typ=held, align=1)
    elif _can_mask(dtype, target):
        value = _masked_load(code, address, held, first_lanes(code, count, active, target))
    else:
        size = code.mul(active, I64(dtype.itemsize))
        raw = _load_bytes(code, address, count * dtype.itemsize, size, dtype.itemsize)
        value = code.bitcast(raw, held)
    return code.icmp_unsigned("!=", value, constant(held, 0)) if dtype.is_bool else value


def store(
    code: Builder, address: Value, dtype: DataType, value: Value, active: Value, target: ir.Target
) -> None:
    count = lanes_of(value)
    if dtype.is_bool:
        value = code.zext(value, vector_of(I8, count))
    if active is None:
        code.store(value, address, align=1)
    elif _has_byte_masks(target):
        args = [value, address, I32(1), first_lanes(code, count, active, target)]
        code.intrinsic("masked.store", ll.VoidType(), args, [value.type, POINTER])
    else:
        spill = code.stack(element_of(value.type), count, target.vector_bytes)
        code.store(value, spill, align=1)
        args = [address, spill, code.mul(active, I64(dtype.itemsize)), I1(0)]
        code.intrinsic("memcpy", ll.VoidType(), args, [POINTER, POINTER, I64])


def prefetch(code: Builder, address: Value, size: int) -> None:
    for offset in range(0, size, CACHE_LINE_BYTES):
        args = [code.at(address, offset), *_READ_DATA_INTO_ALL_CACHES]
        code.intrinsic("prefetch", ll.VoidType(), args, [POINTER])


def _overlapping_loads(code: Builder, address: Value, vector: LLVMType, itemsize: int) -> Value:
    """A vector of an odd length, from its two ends. LLVM would load a piece for each set bit."""
    count, half = vector.count, ceil_power_of_two(vector.count) // 2
    ends = (address, code.at(address, (count - half) * itemsize))
    first, last = (code.load(end, typ=vector_of(vector.element, half), align=1) for end in ends)
    return code.lanes(first, [*range(half), *range(3 * half - count, 2 * half)], last)


def _has_byte_masks(target: ir.Target) -> bool:
    return "avx512bw" in target.features


def _can_mask(dtype: DataType, target: ir.Target) -> bool:
    return dtype.itemsize >= 4 or _has_byte_masks(target)


@once_a_block
def first_lanes(code: Builder, count: int, active: Value, target: ir.Target) -> Value:
    """A mask that holds in the first `active` lanes, which are from 1 to all."""
    if not _has_byte_masks(target) or count not in (8, 16, 32, 64):
        return _lanes_below(code, count, active)
    ones = code.lshr(I64(-1), code.sub(I64(64), active))
    return code.bitcast(code.trunc(ones, ll.IntType(count)), vector_of(I1, count))


def _lanes_below(code: Builder, count: int, active: Value) -> Value:
    limit = code.splat(code.trunc(active, I32), count)
    return code.icmp_signed("<", constants(I32, tuple(range(count))), limit)


def _masked_load(code: Builder, address: Value, vector: LLVMType, mask: Value) -> Value:
    args = [address, I32(1), mask, constant(vector, 0)]
    return code.intrinsic("masked.load", vector, args, [vector, POINTER])


def _load_bytes(code: Builder, address: Value, capacity: int, size: Value, itemsize: int) -> Value:
    """The first `size` bytes: whole words by a masked load, and the last few one by one."""
    words = max(ceil_power_of_two(ceil_divide(capacity, 4)), 2)
    whole = code.lshr(size, I64(2))
    mask = _lanes_below(code, words, whole)
    loaded = _masked_load(code, address, vector_of(I32, words), mask)
    last, unit, rest = code.sub(size, I64(itemsize)), ll.IntType(8 * itemsize), I32(0)
    for place in range(0, 4 - itemsize, itemsize):
        # A place past the end repeats the last element, into a lane that is not active.
        offset = code.elementwise("smin", code.add(code.shl(whole, I64(2)), I64(place)), last)
        element = code.zext(code.load(code.at(address, offset), typ=unit, align=1), I32)
        rest = code.or_(rest, code.shl(element, I32(8 * place)))
    joined = code.select(mask, loaded, code.splat(rest, words))
    return code.resize(code.bitcast(joined, vector_of(I8, 4 * words)), capacity)
