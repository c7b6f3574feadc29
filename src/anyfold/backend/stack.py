"""Arrays on the stack, which are read and written a whole register at a time.

LLVM keeps one in registers only if its accesses line up, and carries a vector round a loop lane
by lane unless its length is a power of two. If it stays in memory, a load that spans several
recent stores waits for them all to finish.
"""

from __future__ import annotations

from anyfold import dtypes, ir
from anyfold.backend import memory
from anyfold.backend.builder import Builder, Value, lanes_of, llvm_type, poison
from anyfold.ir.counts import ceil_power_of_two, round_up


class Room:
    """The memory of one Allocate, padded to whole pieces of `lanes` elements."""

    def __init__(self, code: Builder, node: ir.Allocate, target: ir.Target) -> None:
        self.code, self.dtype, self.count, self.target = code, node.of, node.count, target
        self.lanes = min(target.vector_bytes // node.of.itemsize, ceil_power_of_two(node.count))
        element = llvm_type(dtypes.uint8 if node.of.is_bool else node.of)
        self.address = code.stack(element, round_up(node.count, self.lanes), target.vector_bytes)

    def is_awkward(self, offset: ir.Expr, value: ir.Expr) -> bool:
        """Whether the vector `value`, at a known `offset`, is better moved piece by piece."""
        if not isinstance(offset, ir.IntImm) or value.lanes == 1 or value.dtype is not self.dtype:
            return False
        is_aligned = offset.value // self.dtype.itemsize % self.lanes == 0
        return not is_aligned or value.lanes < self.lanes or value.lanes.bit_count() > 1

    def load(self, offset: int, count: int) -> Value:
        first = offset // self.dtype.itemsize
        pieces = list(map(self._piece, self._starts(first, count)))
        return self.code.resize(self.code.concatenate(pieces), count, first % self.lanes)

    def store(self, offset: int, value: Value) -> None:
        code, first, count = self.code, offset // self.dtype.itemsize, lanes_of(value)
        for start in self._starts(first, count):
            places = range(start - first, start - first + self.lanes)
            new = code.lanes(
                value, [k if k in range(count) else count for k in places], poison(value.type)
            )
            if places[0] < 0 or (places[-1] >= count and first + count < self.count):
                kept = [n + self.lanes * (k not in range(count)) for n, k in enumerate(places)]
                new = code.lanes(new, kept, self._piece(start))
            memory.store(code, self._at(start), self.dtype, new, None, self.target)

    def _starts(self, first: int, count: int) -> range:
        return range(first // self.lanes * self.lanes, first + count, self.lanes)

    def _at(self, start: int) -> Value:
        return self.code.at(self.address, start * self.dtype.itemsize)

    def _piece(self, start: int) -> Value:
        return memory.load(self.code, self._at(start), self.dtype, self.lanes, None, self.target)
