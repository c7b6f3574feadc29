"""The schedule for rows that run through memory.

for row in panel
  for lane in lanes(64) { for k in range(lane, n, 64) { part[lane] += x[row, k] } }
  halve the parts to 16, and take the row's tail into those
merge the parts of all the rows, level by level
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from attrs import evolve

from anyfold import ir
from anyfold.ir.counts import floor_power_of_two
from anyfold.ir.limits import MAX_RUN
from anyfold.ir.writer import Index, over, pieces_in, plus, times
from anyfold.passes.loops import widths
from anyfold.passes.loops.frame import Span
from anyfold.passes.loops.panel import Panel
from anyfold.passes.loops.rows import Row, State
from anyfold.passes.partition import LOOKAHEAD_BYTES, STREAMS

LONGEST_LANE_TILE = 256
"""Along a row, each lane has tiles of its own up to this length. Longer ones span the lanes."""
_SEGMENTS_IN_A_RUN = 32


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
        """How many positions a vector of about `lanes` covers: a power of two.

        LLVM takes a vector apart, lane by lane, unless its length is a multiple of four.
        """
        fewest = 4 // math.gcd(self.interleaved, 4) if self.interleaved > 1 else 1
        return max(floor_power_of_two(lanes * 3 // 2 // self.interleaved), fewest)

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
        segments = ir.where(is_short, pieces_in(reach, inner), 0)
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
        frame, rows = self.frame, self.interleaved
        one_load = frame.elements_in(frame.target.vector_bytes)
        wide, stride = map(self.stride, widths.fold_along(fold, elements, one_load, frame.target))
        take = functools.partial(self.take_segments, fold, elements, slot, wide, stride)
        if fold.tile is None or len(frame.reduced_extents) == 1:
            return self.halve(fold, take(span), stride * rows, wanted)
        # Tiles keep rounding errors from mounting up, but tails are taken without them.
        parts = self.cells(fold.state_dtypes, stride * rows)
        self.fill(parts, fold.identity, stride * rows)
        length = ir.minimum(frame.reduced_extents[-1], MAX_RUN) * _SEGMENTS_IN_A_RUN
        for run in frame.pieces(span, self.code.let("length", length)):
            self.copy(self.combine(fold, parts, take(run), stride * rows), parts, stride * rows)
        return self.halve(fold, parts, stride * rows, wanted)

    def take_segments(
        self,
        fold: ir.Fold,
        elements: Sequence[ir.Expr],
        slot: Index,
        wide: int,
        stride: int,
        span: Span,
    ) -> State:
        """The states of `stride` parts of `span`, which is taken `wide` positions at a time."""
        code, rows = self.code, self.interleaved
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
        return parts

    def merge_neighbours(self, fold: ir.Fold, parts: State, lanes: int) -> None:
        """Turn a vector of states for each row into one state for each row.

        Each level packs two vectors into one, so a row costs one `combine` and not one a level.
        """
        code, row = self.code, self.row(0)
        with code.loop("level", 0, lanes.bit_length() - 1) as level:
            vectors = code.let("vectors", ((self.count - 1) >> level) + 1)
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

    def evens_first(self, turn: Index) -> Index:
        """A load would wait for the masked store that ends the row before it, were that recent."""
        twice = ir.as_expr(turn * 2)
        return self.code.let(
            "row", ir.where(twice < self.count, twice, twice - (self.count - 1 | 1))
        )

    def places(self, values: Sequence[ir.Expr], span: Span) -> Iterator[tuple[Row, Span]]:
        rows = self.interleaved
        stride, tail = map(self.stride, widths.map_along(values, self.frame.target))
        for turn in self.slots(span):
            slot = self.evens_first(turn) if rows == 1 and self.frame.reads_back else turn
            for segment in self.frame.segments(span):
                for first, lane in self.vectors(segment.count, stride, tail, rows):
                    start = segment.position(plus(first, over(lane, rows)))
                    yield self.lane_row(slot, lane), evolve(segment, start=start, count=1)
