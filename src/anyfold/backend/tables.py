"""Table lookups. Small tables are read by permuting bytes in registers, which beats a gather."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from llvmlite import ir as ll

from anyfold import ir
from anyfold.backend.builder import (
    I8,
    I64,
    POINTER,
    Builder,
    Value,
    constant,
    constants,
    lanes_of,
    llvm_type,
    vector_of,
)

_BYTE_SHUFFLES = {16: "x86.ssse3.pshuf.b.128", 32: "x86.avx2.pshuf.b", 64: "x86.avx512.pshuf.b.512"}
_MOST_SHUFFLES = 24  # for one register of indices; past that, loads are faster


def lookup(code: Builder, node: ir.Lookup, index: Value, target: ir.Target) -> Value:
    entries, dtype, lanes = node.table.entries, node.dtype, node.lanes
    entries = entries[: int(node.index.dtype.max) + 1]
    if len(entries) <= node.index.dtype.max:
        index = code.elementwise("umin", index, constant(index.type, len(entries) - 1))
    planes = entries.view(np.uint8).reshape(len(entries), -1).T  # byte k of every entry
    varying = sum(plane.min() != plane.max() for plane in planes)
    reach = _reach(target)
    if (
        lanes >= 8
        and reach
        and len(entries) <= 256
        and varying * len(entries) <= _MOST_SHUFFLES * reach
    ):
        index = code.trunc(index, vector_of(I8, lanes))
        parts = [_permute(code, plane, index, target) for plane in planes]
        order = [plane * lanes + lane for lane in range(lanes) for plane in range(len(parts))]
        raw = code.lanes(code.concatenate(parts), order)
    else:
        base, unit = _table_address(code, node.table), ll.IntType(8 * dtype.itemsize)
        addresses = [
            code.gep(base, [code.zext(k, I64)], source_etype=unit) for k in code.split(index)
        ]
        raw = code.join([code.load(address, typ=unit, align=1) for address in addresses])
    return (code.trunc if dtype.is_bool else code.bitcast)(raw, llvm_type(dtype, lanes))


def _reach(target: ir.Target) -> int:
    """How many entries one instruction chooses among."""
    if "avx512vbmi" in target.features:
        return 128
    return 64 if target.is_arm else 16 if "ssse3" in target.features else 0


def _table_address(code: Builder, table: ir.LookupTable) -> Value:
    known = code.module.__dict__.setdefault("tables", {})
    if table not in known:
        data = ll.Constant(ll.ArrayType(I8, len(table.data)), bytearray(table.data))
        known[table] = variable = ll.GlobalVariable(code.module, data.type, f"table{len(known)}")
        variable.initializer, variable.global_constant, variable.linkage = data, True, "private"
        variable.type, variable.align = POINTER, 64
    return known[table]


def _permute(code: Builder, plane: np.ndarray[Any, Any], index: Value, target: ir.Target) -> Value:
    """`plane[index]`, for vectors of bytes."""
    if plane.min() == plane.max():
        return constant(index.type, int(plane[0]))
    lanes, reach = lanes_of(index), _reach(target)
    if reach == 128 and len(plane) <= 16:
        reach = 16
    width = 64 if reach == 128 else min(target.vector_bytes, max(1 << lanes.bit_length() - 1, 16))
    padded = np.resize(plane, -(-len(plane) // reach) * reach).reshape(-1, reach)
    permute = {16: _by_byte_shuffles, 64: _by_neon_tables, 128: _by_two_source_permutes}[reach]
    parts = [permute(code, padded, code.resize(index, width, at)) for at in range(0, lanes, width)]
    return code.resize(code.concatenate(parts), lanes)


def _bytes(values: np.ndarray[Any, Any]) -> Value:
    return constants(I8, tuple(values.tolist()))


def _by_byte_shuffles(code: Builder, rows: np.ndarray[Any, Any], index: Value) -> Value:
    """A negative index gives 0. So row k, read at index - 16k, adds its change from row k - 1."""
    width = lanes_of(index)
    if len(rows) > 8:
        low = code.and_(index, constant(index.type, 127))
        halves = [_by_byte_shuffles(code, half, low) for half in (rows[8:], rows[:8])]
        return code.select(code.icmp_signed("<", index, constant(index.type, 0)), *halves)
    changes = [
        code.intrinsic(
            _BYTE_SHUFFLES[width],
            index.type,
            [_bytes(np.tile(change, width // 16)), code.sub(index, constant(index.type, 16 * k))],
        )
        for k, change in enumerate([rows[0], *(rows[1:] ^ rows[:-1])])
        if change.any() or k == 0
    ]
    return functools.reduce(code.xor, changes)


def _by_neon_tables(code: Builder, rows: np.ndarray[Any, Any], index: Value) -> Value:
    """An index out of range gives 0."""
    parts = [
        code.intrinsic(
            "aarch64.neon.tbl4",
            index.type,
            [*map(_bytes, row.reshape(4, 16)), code.sub(index, constant(index.type, 64 * k))],
            [index.type],
        )
        for k, row in enumerate(rows)
    ]
    return functools.reduce(code.or_, parts)


def _by_two_source_permutes(code: Builder, rows: np.ndarray[Any, Any], index: Value) -> Value:
    """The index's top bit is ignored, so it is free to choose between two rows."""
    name = "x86.avx512.vpermi2var.qi.512"
    parts = [
        code.intrinsic(name, index.type, [_bytes(r[:64]), index, _bytes(r[64:])]) for r in rows
    ]
    if len(parts) == 1:
        return parts[0]
    return code.select(code.icmp_signed("<", index, constant(index.type, 0)), parts[1], parts[0])
