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

    def awkward_start(self, offset: ir.Expr, value: ir.Expr) -> int | None:
        """The element at `offset`, if that is known and `value` does not line up with pieces."""
        if not isinstance(offset, ir.IntImm) or value.lanes == 1 or value.dtype is not self.dtype:
            return None
        first, count = offset.value // self.dtype.itemsize, value.lanes
        lines_up = first % self.lanes == count % self.lanes == 0 and count.bit_count() == 1
        return None if lines_up else first

    def load(self, first: int, count: int) -> Value:
        pieces = list(map(self._piece, self._starts(first, count)))
        return self.code.resize(self.code.concatenate(pieces), count, first % self.lanes)

    def store(self, first: int, value: Value) -> None:
        code, count = self.code, lanes_of(value)
        for start in self._starts(first, count):
            places = range(start - first, start - first + self.lanes)
            is_new = [0 <= place < count for place in places]
            picked = [place if new else count for place, new in zip(places, is_new, strict=True)]
            piece = code.lanes(value, picked, poison(value.type))
            if not all(is_new[: self.count - start]):  # padding need not be kept
                blend = [lane if new else lane + self.lanes for lane, new in enumerate(is_new)]
                piece = code.lanes(piece, blend, self._piece(start))
            memory.store(code, self._at(start), self.dtype, piece, None, self.target)

    def _starts(self, first: int, count: int) -> range:
        return range(first // self.lanes * self.lanes, first + count, self.lanes)

    def _at(self, start: int) -> Value:
        return self.code.at(self.address, start * self.dtype.itemsize)

    def _piece(self, start: int) -> Value:
        return memory.load(self.code, self._at(start), self.dtype, self.lanes, None, self.target)
