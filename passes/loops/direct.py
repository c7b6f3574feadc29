"""The schedule for short rows, ordered folds and elementwise work: a lane takes a whole row.

    for row in lanes(panel) { y[row] = x[row, 0] + x[row, 1] + x[row, 2] }

Where rows run through memory, a few elements of each are loaded at once. Vectorised, picking those
apart is a transpose in registers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from anyfold import ir
from anyfold.ir.writer import Index, plus
from anyfold.passes.contents import sweeps_in
from anyfold.passes.layout import SHORT
from anyfold.passes.loops import widths
from anyfold.passes.loops.frame import Frame, Span
from anyfold.passes.loops.panel import Panel
from anyfold.passes.loops.rows import Row, State
from anyfold.passes.partition import LOOKAHEAD_BYTES, PANEL_GRANULE

_VERY_LONG = 2000  # operations


def direct_rows(panel: Panel, results: Sequence[ir.Expr]) -> Iterator[Row]:
    """Loop over the rows of `panel`, in order to compute `results` for each."""
    for row in _rows(panel, results):
        kind = _ShortRow if panel.frame.layout.rows_are_short else _LongRow
        yield kind(panel.frame, row.counters, row.slot)


def _rows(panel: Panel, results: Sequence[ir.Expr]) -> Iterator[Row]:
    """Very long code is written once and one register wide, or LLVM would take minutes."""
    if len(widths.operations(results)) < _VERY_LONG:
        return panel.each_real(_lanes(panel.frame, results))
    vectors = panel.masked_vectors(0, panel.count, panel.frame.target.vector_bytes // 8)
    return (panel.row(plus(first, lane)) for first, lane in vectors)


def _lanes(frame: Frame, results: Sequence[ir.Expr]) -> int:
    target, sweeps = frame.target, sweeps_in(ir.Tuple(results))
    if not sweeps:
        return min(widths.map_lanes(results, target), PANEL_GRANULE)
    if frame.layout.short_row is None:
        lanes = (widths.fold_lanes(sweep.fold, sweep.elements, target) for sweep in sweeps)
        return min(*lanes, PANEL_GRANULE)
    # Unrolled rows overlap one another, so they need only fill a register with elements.
    return max(frame.elements_in(target.vector_bytes), widths.modest_lanes(target))


def _run_along_rows(frame: Frame, length: int | None) -> list[ir.Var]:
    """The operands whose rows are each contiguous: far apart, or packed if of a known `length`."""
    found = []
    for operand, access in zip(frame.operands, frame.layout.accesses, strict=False):
        size, (apart, step) = operand.dtype.itemsize, access.strides[-2:]
        is_plain = access.in_memory and access.repeats[-2:] == (1, 1)
        if is_plain and step == size and apart in (None, length and length * size):
            found.append(operand)
    return found if len(frame.reduced_extents) == 1 else []


class _ShortRow(Row):
    def __init__(self, frame: Frame, counters: Sequence[Index], slot: Index) -> None:
        super().__init__(frame, counters, slot)
        length = frame.layout.short_row
        self.longest = length or SHORT
        self.ahead = frame.distances(rows=frame.elements_in(LOOKAHEAD_BYTES) // self.longest)
        self.whole = {
            operand: frame.read(operand, counters, self.longest, self.ahead.get(operand))
            for operand in (_run_along_rows(frame, length) if length else ())
        }

    def read(self, operand: ir.Var, counters: Sequence[Index]) -> ir.Expr:
        if operand in self.whole and isinstance(counters[-1], int):
            return ir.Shuffle(self.whole[operand], [counters[-1]])
        return super().read(operand, counters)

    def write_elements(self, values: Sequence[ir.Expr], first_result: int, span: Span) -> None:
        """Packed rows are stored whole. Vectorised, that too is a transpose in registers."""
        frame, length = self.frame, self.longest
        results = range(first_result, first_result + len(values))
        is_packed = all(
            frame.layout.accesses[frame.first_result + result].strides[-2:] == (length * size, size)
            for result, size in zip(results, (x.dtype.itemsize for x in values), strict=True)
        )
        if length == 1 or frame.layout.short_row is None or not is_packed:
            super().write_elements(values, first_result, span)
            return
        values, rows = self.hoist(values), self.cells([x.dtype for x in values], length)
        for k in range(length):
            self.store(rows, self.evaluate(values, span, k), k)
        for result, row in zip(results, self.load(rows, 0, length), strict=True):
            frame.write(result, self.counters, row)

    def sweep(
        self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, start: Sequence[ir.Expr] = ()
    ) -> State:
        if fold.order is ir.Order.ANY and fold.tile is not None:
            if not widths.tile_pays(fold, self.longest):
                fold = fold.replace(tile=None, tile_length=0, summary=None)
            elif fold.summary is not None and self.longest <= fold.tile_length:
                return self.hold(self.run_tile(fold.summary, elements, span))
        return super().sweep(fold, elements, span, start)


class _LongRow(Row):
    def __init__(self, frame: Frame, counters: Sequence[Index], slot: Index) -> None:
        super().__init__(frame, counters, slot)
        self.staged: dict[ir.Var, tuple[State, Index]] = {}  # a few elements, from some position on

    def read(self, operand: ir.Var, counters: Sequence[Index]) -> ir.Expr:
        if operand not in self.staged:
            return super().read(operand, counters)
        buffer, first = self.staged[operand]
        return self.load(buffer, counters[-1] - first)[0]

    def rounds(self, span: Span) -> Iterator[Index]:
        frame, code = self.frame, self.code
        if not (operands := _run_along_rows(frame, None)):
            yield from frame.rounds(span.count)
            return
        for piece in frame.pieces(span, SHORT):
            is_whole = ir.as_expr(piece.count) == SHORT
            for operand in operands:
                buffer = self.cells([frame.held_as(operand)], SHORT)
                self.staged[operand] = buffer, piece.start
                with code.when(is_whole):
                    run = frame.read(operand, [*self.counters, piece.start], SHORT)
                    for place in range(SHORT):
                        self.store(buffer, [ir.Shuffle(run, [place])], place)
                with code.when(~is_whole), code.loop("k", 0, piece.count) as k:
                    self.store(buffer, [frame.read(operand, [*self.counters, piece.start + k])], k)
            with code.loop("k", 0, piece.count) as k:
                yield piece.start - span.start + k
        self.staged.clear()
