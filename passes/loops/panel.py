"""The rows that one task takes, and loops that cover them with vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from anyfold import ir
from anyfold.ir.counts import ceil_power_of_two
from anyfold.ir.writer import Index, plus, times
from anyfold.passes.contents import outside_folds
from anyfold.passes.loops import widths
from anyfold.passes.loops.frame import Frame
from anyfold.passes.loops.rows import Row, Rows


class Panel(Rows):
    """`count` neighbouring rows, from the one with these `counters` on.

    Work that is done once a row gets a lane for each row, `lanes` at a time.
    """

    def __init__(self, frame: Frame, counters: Sequence[Index], count: Index, widest: int) -> None:
        super().__init__(frame)
        self.counters, self.count, self.widest = counters, count, widest
        modest = widths.modest_lanes(frame.target)
        self.capacity = max(widest, modest)
        self.lanes = min(modest, ceil_power_of_two(count)) if isinstance(count, int) else modest

    def row(self, slot: Index) -> Row:
        return Row(self.frame, [*self.counters[:-1], plus(self.counters[-1], slot)], slot)

    def each(self, values: Sequence[ir.Expr]) -> Iterator[Row]:
        if self.may_stray(values):
            for first, lane in self.whole_vectors(0, self.count, self.lanes):
                yield self.row(plus(first, lane))
        else:
            yield from self.each_real(self.lanes)

    def may_stray(self, values: Sequence[ir.Expr]) -> bool:
        """Whether `values` have no effects and need nothing but cells, which are padded."""
        nodes, operands = outside_folds(ir.Tuple(values)), self.frame.operands
        return not any(isinstance(n, ir.Check | ir.ExternCall) or n in operands for n in nodes)

    def each_real(self, lanes: int) -> Iterator[Row]:
        """Like `each`, but never strays into padding, so the code may touch the arrays."""
        for first, lane in self.vectors(self.count, *widths.map_across(lanes, self.frame.target)):
            yield self.row(plus(first, lane))

    def vectors(
        self, count: Index, stride: int, tail: int, rows: int = 1
    ) -> Iterator[tuple[Index, Index]]:
        """Cover `range(count)` with whole vectors, then masked ones. Gives each start and lane.

        They cover `stride` and `tail` numbers, with `rows` lanes for each.
        """
        whole = self.code.index("whole", count // stride * stride)
        yield from self.whole_vectors(0, whole, stride, rows)
        yield from self.masked_vectors(whole, count, tail, rows)

    def whole_vectors(
        self, start: Index, stop: Index, stride: int, rows: int = 1
    ) -> Iterator[tuple[Index, Index]]:
        for first in self.starts(start, stop, stride):
            with self.code.lanes(stride * rows) as lane:
                yield first, lane

    def masked_vectors(
        self, start: Index, stop: Index, stride: int, rows: int = 1
    ) -> Iterator[tuple[Index, Index]]:
        code = self.code
        for first in self.starts(start, stop, stride):
            active = code.let(
                "active", ir.as_expr(times(ir.minimum(ir.as_expr(stop - first), stride), rows))
            )
            with code.lanes(stride * rows, active) as lane:
                yield first, lane

    def starts(self, start: Index, stop: Index, stride: int) -> Iterator[Index]:
        """Where each vector begins. With no loop around a lone one, its cells can be registers."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= stride:
            yield from range(start, stop, stride)
        else:
            with self.code.loop("vector", start, stop, stride) as first:
                yield first
