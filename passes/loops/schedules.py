"""The two ways to give a reduction's lanes something to do: along a row, or across rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import evolve

from anyfold import ir
from anyfold.ir.writer import Index, over, plus, times
from anyfold.passes.loops import widths
from anyfold.passes.loops.frame import Frame, Span
from anyfold.passes.loops.rows import Row, Rows, State

LONGEST_LANE_TILE = 256
"""Along a row, each lane has tiles of its own up to this length. Longer ones span the lanes."""

_STREAMS = 16  # how many places in memory a processor can read from at full speed
_CACHED_STREAMS = 64  # how many strips of a panel stay in cache until they are read again


class Panel(Rows):
    """`count` neighbouring rows, from the one with these `counters` on."""

    def __init__(
        self, frame: Frame, counters: Sequence[Index], count: Index, capacity: int
    ) -> None:
        super().__init__(frame)
        self.counters, self.count, self.capacity = counters, count, capacity

    def row(self, slot: Index) -> Row:
        return Row(self.frame, [*self.counters[:-1], plus(self.counters[-1], slot)], slot)

    def each_real(self, lanes: int) -> Iterator[Row]:
        """Like `each`, but never strays into padding, so the code may touch the arrays."""
        raise NotImplementedError

    def vectors(self, count: Index, stride: int, rows: int = 1) -> Iterator[tuple[Index, Index]]:
        """Cover `range(count)` with whole vectors, then a partial one. Gives its start and lane.

        A vector covers `stride` numbers, with `rows` lanes for each.
        """
        code, lanes = self.code, stride * rows
        whole = code.index("whole", count // stride * stride)
        with code.loop("vector", 0, whole, stride) as first, code.lanes(lanes) as lane:
            yield first, lane
        active = code.let("active", ir.as_expr(times(count - whole, rows)))
        with code.when(active > 0), code.lanes(lanes, active) as lane:
            yield whole, lane


class Across(Panel):
    """A lane for each row. States wait in the panel while other rows take a few elements."""

    def each(self, values: Sequence[ir.Expr]) -> Iterator[Row]:
        lanes = widths.modest_lanes(self.frame.target)
        nodes = list(widths.inside(ir.Tuple(values)))
        if any(isinstance(n, ir.Check | ir.ExternCall) or n in self.frame.operands for n in nodes):
            yield from self.each_real(lanes)
        else:  # nothing but cells, which are padded
            code = self.code
            with code.loop("vector", 0, self.count, lanes) as first, code.lanes(lanes) as lane:
                yield self.row(plus(first, lane))

    def each_real(self, lanes: int) -> Iterator[Row]:
        for first, lane in self.vectors(self.count, lanes):
            yield self.row(plus(first, lane))

    def tile_length(self, fold: ir.Fold) -> int | None:
        if fold.tile is None or fold.tile_length <= _STREAMS:
            return None
        rereads = len(widths.sweeps_in(fold.tile.body)) > 1 and fold.order is ir.Order.ANY
        return min(fold.tile_length, _CACHED_STREAMS) if rereads else fold.tile_length

    def take(self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State) -> None:
        lanes = widths.fold_lanes(fold, elements, self.frame.target)
        length = _STREAMS // fold.tile_length * fold.tile_length if fold.tile_length else _STREAMS
        for piece in self.frame.pieces(span, length):
            for row in self.each_real(lanes):
                held = row.hold(state)
                row.advance(fold, elements, piece, held)
                row.assign(state, held)

    def places(self, values: Sequence[ir.Expr], span: Span) -> Iterator[tuple[Row, Span]]:
        for k in self.frame.rounds(span.count):
            place = Span(span.position(k), 1)
            for row in self.each_real(widths.map_lanes(values, self.frame.target)):
                yield row, place


class Along(Panel):
    """The one split: lane k reduces every n-th element from k on, and the lanes are then merged.

    Where a few rows are interleaved in memory, the lanes belong to them in turn.
    """

    def each(self, values: Sequence[ir.Expr]) -> Iterator[Row]:
        if self.capacity == 1:
            yield self.row(0)
        else:
            with self.code.loop("row", 0, self.capacity) as slot:
                yield self.row(slot)

    def each_real(self, lanes: int) -> Iterator[Row]:
        return self.each(())

    def tile_length(self, fold: ir.Fold) -> int | None:
        return fold.tile_length if fold.tile_length > LONGEST_LANE_TILE else None

    def stride(self, lanes: int) -> int:
        """How many positions a vector of about `lanes` covers: a power of two."""
        return 1 << max(lanes * 3 // 2 // self.capacity, 1).bit_length() - 1

    def lane_row(self, lane: Index) -> Row:
        return self.row(lane % self.capacity if self.capacity > 1 else 0)

    def take(self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State) -> None:
        code, rows = self.code, self.capacity
        stride = self.stride(widths.fold_lanes(fold, elements, self.frame.target))
        lanes = stride * rows
        parts = self.cells(fold.state_dtypes, lanes)
        with code.lanes(lanes) as lane:
            self.lane_row(lane).store(parts, fold.identity, lane)

        for segment in self.frame.segments(span):
            rounds = code.index("rounds", over(segment.count, stride))
            rest = ir.as_expr(code.index("rest", segment.count - times(rounds, stride)))
            with code.lanes(lanes) as lane:
                row = self.lane_row(lane)
                own = evolve(
                    segment, start=segment.position(over(lane, rows)), count=rounds, step=stride
                )
                held = row.hold(row.load(parts, lane))
                row.advance(fold, elements, own, held)
                row.store(parts, row.load(held), lane)
            with code.when(rest > 0), code.lanes(lanes, ir.as_expr(times(rest, rows))) as lane:
                row = self.lane_row(lane)
                last = plus(times(rounds, stride), over(lane, rows))
                stepped = ir.apply(fold.step, [*row.load(parts, lane), *elements, self.frame.index])
                row.store(parts, row.evaluate(list(stepped), segment, last), lane)

        while lanes > rows:
            lanes //= 2
            halves, parts = parts, self.cells(fold.state_dtypes, lanes)
            with code.lanes(lanes) as lane:
                row = self.lane_row(lane)
                pair = *row.load(halves, lane), *row.load(halves, plus(lane, lanes))
                row.store(parts, list(ir.apply(fold.combine, pair)), lane)
        self.assign(state, list(ir.apply(fold.combine, [*state, *parts])))

    def places(self, values: Sequence[ir.Expr], span: Span) -> Iterator[tuple[Row, Span]]:
        stride = self.stride(widths.map_lanes(values, self.frame.target))
        for segment in self.frame.segments(span):
            for first, lane in self.vectors(segment.count, stride, self.capacity):
                start = segment.position(plus(first, over(lane, self.capacity)))
                yield self.lane_row(lane), evolve(segment, start=start, count=1)
