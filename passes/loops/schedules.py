"""The two ways to give a reduction's lanes something to do: along a row, or across rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import evolve

from anyfold import ir
from anyfold.ir.writer import Index, over, plus, times
from anyfold.passes.layout import inside, sweeps_in
from anyfold.passes.loops import widths
from anyfold.passes.loops.frame import Frame, Span
from anyfold.passes.loops.rows import Row, Rows, State
from anyfold.passes.partition import LOOKAHEAD_BYTES, PANEL_GRANULE, STREAMS

LONGEST_LANE_TILE = 256
"""Along a row, each lane has tiles of its own up to this length. Longer ones span the lanes."""

_CACHED_STREAMS = 64  # how many strips of a panel stay in cache until they are read again


class Panel(Rows):
    """`count` neighbouring rows, from the one with these `counters` on.

    Work that is done once a row gets a lane for each row.
    """

    def __init__(self, frame: Frame, counters: Sequence[Index], count: Index, widest: int) -> None:
        super().__init__(frame)
        self.counters, self.count, self.widest = counters, count, widest
        self.capacity = max(widest, widths.modest_lanes(frame.target))

    def row(self, slot: Index) -> Row:
        return Row(self.frame, [*self.counters[:-1], plus(self.counters[-1], slot)], slot)

    def each(self, values: Sequence[ir.Expr]) -> Iterator[Row]:
        lanes = widths.modest_lanes(self.frame.target)
        nodes = list(inside(ir.Tuple(values)))
        if any(isinstance(n, ir.Check | ir.ExternCall) or n in self.frame.operands for n in nodes):
            yield from self.each_real(lanes)
        else:  # nothing but cells, which are padded
            code = self.code
            with code.loop("vector", 0, self.count, lanes) as first, code.lanes(lanes) as lane:
                yield self.row(plus(first, lane))

    def each_real(self, lanes: int) -> Iterator[Row]:
        """Like `each`, but never strays into padding, so the code may touch the arrays."""
        tail = max(widths.modest_lanes(self.frame.target), lanes // 2)
        for first, lane in self.vectors(self.count, lanes, min(lanes, tail)):
            yield self.row(plus(first, lane))

    def vectors(
        self, count: Index, stride: int, tail: int, rows: int = 1
    ) -> Iterator[tuple[Index, Index]]:
        """Cover `range(count)` with whole vectors, then masked ones. Gives each start and lane.

        They cover `stride` and `tail` numbers, with `rows` lanes for each.
        """
        code, lanes = self.code, stride * rows
        whole = code.index("whole", count // stride * stride)
        with code.loop("vector", 0, whole, stride) as first, code.lanes(lanes) as lane:
            yield first, lane
        yield from self.masked_vectors(whole, count, tail, rows)

    def masked_vectors(
        self, start: Index, stop: Index, stride: int, rows: int = 1
    ) -> Iterator[tuple[Index, Index]]:
        code = self.code
        with code.loop("vector", start, stop, stride) as first:
            active = code.let("active", ir.as_expr(times(ir.minimum(stop - first, stride), rows)))
            with code.lanes(stride * rows, active) as lane:
                yield first, lane


class Across(Panel):
    """A lane for each row. States wait in the panel while other rows take a few elements."""

    def tile_length(self, fold: ir.Fold) -> int | None:
        if fold.tile is None or fold.tile_length <= 2 * STREAMS:
            return None
        rereads = len(sweeps_in(fold.tile.body)) > 1 and fold.order is ir.Order.ANY
        return min(fold.tile_length, _CACHED_STREAMS) if rereads else fold.tile_length

    def take(self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State) -> None:
        lanes = min(widths.fold_lanes(fold, elements, self.frame.target), PANEL_GRANULE)
        tail = min(max(widths.tail_lanes(fold, elements, self.frame.target), lanes // 2), lanes)
        tile = fold.tile_length or 1
        length = self.code.let("length", ir.maximum(self.frame.integer("strips") // tile, 1) * tile)
        for piece in self.frame.pieces(span, length):
            for first, lane in self.vectors(self.count, lanes, tail):
                row = self.row(plus(first, lane))
                held, row.ahead = row.hold(state), self.ahead(first, length)
                row.advance(fold, elements, piece, held)
                row.assign(state, held)

    def ahead(self, first: Index, length: Index) -> dict[ir.Var, ir.Expr]:
        """Further across the panel, or from its edge at the start of the next piece."""
        rows = self.frame.elements_in(LOOKAHEAD_BYTES // STREAMS)
        wraps = ir.as_expr(plus(first, rows) >= self.count)
        rows_on = ir.where(wraps, ir.minimum(rows - ir.as_expr(self.count), 0), rows)
        return self.frame.distances(rows=rows_on, positions=ir.where(wraps, length, 0))

    def places(self, values: Sequence[ir.Expr], span: Span) -> Iterator[tuple[Row, Span]]:
        lanes = min(widths.map_lanes(values, self.frame.target), PANEL_GRANULE)
        for k in self.frame.rounds(span.count):
            place = Span(span.position(k), 1)
            for row in self.each_real(lanes):
                yield row, place


class Along(Panel):
    """The one split: lane k reduces every n-th element from k on, and the lanes are then merged.

    Where a few rows are interleaved in memory, they are the panel, and the lanes belong to them
    in turn.
    """

    ahead: dict[ir.Var, ir.Expr]  # for the pass over the rows that is being written

    @property
    def interleaved(self) -> int:
        return self.frame.layout.interleaved

    def each_real(self, lanes: int) -> Iterator[Row]:
        for first, lane in self.masked_vectors(0, self.count, lanes):
            yield self.row(plus(first, lane))

    def tile_length(self, fold: ir.Fold) -> int | None:
        return fold.tile_length if fold.tile_length > LONGEST_LANE_TILE else None

    def stride(self, lanes: int) -> int:
        """How many positions a vector of about `lanes` covers: a power of two."""
        return 1 << max(lanes * 3 // 2 // self.interleaved, 1).bit_length() - 1

    def slots(self, span: Span) -> Iterator[Index]:
        """Loop over the rows that are read one after another."""
        self.ahead = self.distances_ahead(span)
        if self.interleaved > 1:
            yield 0
        else:
            with self.code.loop("row", 0, self.count) as slot:
                yield slot

    def distances_ahead(self, span: Span) -> dict[ir.Var, ir.Expr]:
        """Further along a long segment. After a short one there may be a gap, so in a later one."""
        frame, inner = self.frame, self.frame.reduced_extents[-1]
        usual = frame.elements_in(LOOKAHEAD_BYTES) // self.interleaved
        in_hand = times(over(self.count, self.interleaved), span.count)
        reach = ir.minimum(in_hand, usual * STREAMS) if span.is_reread else usual
        if self.interleaved > 1:
            return frame.distances(positions=reach)
        is_short = ir.as_expr(inner) <= usual * STREAMS // 2
        segments = ir.where(is_short, (reach + inner - 1) // inner, 0)
        return frame.distances(segments=segments, positions=ir.where(is_short, 0, reach))

    def lane_row(self, slot: Index, lane: Index) -> Row:
        row = self.row(lane % self.interleaved if self.interleaved > 1 else slot)
        row.ahead = self.ahead
        return row

    def take(self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State) -> None:
        taken = self.sweep(fold, elements, span)
        self.assign(state, list(ir.apply(fold.combine, [*state, *taken])))

    def sweep(
        self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, start: Sequence[ir.Expr] = ()
    ) -> State:
        if self.tile_length(fold) is not None:
            return super().sweep(fold, elements, span, start)
        rows = self.interleaved
        if rows > 1:
            merged = self.hold(fold.identity)
            for slot in self.slots(span):
                self.copy(self.split(fold, elements, span, slot, rows), merged, rows)
        else:
            lanes = widths.register_lanes(fold.identity, self.frame.target)
            merged = self.cells(fold.state_dtypes, (self.widest + 1) * lanes)
            for slot in self.slots(span):
                parts = self.split(fold, elements, span, slot, lanes)
                self.copy(parts, merged, lanes, slot * lanes)
            self.merge_neighbours(fold, merged, lanes)
        return merged

    def split(
        self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, slot: Index, wanted: int
    ) -> State:
        """The states of `wanted` parts of a row. While it lasts, more parts share the work."""
        code, rows, target = self.code, self.interleaved, self.frame.target
        lanes, one_load = (
            widths.fold_lanes(fold, elements, target),
            self.frame.elements_in(target.vector_bytes),
        )
        stride = self.stride(max(widths.tail_lanes(fold, elements, target), min(one_load, lanes)))
        wide = max(self.stride(lanes), stride)
        parts = self.cells(fold.state_dtypes, stride * rows)
        self.fill(parts, fold.identity, stride * rows)
        for segment in self.frame.segments(span):
            rounds = ir.as_expr(code.index("rounds", over(segment.count, wide)))
            with code.when(rounds > 0):
                many = self.cells(fold.state_dtypes, wide * rows)
                with code.lanes(wide * rows) as lane:
                    row, start = self.lane_row(slot, lane), segment.position(over(lane, rows))
                    own = evolve(segment, start=start, count=rounds, step=wide)
                    row.store(many, row.load(row.sweep(fold, elements, own)), lane)
                few = self.halve(fold, many, wide * rows, stride * rows)
                if segment is not span:
                    few = self.combine(fold, parts, few, stride * rows)
                self.copy(few, parts, stride * rows)
            for first, lane in self.masked_vectors(rounds * wide, segment.count, stride, rows):
                row, k = self.lane_row(slot, lane), plus(first, over(lane, rows))
                stepped = ir.apply(fold.step, [*row.load(parts, lane), *elements, self.frame.index])
                row.store(parts, row.evaluate(list(stepped), segment, k), lane)
        return self.halve(fold, parts, stride * rows, wanted)

    def merge_neighbours(self, fold: ir.Fold, parts: State, lanes: int) -> None:
        """Turn a vector of states for each row into one state for each row.

        Each level packs two vectors into one, so a row costs one `combine` and not one a level.
        """
        code, row = self.code, self.row(0)
        with code.loop("level", 0, lanes.bit_length() - 1) as level:
            vectors = code.let("vectors", (self.count - 1 >> level) + 1)
            self.fill(parts, fold.identity, lanes, vectors * lanes)  # a partner for an odd one
            with code.loop("vector", 0, (vectors + 1) // 2) as vector, code.lanes(lanes) as lane:
                place = vector * lanes + lane
                pairs = row.load(parts, place * 2, count=2)
                halves = [ir.Shuffle(pair, [side]) for side in (0, 1) for pair in pairs]
                row.store(parts, list(ir.apply(fold.combine, halves)), place)

    def halve(self, fold: ir.Fold, parts: State, lanes: int, wanted: int) -> State:
        while lanes > wanted:
            lanes //= 2
            parts = self.combine(fold, parts, parts, lanes, lanes)
        return parts

    def combine(self, fold: ir.Fold, a: State, b: State, lanes: int, b_first: int = 0) -> State:
        result, row = self.cells(fold.state_dtypes, lanes), self.row(0)
        with self.code.lanes(lanes) as lane:
            pair = *row.load(a, lane), *row.load(b, plus(b_first, lane))
            row.store(result, list(ir.apply(fold.combine, pair)), lane)
        return result

    def copy(self, source: State, cells: State, lanes: int, first: Index = 0) -> None:
        with self.code.lanes(lanes) as lane:
            self.row(0).store(cells, self.row(0).load(source, lane), plus(first, lane))

    def fill(self, cells: State, values: Sequence[ir.Expr], lanes: int, first: Index = 0) -> None:
        with self.code.lanes(lanes) as lane:
            self.row(0).store(cells, values, plus(first, lane))

    def places(self, values: Sequence[ir.Expr], span: Span) -> Iterator[tuple[Row, Span]]:
        target, rows = self.frame.target, self.interleaved
        stride = self.stride(widths.map_lanes(values, target))
        tail = self.stride(max(widths.modest_lanes(target), widths.fewest_lanes(values, target)))
        for slot in self.slots(span):
            for segment in self.frame.segments(span):
                for first, lane in self.vectors(segment.count, stride, min(tail, stride), rows):
                    start = segment.position(plus(first, over(lane, rows)))
                    yield self.lane_row(slot, lane), evolve(segment, start=start, count=1)
