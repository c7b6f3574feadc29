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
from typing import NamedTuple

from anyfold import ir
from anyfold.ir.writer import Index, over, pieces_in, plus, pointer, times
from anyfold.passes.layout import SHORT
from anyfold.passes.loops import widths
from anyfold.passes.loops.frame import Frame, Span
from anyfold.passes.loops.panel import Panel
from anyfold.passes.loops.rows import Cell, Row, State
from anyfold.passes.partition import GRID_GRANULE, PANEL_GRANULE

_LINE_LOOP, _COLUMN_LOOP = -3, -2  # the last loop is that along a row
_MOST_STAGED = 8  # values in one stage, each of which takes room on the stack


class _Strip(NamedTuple):
    """Some columns from the `first` on. From `slot` on, each line has `width` slots for them."""

    first: ir.Expr
    active: ir.Expr
    width: ir.Expr
    slot: ir.Expr


class Grid(Panel):
    """The panel of the task with this `number`: `count` columns of `lines` lines.

    It is cut into strips that are two registers wide. The last may be `narrow`, which earns its
    code only where registers are long. `widest` bounds the lines, and the positions in a slab.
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
        self.narrow = self.strip // 2 if self.strip > 2 * SHORT else self.strip

    def strips(self) -> Iterator[_Strip]:
        with self.code.loop("strip", 0, self.count, self.strip) as first:
            active = self.code.let("active", ir.minimum(self.count - first, self.strip))
            width = self.code.let("width", ir.where(active > self.narrow, self.strip, self.narrow))
            yield _Strip(first, active, width, first * self.widest)

    def each(self, values: Sequence[ir.Expr]) -> Iterator[Row]:
        """Where padding may be touched, a strip's slots are one run, whatever their lines."""
        if not self.may_stray(values):
            yield from self.each_real(self.strip)
            return
        code, padded = self.code, (self.lines + GRID_GRANULE - 1) // GRID_GRANULE * GRID_GRANULE
        for strip in self.strips():
            with (
                code.loop("vector", 0, padded * strip.width, self.strip) as first,
                code.lanes(self.strip) as lane,
            ):
                yield Row(self.frame, (), strip.slot + first + lane)

    def each_real(self, lanes: int) -> Iterator[Row]:
        code, (*outer, first_line, first_column) = self.code, self.counters
        for strip in self.strips():
            with (
                code.loop("line", 0, self.lines) as line,
                code.lanes(self.strip, strip.active) as lane,
            ):
                counters = [*outer, first_line + line, first_column + strip.first + lane]
                yield Row(self.frame, counters, strip.slot + line * strip.width + lane)

    def tile_length(self, fold: ir.Fold) -> int | None:
        """A slab holds whole tiles, unless the fold has no order and they may be cut short."""
        is_ordered = fold.order is not ir.Order.ANY
        return fold.tile_length if is_ordered and fold.tile_length > self.widest else None

    def take(self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State) -> None:
        code, lines = self.code, widths.grid_lines(fold, elements, self.strip, self.frame.target)
        tile = fold.tile_length if 0 < fold.tile_length <= self.widest else 1
        for slab in self.frame.pieces(span, self.widest // tile * tile):
            stages = _Lines(self, slab), _Columns(self, slab)
            with code.after(stages[0].fill):
                for strip in self.strips():
                    with code.after(partial(stages[1].fill, strip)):
                        for block in self.blocks(stages, strip, lines):
                            block.advance_in_registers(fold, elements, slab, state)

    def blocks(self, stages: Sequence[_Stage], strip: _Strip, lines: int) -> Iterator[_Block]:
        """Cover a strip with vectors of so many `lines`, in code for each width."""
        code = self.code
        for width in sorted({self.strip, self.narrow}):
            with code.when(strip.width == width), code.loop("line", 0, self.lines, lines) as line:
                # Lines past the last repeat it.
                in_hand = [ir.minimum(line + n, self.lines - 1) for n in range(lines)]
                with code.lanes(lines * width) as lane:
                    slot = strip.slot + line * width + lane
                    yield _Block(stages, slot, in_hand, over(lane, width), lane % width)


class _Stage:
    """Values over a slab, for each of `breadth` places along the loop `own`.

    They are computed from the operands that stay the same along the other loop. The stage
    `is_lengthwise` if all of those lie close together along the slab.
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

    def read(self, buffer: Cell, k: Index, block: _Block) -> ir.Expr:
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

    def __init__(self, grid: Grid, slab: Span) -> None:
        super().__init__(grid, slab, _LINE_LOOP, grid.widest)

    def read(self, buffer: Cell, k: Index, block: _Block) -> ir.Expr:
        row = self.grid.row(0)
        value, *others = (row.load([buffer], self.slot(line, k))[0] for line in block.lines)
        for n, other in enumerate(others, 1):
            value = ir.where(block.own_line == n, other, value)
        return value

    def fill(self) -> None:
        self.compute(self.allocate(), 0, self.grid.lines)


class _Columns(_Stage):
    """A vector of values for the columns of one strip."""

    def __init__(self, grid: Grid, slab: Span) -> None:
        super().__init__(grid, slab, _COLUMN_LOOP, grid.strip)

    def read(self, buffer: Cell, k: Index, block: _Block) -> ir.Expr:
        offset = times(plus(times(k, self.breadth), block.own_column), buffer.of.itemsize)
        # Nothing is fetched, but the hint marks a loop whose addresses are worth simplifying.
        load = ir.Load(buffer.of, buffer.pointer, ir.as_expr(offset), ahead=ir.const(0))
        return self.code.let("v", load)

    def fill(self, strip: _Strip) -> None:
        grid, code, buffers, row = self.grid, self.code, self.allocate(), self.grid.row(0)
        # Stray subnormals in the padding would be slow.
        with (
            code.when(strip.active < grid.strip),
            code.loop("k", 0, self.slab.count) as k,
            code.lanes(grid.strip) as lane,
        ):
            row.store(buffers, [ir.const(0, x.of) for x in buffers], k * grid.strip + lane)
        if not self.is_lengthwise:
            self.compute(buffers, strip.first, strip.active)
            return
        # Compute them as the operands lie, and then transpose, a few positions at a time.
        lengthwise = grid.cells([cell.of for cell in buffers], self.breadth * grid.widest)
        self.compute(lengthwise, strip.first, strip.active)
        with (
            code.loop("k", 0, self.slab.count, SHORT) as k,
            code.lanes(grid.strip, strip.active) as lane,
        ):
            runs = row.load(lengthwise, self.slot(lane, k), SHORT)
            for n in range(SHORT):
                values = [ir.Shuffle(run, [n]) for run in runs]
                row.store(buffers, values, (k + n) * grid.strip + lane)


class _Block(Row):
    """A vector of a few `lines` of a strip. It reads no operand, but only the stages.

    `own_line` is a lane's place among those lines, and `own_column` its place in the strip.
    """

    def __init__(
        self,
        stages: Sequence[_Stage],
        slot: Index,
        lines: Sequence[Index],
        own_line: Index,
        own_column: Index,
    ) -> None:
        super().__init__(stages[0].grid.frame, (), slot)
        self.stages, self.lines = stages, lines
        self.own_line, self.own_column = own_line, own_column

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
                return stage.read(buffer, self.k, self.block)
        return node if isinstance(node, Cell) else self.visit_default(node)


class _Inputs(ir.ExprFunctor):
    """The variables and cells that an expression needs."""

    def visit_expr(self, node: ir.Expr) -> frozenset[ir.Expr]:
        if isinstance(node, ir.Var | Cell):
            return frozenset([node])
        return frozenset().union(*map(self, node.children()))
