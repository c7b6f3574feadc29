"""The schedule for rows that form a grid, as a matrix product's do.

Each operand is shared either by a whole line of the grid or by a whole column. So whatever is
computed from one kind alone is computed once, into a stage on the stack.

    for slab in pieces(row, 128)
      left[line, k] = decode(a[line, k])
      for strip in panel
        right[k, column] = decode(b[k, column])
        for a few lines, and the strip's columns, in lanes
          for k in slab { state[line, column] += left[line, k] * right[k, column] }
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from anyfold import ir
from anyfold.ir.writer import Index, over, pieces_in, plus, pointer, times
from anyfold.passes.layout import SHORT
from anyfold.passes.loops import widths
from anyfold.passes.loops.frame import Frame, Span
from anyfold.passes.loops.panel import Panel
from anyfold.passes.loops.rows import Cell, Row, State
from anyfold.passes.partition import GRID_GRANULE, PANEL_GRANULE

_LINE_LOOP, _COLUMN_LOOP = -3, -2  # the last loop is that along a row
_MOST_STAGED = 8


class Grid(Panel):
    """The panel of the task with this `number`: `count` columns of `lines` lines.

    It is cut into strips that are two registers wide. `widest` bounds both the lines, and the
    positions in a slab.
    """

    def __init__(self, frame: Frame, number: ir.Expr, widest: int) -> None:
        code, sheets, sides = frame.code, frame.kept_extents[:-2], frame.kept_extents[-2:]
        steps: list[Index] = [frame.integer("panel_lines"), PANEL_GRANULE]
        cuts = list(zip(sides, steps, strict=True))
        panels = [code.index("panels", pieces_in(side, step)) for side, step in cuts]
        counters, counts = frame.unravel(number, [*sheets, *panels]), []
        for depth, (side, step) in enumerate(cuts, len(sheets)):
            counters[depth] = code.index("first", times(counters[depth], step))
            counts.append(code.let("count", ir.minimum(side - counters[depth], step)))
        super().__init__(frame, counters, counts[1], widest)
        self.lines, self.capacity = counts[0], widest * PANEL_GRANULE
        self.strip = 2 * widths.modest_lanes(frame.target)

    def slot(self, line: Index, strip_start: Index) -> Index:
        """Where a line of a strip begins. The strip's next line follows it."""
        return plus(times(strip_start, self.widest), times(line, self.strip))

    def at(self, line: Index, column: Index) -> list[Index]:
        *outer, first_line, first_column = self.counters
        return [*outer, plus(first_line, line), plus(first_column, column)]

    def each(self, values: Sequence[ir.Expr]) -> Iterator[Row]:
        if not self.may_stray(values):
            yield from self.each_real(self.strip)
            return
        code, padded = self.code, (self.lines + GRID_GRANULE - 1) // GRID_GRANULE * GRID_GRANULE
        with (
            code.loop("strip", 0, self.count, self.strip) as column,
            code.loop("line", 0, padded) as line,
            code.lanes(self.strip) as lane,
        ):
            yield Row(self.frame, (), plus(self.slot(line, column), lane))

    def each_real(self, lanes: int) -> Iterator[Row]:
        for column, active in self.strips(self.count):
            with self.code.loop("line", 0, self.lines) as line:
                for lane in self.strip_lanes(active):
                    counters = self.at(line, plus(column, lane))
                    yield Row(self.frame, counters, plus(self.slot(line, column), lane))

    def strips(self, count: Index) -> Iterator[tuple[Index, ir.Expr]]:
        """Cover `range(count)`, giving where each strip starts and how much of it is real."""
        with self.code.loop("strip", 0, count, self.strip) as first:
            yield first, self.code.let("active", ir.minimum(count - first, self.strip))

    def strip_lanes(self, active: ir.Expr | None = None) -> Iterator[Index]:
        with self.code.lanes(self.strip, active) as lane:
            yield lane

    def tile_length(self, fold: ir.Fold) -> int | None:
        """A slab holds whole tiles, unless the fold has no order and they may be cut short."""
        is_ordered = fold.order is not ir.Order.ANY
        return fold.tile_length if is_ordered and fold.tile_length > self.widest else None

    def take(self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State) -> None:
        code, strip = self.code, self.strip
        lines = widths.grid_lines(fold, elements, strip, self.frame.target)
        tile = fold.tile_length if 0 < fold.tile_length <= self.widest else 1
        for slab in self.frame.pieces(span, self.widest // tile * tile):
            left, right = _Lines(self, slab), _Columns(self, slab)
            with code.after(left.fill):
                for column, active in self.strips(self.count):
                    with (
                        code.after(partial(right.fill, column, active)),
                        code.loop("line", 0, self.lines, lines) as line,
                    ):
                        left.in_hand = [ir.minimum(line + n, self.lines - 1) for n in range(lines)]
                        with code.lanes(lines * strip) as lane:
                            block = _Block((left, right), self.slot(line, column), lane)
                            held = block.hold(state)
                            block.advance(fold, elements, slab, held)
                            block.assign(state, held)


class _Stage:
    """Values over a slab, for each of `breadth` places along the loop `own`.

    They are computed from the operands that stay the same along the other loop.
    """

    def __init__(self, grid: Grid, slab: Span, own: int, breadth: int) -> None:
        self.grid, self.code, self.slab = grid, grid.code, slab
        self.own, self.breadth = own, breadth
        frame, other = grid.frame, _LINE_LOOP + _COLUMN_LOOP - own
        self.operands = {
            operand: access.strides
            for operand, access in zip(frame.operands, frame.layout.accesses, strict=False)
            if frame.varies_in_row(operand) and access.strides[other] == 0
        }
        self.is_lengthwise = all(strides[-1] is not None for strides in self.operands.values())
        self.values: list[ir.Expr] = []
        self.buffers: dict[Hashable, Cell] = {}

    def buffer(self, value: ir.Expr) -> Cell | None:
        """Where `value` will be found. Once the stage is crowded, it takes only bare operands."""
        if (key := ir.structural_key(value)) not in self.buffers:
            if len(self.buffers) >= _MOST_STAGED and not isinstance(value, ir.Var):
                return None
            self.buffers[key] = Cell(value.dtype, pointer("staged", value.dtype), in_panel=True)
            self.values.append(value)
        return self.buffers[key]

    def read(self, buffer: Cell, k: Index, lane: Index) -> ir.Expr:
        """A lane's value at the k-th position of the slab."""
        raise NotImplementedError

    def allocate(self) -> State:
        count = self.breadth * self.grid.widest
        for cell in self.buffers.values():
            self.code.add(ir.Allocate(cell.pointer, cell.of, count))
            self.grid.frame.stack_bytes += count * cell.of.itemsize
        return list(self.buffers.values())

    def slot(self, place: Index, k: Index) -> Index:
        """Where `compute` puts a value. They lie as the operands do."""
        if self.is_lengthwise:
            return plus(times(place, self.grid.widest), k)
        return plus(times(k, self.breadth), place)

    def compute(self, buffers: State, first: Index, count: Index) -> None:
        """Fill `buffers` for `count` places from the `first` on."""
        grid, sides = self.grid, (count, self.slab.count)
        slow, fast = sides if self.is_lengthwise else sides[::-1]
        with self.code.loop("outer", 0, slow) as outer:
            for start, lane in grid.masked_vectors(0, fast, grid.strip):
                inner = plus(start, lane)
                place, k = (outer, inner) if self.is_lengthwise else (inner, outer)
                counters = list(grid.counters)
                counters[self.own + 1] = plus(counters[self.own + 1], first, place)
                row = Row(grid.frame, counters, self.slot(place, k))
                row.store(buffers, row.evaluate(self.values, self.slab, k))


class _Lines(_Stage):
    """A value for each line. They are read singly, so they may lie either way."""

    in_hand: Sequence[Index]  # the lines of the block that is being written

    def __init__(self, grid: Grid, slab: Span) -> None:
        super().__init__(grid, slab, _LINE_LOOP, grid.widest)

    def read(self, buffer: Cell, k: Index, lane: Index) -> ir.Expr:
        row = self.grid.row(0)
        value, *others = (row.load([buffer], self.slot(line, k))[0] for line in self.in_hand)
        for n, other in enumerate(others, 1):
            value = ir.where(over(lane, self.grid.strip) == n, other, value)
        return value

    def fill(self) -> None:
        self.compute(self.allocate(), 0, self.grid.lines)


class _Columns(_Stage):
    """A vector of values for the columns of one strip."""

    def __init__(self, grid: Grid, slab: Span) -> None:
        super().__init__(grid, slab, _COLUMN_LOOP, grid.strip)

    def read(self, buffer: Cell, k: Index, lane: Index) -> ir.Expr:
        offset = times(plus(times(k, self.breadth), lane % self.breadth), buffer.of.itemsize)
        # Nothing is fetched, but the hint marks a loop whose addresses are worth simplifying.
        load = ir.Load(buffer.of, buffer.pointer, ir.as_expr(offset), ahead=ir.const(0))
        return self.code.let("v", load)

    def fill(self, column: Index, active: ir.Expr) -> None:
        grid, code, buffers, row = self.grid, self.code, self.allocate(), self.grid.row(0)
        # Stray subnormals in the padding would be slow.
        with code.when(active < grid.strip), code.loop("k", 0, self.slab.count) as k:
            for lane in grid.strip_lanes():
                row.store(buffers, [ir.const(0, x.of) for x in buffers], k * grid.strip + lane)
        if not self.is_lengthwise:
            self.compute(buffers, column, active)
            return
        lengthwise = grid.cells([cell.of for cell in buffers], self.breadth * grid.widest)
        self.compute(lengthwise, column, active)
        with code.loop("k", 0, self.slab.count, SHORT) as k:
            for lane in grid.strip_lanes(active):
                runs = row.load(lengthwise, self.slot(lane, k), SHORT)
                for n in range(SHORT):
                    values = [ir.Shuffle(run, [n]) for run in runs]
                    row.store(buffers, values, (k + n) * grid.strip + lane)


class _Block(Row):
    """A vector of a few lines of a strip. It reads no operand, but only the stages."""

    def __init__(self, stages: Sequence[_Stage], first_slot: Index, lane: Index) -> None:
        super().__init__(stages[0].grid.frame, (), plus(first_slot, lane))
        self.stages, self.lane = stages, lane

    def rounds(self, span: Span) -> Iterator[Index]:
        """No span here is empty. Told so, LLVM need not branch round the loop."""
        return self.frame.rounds(ir.maximum(ir.as_expr(span.count), 1))

    def evaluate(
        self, values: Sequence[ir.Expr], span: Span | None = None, k: Index = 0
    ) -> list[ir.Expr]:
        if span is not None:
            place = self.code.index("k", span.position(k) - self.stages[0].slab.start)
            values = list(map(_ReadStaged(self, place), values))
        return super().evaluate(values, span, k)


class _ReadStaged(ir.ExprMutator):
    """Replaces the greatest parts that need only one stage's operands by loads from that stage."""

    def __init__(self, block: _Block, k: Index) -> None:
        self.block, self.k, self.inputs = block, k, _Inputs()

    def visit_expr(self, node: ir.Expr) -> ir.Expr:
        for stage in self.block.stages if (inputs := self.inputs(node)) else ():
            if inputs.issubset(stage.operands) and (buffer := stage.buffer(node)) is not None:
                return stage.read(buffer, self.k, self.block.lane)
        return node if isinstance(node, Cell) else self.visit_default(node)


class _Inputs(ir.ExprFunctor):
    """The variables and cells that an expression needs."""

    def visit_expr(self, node: ir.Expr) -> frozenset[ir.Expr]:
        if isinstance(node, ir.Var | Cell):
            return frozenset([node])
        return frozenset().union(*map(self, node.children()))
