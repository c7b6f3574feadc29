"""How the threads that share a row merge their states: by shuffles, then through shared memory."""

from __future__ import annotations

from collections.abc import Sequence

from anyfold import dtypes, ir
from anyfold.dtypes import DataType
from anyfold.ir.gpu import BLOCK, WARP_BITS
from anyfold.ir.writer import Writer, pointer
from anyfold.passes.gpu.schedule import SLOT_BYTES

_SHARED_FIELDS = 8  # a larger state crosses in parts, so that many blocks fit a processor


class Registers:
    """Scalars that change as a loop runs."""

    def __init__(self, code: Writer, values: Sequence[ir.Expr]) -> None:
        self.code = code
        self.cells: list[tuple[DataType, ir.Var]] = [
            (value.dtype, code.allocate("state", value.dtype)) for value in values
        ]
        self.set(values)

    def get(self) -> list[ir.Expr]:
        return [self.code.load(dtype, cell, 0) for dtype, cell in self.cells]

    def set(self, values: Sequence[ir.Expr]) -> None:
        for (_, cell), value in zip(self.cells, values, strict=True):
            self.code.store(cell, 0, value)


class Team:
    """The threads of a block whose numbers differ only in `bits` bits, from `lowest` up."""

    def __init__(self, code: Writer, thread: ir.Expr, lowest: ir.Expr, bits: ir.Expr) -> None:
        self.code, self.thread, self.lowest, self.bits = code, thread, lowest, bits
        self.size = code.let("team_size", 1 << bits)
        self.member = code.let("member", (thread >> lowest) & (self.size - 1))
        above, below = thread >> (lowest + bits), thread & ((1 << lowest) - 1)
        self.number = code.let("team", (above << lowest) | below)  # among those of its block
        self.shared = pointer("shared", dtypes.uint8)
        self.shared_bytes = 0

    def share(self, count: ir.Expr) -> ir.Expr:
        """How many of `range(count)` are this thread's, if the members take turns."""
        return (count - self.member + self.size - 1) >> self.bits

    def merge(self, fold: ir.Fold, states: Sequence[Registers]) -> None:
        """Leave in each of `states` that of the whole team, with the same bits in every member.

        A butterfly: for each of the team's bits, partners that differ in it combine their states.
        """
        code = self.code
        with code.loop("bit", self.lowest, self.lowest + self.bits) as bit:
            distance = code.let("distance", 1 << bit)
            is_first = code.let("is_first", (self.thread & distance) == 0)
            for state in states:
                own = state.get()
                received = Registers(code, own)
                with code.when(bit < WARP_BITS):
                    received.set([code.let("other", ir.Exchange(x, distance)) for x in own])
                with code.when(bit >= WARP_BITS):
                    received.set(self.exchange_between_warps(own, distance))
                pairs = list(zip(own, received.get(), strict=True))
                first = [ir.Select(is_first, a, b) for a, b in pairs]
                second = [ir.Select(is_first, b, a) for a, b in pairs]
                state.set(list(ir.apply(fold.combine, [*first, *second])))

    def exchange_between_warps(self, values: Sequence[ir.Expr], bits: ir.Expr) -> list[ir.Expr]:
        code, received = self.code, []

        def slot(field: int, thread: ir.Expr) -> ir.Expr:
            return (field * BLOCK + thread) * SLOT_BYTES

        for done in range(0, len(values), _SHARED_FIELDS):
            part = values[done : done + _SHARED_FIELDS]
            self.shared_bytes = max(self.shared_bytes, len(part) * BLOCK * SLOT_BYTES)
            for field, value in enumerate(part):
                code.store(self.shared, slot(field, self.thread), value)
            code.add(ir.Barrier())
            for field, value in enumerate(part):
                received.append(
                    code.load(value.dtype, self.shared, slot(field, self.thread ^ bits))
                )
            code.add(ir.Barrier())
        return received

    def allocations(self) -> list[ir.Stmt]:
        """The shared memory that the merges so far need."""
        size = self.shared_bytes
        return [ir.AllocateShared(self.shared, dtypes.uint8, size)] if size else []
