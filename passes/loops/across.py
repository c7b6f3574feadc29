"""The schedule for an outer axis, where neighbouring rows are neighbours in memory.

for piece in pieces(row, strips)          a few strips of memory at a time
  for row in lanes(panel)
    held = state[row]
    for k in piece { held += x[k, row] }
    state[row] = held
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from anyfold import ir
from anyfold.ir.writer import Index, plus
from anyfold.passes.contents import sweeps_in
from anyfold.passes.loops import widths
from anyfold.passes.loops.frame import Span
from anyfold.passes.loops.panel import Panel
from anyfold.passes.loops.rows import Row, State
from anyfold.passes.partition import LOOKAHEAD_BYTES, PANEL_GRANULE, STREAMS

_CACHED_STREAMS = 64  # how many strips of a panel stay in cache until they are read again


class _Prefetching(Row):
    """A vector of rows that goes down a piece, and asks meanwhile for memory that comes later.

    If the strips adjoin, that is its share of the next piece, which so arrives as one stream.
    Otherwise it is further along each strip, or from the panel's edge on in the next piece.
    """

    def __init__(
        self, panel: Panel, first: Index, lane: Index, lanes: int, piece: Span, length: ir.Expr
    ) -> None:
        frame, row = panel.frame, panel.row(plus(first, lane))
        super().__init__(frame, row.counters, row.slot)
        adjoin, step = frame.integer("strips_adjoin"), frame.elements_in(LOOKAHEAD_BYTES // STREAMS)
        wraps = ir.as_expr(plus(first, step) >= panel.count)
        along = ir.where(wraps, ir.minimum(step - ir.as_expr(panel.count), 0), step)
        rows = ir.where(adjoin != 0, first * (length - 1), along)
        positions = ir.where(wraps | (adjoin != 0), length, 0)
        self.piece, self.at_first = piece, frame.distances(rows=rows, positions=positions)
        self.drift = frame.distances(rows=adjoin * lanes, positions=-adjoin)

    def rounds(self, span: Span) -> Iterator[Index]:
        for k in super().rounds(span):
            done = span.position(k) - self.piece.start
            self.ahead = {x: at + done * self.drift[x] for x, at in self.at_first.items()}
            yield k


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
            vectors = self.vectors(self.count, lanes, tail)
            for (first, lane), width in zip(vectors, (lanes, tail), strict=True):
                row = _Prefetching(self, first, lane, width, piece, length)
                held = row.hold(state)
                row.advance(fold, elements, piece, held)
                row.assign(state, held)

    def places(self, values: Sequence[ir.Expr], span: Span) -> Iterator[tuple[Row, Span]]:
        lanes = min(widths.map_lanes(values, self.frame.target), PANEL_GRANULE)
        for k in self.frame.rounds(span.count):
            place = Span(span.position(k), 1)
            for row in self.each_real(lanes):
                yield row, place
