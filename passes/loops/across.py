"""The schedule for an outer axis, where neighbouring rows are neighbours in memory.

for piece in pieces(row, strips)          a few strips of memory at a time
  for row in lanes(panel)
    held = state[row]
    for k in piece { held += x[k, row] }
    state[row] = held

Strips that come from main memory get a load instruction each, by unrolling the innermost loop.
Processors prefetch for each instruction, and one that hops between strips gets a quarter less.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import evolve

from anyfold import ir
from anyfold.ir.target import CACHE_LINE_BYTES
from anyfold.ir.writer import Index, plus
from anyfold.passes.contents import sweeps_in
from anyfold.passes.loops import widths
from anyfold.passes.loops.frame import Span
from anyfold.passes.loops.panel import Panel
from anyfold.passes.loops.rows import Row, State
from anyfold.passes.partition import LOOKAHEAD_BYTES, PANEL_GRANULE, STREAMS

_CACHED_STREAMS = 64  # how many strips of a panel stay in cache until they are read again


class _Unrolled(Row):
    """A vector of rows that goes down a piece of known length, with no loop."""

    def rounds(self, span: Span) -> Iterator[Index]:
        assert isinstance(span.count, int)
        yield from range(span.count)


class _Rolled(Row):
    """A vector of rows that loops down a `piece`. Its prefetches move by `drift` each strip."""

    piece: Span
    drift: dict[ir.Var, ir.Expr]

    def rounds(self, span: Span) -> Iterator[Index]:
        at_first = self.ahead
        for k in super().rounds(span):
            done = span.position(k) - self.piece.start
            self.ahead = {x: at + done * self.drift[x] for x, at in at_first.items()}
            yield k
        self.ahead = at_first


class Across(Panel):
    """A lane for each row. States wait in the panel while other rows take a few elements."""

    def tile_length(self, fold: ir.Fold) -> int | None:
        if fold.tile is None or fold.tile_length <= 2 * STREAMS:
            return None
        rereads = len(sweeps_in(fold.tile.body)) > 1 and fold.order is ir.Order.ANY
        return min(fold.tile_length, _CACHED_STREAMS) if rereads else fold.tile_length

    def take(self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State) -> None:
        frame, code = self.frame, self.code
        lanes, tail = widths.fold_across(fold, elements, frame.target)
        strips, tile = frame.integer("strips"), fold.tile_length or 1
        length = code.let("length", ir.maximum(strips // tile, 1) * tile)
        whole = code.index("whole", self.count // lanes * lanes)
        line = frame.elements_in(CACHE_LINE_BYTES)

        for piece in frame.pieces(span, length):
            done: Index = 0
            if widths.waits_for_memory(fold, elements, line):
                full = evolve(piece, count=fold.tile_length or STREAMS)
                is_streamed = (strips == STREAMS) & (ir.as_expr(piece.count) == full.count)
                done = code.let("streamed", ir.where(is_streamed, whole, 0))
                for first, lane in self.whole_vectors(0, done, min(line, lanes)):
                    row = _Unrolled(frame, self.row(first + lane).counters, first + lane)
                    row.ahead = frame.distances(**self.along_the_strips(first, length))
                    row.advance_in_registers(fold, elements, full, state)
            for first, lane in self.whole_vectors(done, whole, lanes):
                rolled = self.rolled(first, lane, lanes, piece, length)
                rolled.advance_in_registers(fold, elements, piece, state)
            for first, lane in self.masked_vectors(whole, self.count, tail):
                rolled = self.rolled(first, lane, tail, piece, length)
                rolled.advance_in_registers(fold, elements, piece, state)

    def along_the_strips(self, first: Index, length: ir.Expr) -> dict[str, ir.Expr]:
        """How far on to prefetch: further along, or from the panel's edge on in the next piece."""
        step = self.frame.elements_in(LOOKAHEAD_BYTES // STREAMS)
        wraps = ir.as_expr(plus(first, step) >= self.count)
        rows = ir.where(wraps, ir.minimum(step - ir.as_expr(self.count), 0), step)
        return {"rows": rows, "positions": ir.where(wraps, length, 0)}

    def rolled(self, first: Index, lane: Index, lanes: int, piece: Span, length: ir.Expr) -> Row:
        """If the strips adjoin, each vector asks for its share of the next piece, as one stream."""
        frame, adjoin = self.frame, self.frame.integer("strips_adjoin")
        row = _Rolled(frame, self.row(first + lane).counters, first + lane)
        apart = self.along_the_strips(first, length)
        share = {"rows": first * (length - 1), "positions": length}
        row.ahead = frame.distances(**{k: ir.where(adjoin != 0, share[k], apart[k]) for k in share})
        row.piece, row.drift = piece, frame.distances(rows=adjoin * lanes, positions=-adjoin)
        return row

    def places(self, values: Sequence[ir.Expr], span: Span) -> Iterator[tuple[Row, Span]]:
        lanes = min(widths.map_lanes(values, self.frame.target), PANEL_GRANULE)
        for k in self.frame.rounds(span.count):
            place = Span(span.position(k), 1)
            for row in self.each_real(lanes):
                yield row, place
