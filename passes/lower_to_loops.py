"""Turns one Map into a kernel of loops, for one class of layout.

    map(fn (x) { sweep(sum, x) }, ...)     kernel(first_task, end_task, ...) {
                                             for task in range(first_task, end_task) {
                                               for lane in lanes(16) {
                                                 for k in range(0, rounds) { state += x[...] }
                                               }
                                               ... merge the lanes, store the result

A task reduces one chunk of each row in one panel. Where rows have several chunks, tasks leave
their states in `partials`, and the kernel runs a second time to merge those.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from attrs import evolve

from anyfold import dtypes, ir
from anyfold.ir.writer import Index, pieces_in, plus, times
from anyfold.passes.contents import sweeps_in
from anyfold.passes.layout import Layout, Schedule, is_splittable
from anyfold.passes.loops import widths
from anyfold.passes.loops.across import Across
from anyfold.passes.loops.along import Along
from anyfold.passes.loops.direct import direct_rows
from anyfold.passes.loops.frame import Frame, Span
from anyfold.passes.loops.grid import Grid
from anyfold.passes.loops.panel import Panel
from anyfold.passes.loops.rows import Cell, Row, Rows, State
from anyfold.passes.partition import GRANULE, PANEL_GRANULE

_PANEL_BYTES = 32 << 10  # of each operand, at one position: long enough to be streamed
_STACK_BYTES = 256 << 10  # past this, the panel is narrowed
_GRID_SIDES = 128, 32  # the most and the fewest lines in a panel, and positions in a slab
_ANY_WIDTH = 1 << 20
_BYTES_AN_INSTRUCTION = 10  # what the second-level cache delivers in the time of one
_COSTLY = 20  # nodes, constants included; fewer are as quickly computed again as read back
_PARTIAL_BYTES = 8  # the room for each field of a partial state


class Lowered(NamedTuple):
    """A kernel, and what a plan needs to know in order to cut its work into tasks."""

    procedure: ir.Procedure
    widest_panel: int
    partial_bytes: int  # for each row of each task
    work: float  # instructions an element, roughly


def lower_to_loops(nest: ir.Map, layout: Layout, target: ir.Target) -> Lowered:
    """The kernel of `nest`, with the widest panel whose states fit the stack."""
    sizes = [param.dtype.itemsize for param in nest.function.params]
    widest, narrowest = {
        Schedule.ALONG: (PANEL_GRANULE, layout.interleaved),
        Schedule.ACROSS: (_PANEL_BYTES // min(sizes, default=4), PANEL_GRANULE),
        Schedule.DIRECT: (_ANY_WIDTH, _ANY_WIDTH),
        Schedule.GRID: _GRID_SIDES,
        Schedule.SCALAR: (1, 1),
    }[layout.schedule]
    while True:
        kernel = _Kernel(nest, Frame(nest.function, layout, target), widest)
        procedure, excess = kernel.write(), kernel.frame.stack_bytes // _STACK_BYTES
        if not excess or widest == narrowest:
            return Lowered(procedure, widest, kernel.partial_bytes, _work(nest, layout, target))
        widest = max(widest >> excess.bit_length(), narrowest)


def _work(nest: ir.Map, layout: Layout, target: ir.Target) -> float:
    results = list(nest.function.body)
    per_element = results if layout.short_row else results[nest.row_results :]
    for sweep in sweeps_in(nest.function.body):
        for _, computed in widths.innermost(sweep.fold, sweep.elements):
            per_element = [*per_element, *computed]
    moved = sum(
        value.dtype.itemsize for value in (*nest.function.params, *results[nest.row_results :])
    )
    return widths.instructions(per_element, target) + moved / _BYTES_AN_INSTRUCTION


class _Kernel:
    def __init__(self, nest: ir.Map, frame: Frame, widest: int) -> None:
        self.nest, self.frame, self.code, self.widest = nest, frame, frame.code, widest
        self.schedule = frame.layout.schedule
        self.results = list(nest.function.body)
        self.whole_row = Span(0, frame.row_length)
        self.partial_bytes = 0
        columns, width = frame.kept_extents[-1], self.panel_width
        self.panels_across = self.code.index("panels", pieces_in(columns, width))

    def write(self) -> ir.Procedure:
        frame = self.frame
        vectorised = self.schedule in (Schedule.ALONG, Schedule.ACROSS)
        first, end = (ir.Var(name, dtypes.int64) for name in ("first_task", "end_task"))
        with self.code.loop("task", first, end) as task:
            if vectorised and is_splittable(self.nest):
                self.write_chunk(task)
            else:
                parked = self.worth_parking() if self.schedule is Schedule.ALONG else {}
                for rows in self.schedule_rows(self.panel(task)):
                    self.write_results(rows, rows.run_sweeps(self.results, self.whole_row, parked))
        return ir.Procedure([first, end, *frame.arguments.values()], self.code.block())

    def worth_parking(self) -> dict[ir.Expr, int]:
        """The costliest value that a sweep and a result both need, such as softmax's exponentials.

        It can wait in that result's own memory.
        """

        def per_element(values: Sequence[ir.Expr]) -> list[ir.Expr]:
            nodes = ir.walk(ir.Tuple(values), lambda node: not isinstance(node, ir.Sweep))
            return [node for node in nodes if isinstance(node, ir.Expr)]

        elements = [x for sweep in sweeps_in(self.nest.function.body) for x in sweep.elements]
        swept = set(per_element(elements))
        for result, value in list(enumerate(self.results))[self.nest.row_results :]:
            shared = [x for x in per_element([value]) if x in swept and x.type == value.type]
            if not shared:
                continue
            needed = per_element([shared[-1]])  # children come first, so this is the outermost
            varies = any(isinstance(x, ir.Var) and self.frame.varies_in_row(x) for x in needed)
            if varies and len(needed) > _COSTLY:
                return {shared[-1]: result}
        return {}

    @property
    def panel_width(self) -> Index:
        if self.schedule is Schedule.SCALAR:
            return 1
        if self.schedule is Schedule.ALONG:
            return self.frame.integer("panel_rows")
        return self.frame.integer("panel_granules") * PANEL_GRANULE

    def panel(self, number: ir.Expr) -> Panel:
        frame, width = self.frame, self.panel_width
        *sheets, columns = frame.kept_extents
        if frame.layout.interleaved > 1:
            counters = [*frame.unravel(number, sheets), 0]
            return Along(frame, counters, frame.layout.interleaved, self.widest)
        if self.schedule is Schedule.GRID:
            return Grid(frame, number, self.widest)
        *outer, panel = frame.unravel(number, [*sheets, self.panels_across])
        first = self.code.index("column", panel * width)
        count = self.code.let("columns", ir.minimum(columns - first, width))
        schedule = Along if self.schedule is Schedule.ALONG else Across
        return schedule(frame, [*outer, first], count, self.widest)

    def schedule_rows(self, panel: Panel) -> Iterable[Rows]:
        if self.schedule is Schedule.DIRECT:
            return direct_rows(panel, self.results)
        return [panel.row(0) if self.schedule is Schedule.SCALAR else panel]

    def write_results(self, rows: Rows, results: Sequence[ir.Expr]) -> None:
        frame, per_row = self.frame, self.nest.row_results
        if per_row:
            for row in rows.each_real(rows.lanes) if isinstance(rows, Panel) else rows.each(()):
                for result, value in enumerate(row.evaluate(results[:per_row])):
                    frame.write(result, row.counters, value)
        if results[per_row:]:
            rows.write_elements(results[per_row:], per_row, evolve(self.whole_row, is_reread=True))

    def write_chunk(self, task: ir.Expr) -> None:
        frame, code = self.frame, self.code
        (sweep,) = sweeps_in(self.nest.function.body)
        fold = sweep.fold
        bits, to_merge = frame.integer("chunk_bits"), frame.integer("chunks_to_merge")
        self.partial_bytes = _PARTIAL_BYTES * len(fold.identity)
        number = code.let("panel", task >> bits)
        panel = self.panel(number)
        state = panel.hold(fold.identity)

        with code.when(to_merge == 0):
            length = frame.integer("chunk_granules") * GRANULE
            start = code.let("start", (task - (number << bits)) * length)
            count = code.let("count", ir.maximum(ir.minimum(frame.row_length - start, length), 0))
            panel.advance(fold, panel.hoist(sweep.elements), Span(start, count), state)
        with code.loop("chunk", task * to_merge, (task + 1) * to_merge) as chunk:
            for row in self.chunked_rows(panel):
                other = [code.load(cell.of, *at) for cell, at in self.partials(state, chunk, row)]
                row.assign(state, list(ir.apply(fold.combine, [*state, *other])))

        with code.when(bits != 0):
            for row in self.chunked_rows(panel):
                for cell, at in self.partials(state, task, row):
                    code.store(*at, *row.load([cell]))
        with code.when(bits == 0):
            finish = ir.ExprMutator()
            finish.remember(sweep, ir.Tuple(state))
            self.write_results(
                panel, panel.run_sweeps(list(map(finish, self.results)), self.whole_row)
            )

    def chunked_rows(self, panel: Panel) -> Iterator[Row]:
        """Loop over rows that have several chunks. Along them they are few, so scalars will do."""
        if self.schedule is Schedule.ALONG:
            return map(panel.row, self.frame.rounds(ir.as_expr(panel.count)))
        return panel.each_real(panel.lanes)

    def partials(
        self, state: State, task: ir.Expr, row: Row
    ) -> Iterator[tuple[Cell, tuple[ir.Var, Index]]]:
        """Each field of `state`, and where `task` leaves it for `row`."""
        room = times(self.panel_width, _PARTIAL_BYTES)
        for field, cell in enumerate(state):
            offset = plus(times(task * len(state) + field, room), times(row.slot, cell.of.itemsize))
            yield cell, (self.frame.address("partials", dtypes.uint8), offset)
