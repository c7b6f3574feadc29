"""Turns one Map into a GPU's kernel, for one class of layout.

    map(fn (x) { sweep(sum, x) }, ...)     kernel(block, thread, ...) {
                                             for batch in range(0, batches) {
                                               v = x[...] as float32x4, and three more
                                               state = tile(state, v[0], v[1], ...)
                                             }
                                             ... the vectors and elements that are left
                                             for bit in team { state += exchange(state, 1 << bit) }
                                             if member == 0 { store the result }

Where rows have several chunks, the kernel runs once for each sweep and leaves the teams' states
in `partials`. Later stages merge those in a fixed order, so no result depends on timing.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from anyfold import dtypes, ir
from anyfold.ir.gpu import BLOCK
from anyfold.ir.writer import Index, over, plus, times
from anyfold.passes.contents import sweeps_in
from anyfold.passes.gpu.batches import Element, take_batch
from anyfold.passes.gpu.schedule import SLOT_BYTES, Threading
from anyfold.passes.gpu.teams import Registers, Team
from anyfold.passes.gpu.vectors import Vector
from anyfold.passes.layout import Schedule, Traits
from anyfold.passes.loops.frame import Frame, Span
from anyfold.passes.loops.rows import Row
from anyfold.passes.tuples import FieldPicker


def lower_to_threads(nest: ir.Map, threading: Threading, target: ir.Target) -> ir.Procedure:
    """The kernel that every thread runs for `nest`."""
    return _Kernel(nest, threading, target).write()


class _Kernel:
    def __init__(self, nest: ir.Map, threading: Threading, target: ir.Target) -> None:
        self.nest, self.threading, self.indexed = nest, threading, Traits.of(nest).indexed
        self.sweeps = sweeps_in(nest.function.body)
        self.frame = frame = Frame(nest.function, threading.layout, target)
        self.code = code = frame.code
        self.block, self.thread = (ir.Var(name, dtypes.int64) for name in ("block", "thread"))
        self.stage, self.chunks = frame.integer("stage"), frame.integer("chunks")
        self.team = team = Team(
            code, self.thread, frame.integer("lowest_team_bit"), frame.integer("team_bits")
        )
        # For each of the thread's rows, what replaces a Sweep that has run by its state.
        self.swept = [FieldPicker() for _ in range(threading.rows)]

        panel, self.chunk = frame.unravel(self.block, [0, frame.integer("blocks_per_row")])
        *sheets, columns = frame.kept_extents
        extents = [*sheets, over(columns, threading.rows)]
        teams = code.index("teams", functools.reduce(times, extents))
        number = code.let("number", panel * (BLOCK >> team.bits) + team.number)
        # A team past the end repeats the last one's work, as every thread must reach the barriers.
        self.is_real = code.let("is_real", number < teams)
        self.number = code.let("number", ir.minimum(number, teams - 1))
        *outer, column = frame.unravel(self.number, extents)
        self.counters = [*outer, code.index("column", times(column, threading.rows))]
        self.is_leader = code.let("is_leader", self.is_real & (team.member == 0))

        length = frame.integer("chunk_length")
        self.start = code.let("start", length * self.chunk)
        self.count = code.let("count", ir.minimum(frame.row_length - self.start, length))

    def write(self) -> ir.Procedure:
        code, body, per_row = self.code, self.nest.function.body, self.nest.row_results
        for stage, sweep in enumerate(self.sweeps):
            if self.threading.layout.schedule is Schedule.DIRECT:
                self.sweep_alone(sweep)
            else:
                self.sweep_together(sweep, stage)
        results, finishing = list(body), self.is_due(len(self.sweeps))
        if per_row:
            with code.when(finishing & self.is_leader & (self.chunk == 0)):
                rows = Vector(self.frame, self.threading, self.counters, self.threading.rows)
                self.store(results[:per_row], 0, [rows])
        if results[per_row:]:
            with code.when(finishing & self.is_real):
                for batch in self.batches():
                    self.store(results[per_row:], per_row, [vector for _, vector in batch])
        params = [self.block, self.thread, *self.frame.arguments.values()]
        return ir.Procedure(params, ir.Block([*self.team.allocations(), *code.statements]))

    def is_due(self, stage: int) -> ir.Expr:
        return (self.stage == stage) | (self.chunks == 1)

    def evaluate(self, values: Sequence[ir.Expr], vector: Vector) -> list[list[ir.Expr]]:
        """`values` at each element of `vector`, with the states of that element's row."""
        return [
            vector.evaluate_at(lane, list(map(self.swept[lane % len(self.swept)], values)))
            for lane in range(vector.count)
        ]

    def store(self, values: Sequence[ir.Expr], first: int, vectors: Sequence[Vector]) -> None:
        evaluated = [self.evaluate(values, vector) for vector in vectors]  # all loads come first
        for vector, lanes in zip(vectors, evaluated, strict=True):
            for result, column in enumerate(zip(*lanes, strict=True), first):
                vector.write(result, column)

    def batches(self) -> Iterator[list[tuple[Index, Vector]]]:
        """Loop over this thread's part of the chunk, giving vectors with their positions.

        The members take vectors in turn: by whole batches, then singly, and last by the element.
        """
        code, team, threading = self.code, self.team, self.threading
        size, length = threading.batch, threading.positions

        def turn(number: Index, start: ir.Expr, length: int) -> tuple[Index, Vector]:
            offset = times(plus(times(number, team.size), team.member), length)
            position = code.index("position", start + offset)
            counters = [*self.counters, *self.frame.unravel(position, self.frame.reduced_extents)]
            return position, Vector(self.frame, threading, counters, length * threading.rows)

        vectors = code.let("vectors", self.count // length)
        turns = code.let("turns", team.share(vectors))
        in_batches = code.let("in_batches", (vectors >> team.bits) // size * size)
        if size > 1:
            with code.loop("turn", 0, in_batches, size) as first:
                yield [turn(plus(first, k), self.start, length) for k in range(size)]
        with code.loop("turn", in_batches if size > 1 else 0, turns) as number:
            yield [turn(number, self.start, length)]
        if length > 1:
            with code.loop("turn", 0, team.share(self.count % length)) as number:
                yield [turn(number, self.start + vectors * length, 1)]

    def sweep_alone(self, sweep: ir.Sweep) -> None:
        """An ordered fold is run as a CPU runs it in each lane."""
        (swept,), row = self.swept, Row(self.frame, self.counters, 0)
        ready = sweep.map_children(lambda child: child if child is sweep.fold else swept(child))
        state = row.run_sweeps(list(ready), Span(0, self.frame.row_length))
        swept.remember(sweep, ir.Tuple(row.evaluate(state)))

    def sweep_together(self, sweep: ir.Sweep, stage: int) -> None:
        code, team, fold = self.code, self.team, sweep.fold
        states = [Registers(code, fold.identity) for _ in self.swept]
        with code.when(self.is_due(stage)):
            for batch in self.batches():
                for state, elements in zip(states, self.by_row(sweep, batch), strict=True):
                    state.set(take_batch(code, fold, state.get(), elements))
        with code.when(self.stage > stage), code.loop("turn", 0, team.share(self.chunks)) as turn:
            for row, state in enumerate(states):
                places = self.partials(stage, row, turn * team.size + team.member)
                other = [code.load(t, *at) for t, at in zip(fold.state_dtypes, places, strict=True)]
                state.set(list(ir.apply(fold.combine, [*state.get(), *other])))
        team.merge(fold, states)

        merged = [state.get() for state in states]
        with code.when((self.stage == stage) & (self.chunks > 1) & self.is_leader):
            for row, fields in enumerate(merged):
                for at, field in zip(self.partials(stage, row, self.chunk), fields, strict=True):
                    code.store(*at, field)
        for swept, fields in zip(self.swept, merged, strict=True):
            swept.remember(sweep, ir.Tuple(fields))

    def by_row(self, sweep: ir.Sweep, batch: list[tuple[Index, Vector]]) -> list[list[Element]]:
        """The elements of `sweep` in `batch`, for each of the thread's rows."""
        rows, indexed = self.threading.rows, self.indexed
        elements: list[list[Element]] = [[] for _ in range(rows)]
        for turn, (position, vector) in enumerate(batch):
            for lane, values in enumerate(self.evaluate(sweep.elements, vector)):
                ahead, row = divmod(lane, rows)
                reach = turn * BLOCK * self.threading.positions + ahead if indexed else 0
                elements[row].append(Element(values, ir.as_expr(plus(position, ahead)), reach))
        return elements

    def partials(self, stage: int, row: int, chunk: Index) -> list[tuple[ir.Var, Index]]:
        """Where each field of a chunk's state is kept, for one of the thread's rows."""
        workspace = self.frame.address("partials", dtypes.uint8)
        sizes = [len(each.fold.identity) for each in self.sweeps]
        record = (self.number * self.chunks + chunk) * (self.threading.rows * sum(sizes))
        first = row * sum(sizes) + sum(sizes[:stage])
        return [(workspace, plus(record, first + k) * SLOT_BYTES) for k in range(sizes[stage])]
