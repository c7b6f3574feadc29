"""Table lookups. Small tables are read by permuting registers, which beats a load for each lane."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir as ll

from anyfold import ir
from anyfold.backend.builder import (
    I8,
    I32,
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
from anyfold.datatype import costs
from anyfold.datatype.costs import SHUFFLE_REACH, Entries, Reading

_BYTE_SHUFFLES = {16: "x86.ssse3.pshuf.b.128", 32: "x86.avx2.pshuf.b", 64: "x86.avx512.pshuf.b.512"}
_AVX512_PERMUTES = {  # by the size of an entry: from one register, and from two
    1: ("permvar.qi", "vpermi2var.qi"),
    2: ("permvar.hi", "vpermi2var.hi"),
    4: ("permvar.si", "vpermi2var.d"),
    8: ("permvar.di", "vpermi2var.q"),
}
_NEON_REGISTERS = 4  # that one instruction reads a table from
_FEWEST_LANES = 8  # that are worth a permute


def lookup(code: Builder, node: ir.Lookup, index: Value, target: ir.Target) -> Value:
    dtype, lanes, greatest = node.dtype, node.lanes, int(node.index.dtype.max)
    entries = node.table.entries[: greatest + 1].view(dtype.unsigned.numpy)
    if len(entries) <= greatest:
        index = code.elementwise("umin", index, constant(index.type, len(entries) - 1))
    choices = costs.readings(entries, target)
    reading = min(choices, key=choices.__getitem__) if lanes >= _FEWEST_LANES else Reading.LOADS
    if reading is Reading.LOADS:
        raw = _load_each(code, node.table, index)
    else:
        raw = _Permutes(code, target).read(costs.one_period(entries), index, reading)
    return (code.trunc if dtype.is_bool else code.bitcast)(raw, llvm_type(dtype, lanes))


def _load_each(code: Builder, table: ir.LookupTable, index: Value) -> Value:
    size = table.dtype.itemsize
    base, unit = _table_address(code, table), ll.IntType(8 * size)
    addresses = [code.gep(base, [code.zext(k, I64)], source_etype=unit) for k in code.split(index)]
    return code.join([code.load(address, typ=unit, align=size) for address in addresses])


def _table_address(code: Builder, table: ir.LookupTable) -> Value:
    known = code.module.__dict__.setdefault("tables", {})
    if table not in known:
        data = ll.Constant(ll.ArrayType(I8, len(table.data)), bytearray(table.data))
        known[table] = variable = ll.GlobalVariable(code.module, data.type, f"table{len(known)}")
        variable.initializer, variable.global_constant, variable.linkage = data, True, "private"
        variable.type, variable.align = POINTER, 64
    return known[table]


def _vector(entries: Entries) -> Value:
    return constants(ll.IntType(8 * entries.itemsize), tuple(entries.tolist()))


def _rows(plane: Entries) -> Entries:
    return np.resize(plane, max(len(plane), SHUFFLE_REACH)).reshape(-1, SHUFFLE_REACH)


class _Permutes:
    """Ways to find `table[index % len(table)]`, where that length is a power of two."""

    def __init__(self, code: Builder, target: ir.Target) -> None:
        self.code, self.target = code, target

    def read(self, table: Entries, index: Value, reading: Reading) -> Value:
        """The entries at a vector of any length and width, a register at a time."""
        code, lanes = self.code, lanes_of(index)
        whole = reading is Reading.ENTRIES
        read, size = (self._entries, table.itemsize) if whole else (self._planes, 1)
        wanted, width = vector_of(ll.IntType(8 * size), lanes), self.target.vector_bytes // size
        if "avx512vbmi" in self.target.features and index.type.element == I8 and lanes > width:
            # High bits are ignored, so one permute widens any part of a register of bytes.
            index = code.bitcast(code.lanes(index, np.arange(lanes).repeat(size).tolist()), wanted)
        else:
            convert = code.zext if index.type.element.width < 8 * size else code.trunc
            index = convert(index, wanted)
        parts = [read(table, code.resize(index, width, start)) for start in range(0, lanes, width)]
        return code.resize(code.concatenate(parts), lanes)

    def _entries(self, table: Entries, index: Value) -> Value:
        """By permutes that cross the whole register, and ignore the index's high bits."""
        if len(table) > costs.entry_reach(table.itemsize, self.target):
            return self._either_half(self._entries, table, index)
        if (table.itemsize, self.target.vector_bytes) == (8, 32):
            return self._by_halves(table, index)
        lanes, (one, two) = lanes_of(index), _AVX512_PERMUTES[table.itemsize]
        first = _vector(np.resize(table, lanes))
        if len(table) > lanes:
            name, args = f"avx512.{two}.512", [first, index, _vector(table[lanes:])]
        elif self.target.vector_bytes == 64:
            name, args = f"avx512.{one}.512", [first, index]
        else:
            name, args = "avx2.permd", [first, index]
        return self.code.intrinsic(f"x86.{name}", index.type, args)

    def _by_halves(self, table: Entries, index: Value) -> Value:
        """AVX2 permutes only words of 32 bits. Both words of a lane are given its index."""
        code, words = self.code, 2 * lanes_of(index)
        twice = code.lanes(
            code.bitcast(index, vector_of(I32, words)), [k & ~1 for k in range(words)]
        )
        low, high = (self._entries(half, twice) for half in table.view(np.uint32).reshape(-1, 2).T)
        joined = code.lanes(low, [k + k % 2 * words for k in range(words)], high)
        return code.bitcast(joined, index.type)

    def _planes(self, table: Entries, index: Value) -> Value:
        """Byte by byte. Bytes that all entries share, such as a bfloat16's zeros, cost nothing."""
        width, size = lanes_of(index), table.itemsize
        # Unpacking stays within groups, and so deals the elements out among its results. Dealing
        # the indices the opposite way first puts them in order.
        order = np.arange(width).reshape(size, width // SHUFFLE_REACH, -1).swapaxes(0, 1)
        index = self.code.lanes(index, order.ravel().tolist())
        planes = [self._plane(plane, index) for plane in costs.byte_planes(table)]
        return self.code.concatenate(self._interleave(planes))

    def _plane(self, plane: Entries, index: Value) -> Value:
        code, plane = self.code, costs.one_period(plane)
        if len(plane) == 1:
            return constant(index.type, int(plane[0]))
        if flips := costs.top_bit_flips(plane, self.target):
            choices = constant(index.type, flips), constant(index.type, 0)
            flipped = code.select(self._is_in_second_half(plane, index), *choices)
            return code.xor(self._plane(plane[: len(plane) // 2], index), flipped)
        if costs.entry_reach(1, self.target):
            return self._entries(plane, index)
        return (self._neon_tables if self.target.is_arm else self._byte_shuffles)(plane, index)

    def _byte_shuffles(self, plane: Entries, index: Value) -> Value:
        """A negative index gives 0. So row k, read at index - 16k, adds what is new in it."""
        if len(plane) == costs.BYTE_VALUES:
            return self._either_half(self._byte_shuffles, plane, index)
        code, width = self.code, lanes_of(index)
        rows = _rows(plane)
        changes = [
            code.intrinsic(
                _BYTE_SHUFFLES[width],
                index.type,
                [_vector(np.resize(change, width)), self._place(plane, index, SHUFFLE_REACH * k)],
            )
            for k, change in enumerate([rows[0], *(rows[1:] ^ rows[:-1])])
            if change.any() or k == 0
        ]
        return functools.reduce(code.xor, changes)

    def _neon_tables(self, plane: Entries, index: Value) -> Value:
        """An index out of range gives 0."""
        rows = _rows(plane)
        count = min(len(rows), _NEON_REGISTERS)
        parts = [
            self.code.intrinsic(
                f"aarch64.neon.tbl{count}",
                index.type,
                [*map(_vector, rows[k : k + count]), self._place(plane, index, SHUFFLE_REACH * k)],
                [index.type],
            )
            for k in range(0, len(rows), count)
        ]
        return functools.reduce(self.code.or_, parts)

    def _place(self, table: Entries, index: Value, start: int) -> Value:
        """The place of each index in `table[start:]`."""
        within = self.code.and_(index, constant(index.type, len(table) - 1))
        return self.code.sub(within, constant(index.type, start))

    def _either_half(
        self, read: Callable[[Entries, Value], Value], table: Entries, index: Value
    ) -> Value:
        first, second = (read(half, index) for half in table.reshape(2, -1))
        return self.code.select(self._is_in_second_half(table, index), second, first)

    def _is_in_second_half(self, table: Entries, index: Value) -> Value:
        bit = self.code.and_(index, constant(index.type, len(table) // 2))
        return self.code.icmp_unsigned("!=", bit, constant(index.type, 0))

    def _interleave(self, planes: Sequence[Value]) -> list[Value]:
        """Registers of entries, from as many registers that each hold one byte of every entry."""
        if len(planes) == 1:
            return list(planes)
        code, half = self.code, len(planes) // 2
        count = lanes_of(planes[0]) // half
        wide = vector_of(ll.IntType(16 * half), count // 2)
        # Each of two unpacks takes one half of every group, from both operands in turn.
        sources = np.arange(2 * count).reshape(2, -1, 2, SHUFFLE_REACH // half // 2)
        unpacks = sources.transpose(2, 1, 3, 0).reshape(2, -1).tolist()
        lows, highs = self._interleave(planes[:half]), self._interleave(planes[half:])
        return [
            code.bitcast(code.lanes(low, unpack, high), wide)
            for low, high in zip(lows, highs, strict=True)
            for unpack in unpacks
        ]
