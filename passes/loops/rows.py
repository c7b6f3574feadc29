"""Runs a row function on the rows in hand: what all schedules share.

A value that is one per row lives in a Cell. Schedules differ in how they visit `each` of their
rows, and in how they `take` single elements into a state.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from attrs import evolve, frozen

from anyfold import ir
from anyfold.dtypes import DataType
from anyfold.ir.writer import Index, plus, times
from anyfold.passes.loops import widths
from anyfold.passes.loops.frame import Frame, Span
from anyfold.passes.tuples import FieldPicker

_PAIRWISE_LEVELS = 64
_LONGEST_UNROLLED = 256  # operations a step; LLVM's time grows faster than a block's length


@frozen(eq=False, repr=False)
class Cell(ir.Expr):
    """A value on the stack: the one of a Row, or one for each row of a panel."""

    of: DataType
    pointer: ir.Var
    in_panel: bool

    def infer_type(self) -> ir.Type:
        return ir.PrimType(self.of)


State: TypeAlias = Sequence[Cell]


class Rows:
    """Rows that are reduced side by side."""

    capacity = 1

    def __init__(self, frame: Frame) -> None:
        self.frame, self.code = frame, frame.code

    def each(self, values: Sequence[ir.Expr]) -> Iterator[Row]:
        """Loop over the rows, in order to compute `values` for each."""
        raise NotImplementedError

    def tile_length(self, fold: ir.Fold) -> int | None:
        """How long a tile of `fold` is if these rows share it. None leaves tiling to `take`."""
        raise NotImplementedError

    def take(self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State) -> None:
        """Take the elements of `span` into `state`."""
        raise NotImplementedError

    def places(self, values: Sequence[ir.Expr], span: Span) -> Iterator[tuple[Row, Span]]:
        """Loop over every element, giving its row and a span that starts at it."""
        for k in self.frame.rounds(span.count):
            for row in self.each(values):
                yield row, Span(span.position(k), 1)

    def cells(self, dtypes: Sequence[DataType], count: int | None = None) -> State:
        count = count or self.capacity
        self.frame.stack_bytes += count * sum(dtype.itemsize for dtype in dtypes)
        in_panel = not isinstance(self, Row)
        return [Cell(t, self.code.allocate("state", t, count), in_panel) for t in dtypes]

    def assign(self, cells: State, values: Sequence[ir.Expr]) -> None:
        for row in self.each(values):
            row.store(cells, row.evaluate(values))

    def hold(self, values: Sequence[ir.Expr]) -> State:
        cells = self.cells([value.dtype for value in values])
        self.assign(cells, values)
        return cells

    def advance(self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State) -> None:
        """Take `span` into `state`, by tiles where the fold has them."""
        if fold.tile is None or (length := self.tile_length(fold)) is None:
            self.take(fold, elements, span, state)
            return
        for piece in self.frame.pieces(span, length):
            self.assign(state, self.run_tile(fold.tile, [*state, *elements], piece))

    def run_tile(self, tile: ir.Function, args: Sequence[ir.Expr], span: Span) -> list[ir.Expr]:
        bounds = ir.as_expr(plus(span.origin, span.start)), ir.as_expr(span.count)
        return self.run_sweeps(list(ir.apply(tile, [*args, self.frame.index, *bounds])), span)

    def sweep(
        self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, start: Sequence[ir.Expr] = ()
    ) -> State:
        """The state of `fold` over `span`."""
        state = self.hold(start or fold.identity)
        self.advance(fold, elements, span, state)
        return state

    def run_sweeps(
        self, values: Sequence[ir.Expr], span: Span, parked: Mapping[ir.Expr, int] = {}
    ) -> list[ir.Expr]:
        """`values`, with each Sweep run over `span` and replaced by its state.

        Each of `parked` is computed once, into the result that it names, and read from there.
        """
        run = _RunSweeps(self, span, parked)
        return [run(value) for value in values]

    def write_elements(self, values: Sequence[ir.Expr], first_result: int, span: Span) -> None:
        frame = self.frame
        values = values if frame.layout.short_row == 1 else self.hoist(values)
        for row, place in self.places(values, span):
            counters = [*row.counters, *frame.counters(place, place.start)]
            for result, value in enumerate(row.evaluate(values, place), first_result):
                frame.write(result, counters, value)

    def hoist(self, values: Sequence[ir.Expr]) -> list[ir.Expr]:
        """`values`, with the parts that do not vary along a row computed now."""
        finder = _FindInvariants(self.frame)
        finder.visit_expr(ir.Tuple([*values, self.frame.index]))
        if not finder.found:
            return list(values)
        replace = ir.ExprMutator()
        for value, cell in zip(finder.found, self.hold(list(finder.found)), strict=True):
            replace.remember(value, cell)
        return [replace(value) for value in values]


class Row(Rows):
    """One row, in scalar code. Inside a Lanes loop, that is one row or part of one for each lane.

    `counters` are those of the kept loops, and `slot` is the row's place in its panel.
    """

    def __init__(self, frame: Frame, counters: Sequence[Index], slot: Index) -> None:
        super().__init__(frame)
        self.counters, self.slot = counters, slot
        self.ahead: dict[ir.Var, ir.Expr] = {}  # how far on to prefetch each operand
        self.offsets: dict[tuple[Index, int], Index] = {}  # shared among a state's fields

    def each(self, values: Sequence[ir.Expr]) -> Iterator[Row]:
        yield self

    def tile_length(self, fold: ir.Fold) -> int | None:
        return fold.tile_length

    def take(self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State) -> None:
        if fold.order is ir.Order.PAIRWISE:
            self.take_pairwise(fold, elements, span, state)
            return
        stepped = list(ir.apply(fold.step, [*state, *elements, self.frame.index]))
        if isinstance(span.count, int) and len(widths.operations(stepped)) > _LONGEST_UNROLLED:
            span = evolve(span, count=ir.as_expr(span.count))
        for k in self.rounds(span):
            self.store(state, self.evaluate(stepped, span, k))

    def advance_in_registers(
        self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State
    ) -> None:
        """Like `advance`, for a `state` that waits in a panel: it is loaded and stored once."""
        held = self.hold(state)
        self.advance(fold, elements, span, held)
        self.assign(state, held)

    def rounds(self, span: Span) -> Iterator[Index]:
        """Loop over each k in `span`."""
        return self.frame.rounds(span.count)

    def take_pairwise(
        self, fold: ir.Fold, elements: Sequence[ir.Expr], span: Span, state: State
    ) -> None:
        """Counts in binary: while bit n of the count is set, level n holds a tree of 2^n."""
        code, count = self.code, ir.as_expr(span.count)
        levels = self.cells(fold.state_dtypes, _PAIRWISE_LEVELS)
        lifted = list(ir.apply(fold.step, [*fold.identity, *elements, self.frame.index]))

        def lowest_set_bit(number: ir.Expr) -> ir.Expr:
            return code.let("level", 63 - ir.clz(number & -number))

        def merge_with(level: ir.Expr) -> None:
            self.assign(state, list(ir.apply(fold.combine, [*self.load(levels, level), *state])))

        for k in self.rounds(evolve(span, count=count)):
            self.store(state, self.evaluate(lifted, span, k))
            carries = lowest_set_bit(ir.as_expr(k + 1))
            with code.loop("level", 0, carries) as level:
                merge_with(level)
            self.store(levels, self.load(state), carries)
        # The state is now the smallest tree.
        above, top = lowest_set_bit(count) + 1, 64 - ir.clz(count)
        with code.loop("level", above, top) as level, code.when(((count >> level) & 1) != 0):
            merge_with(level)

    def load(self, cells: State, slot: Index | None = None, count: int = 1) -> list[ir.Expr]:
        return [self.code.load(c.of, c.pointer, self._offset(c, slot), count) for c in cells]

    def store(self, cells: State, values: Sequence[ir.Expr], slot: Index | None = None) -> None:
        for cell, value in zip(cells, values, strict=True):
            self.code.store(cell.pointer, self._offset(cell, slot), value)

    def _offset(self, cell: Cell, slot: Index | None) -> Index:
        place = (self.slot if cell.in_panel else 0) if slot is None else slot
        key = place, cell.of.itemsize
        if key not in self.offsets:
            self.offsets[key] = times(*key)
        return self.offsets[key]

    def read(self, operand: ir.Var, counters: Sequence[Index]) -> ir.Expr:
        """An element as it is stored."""
        return self.frame.read(operand, counters, ahead=self.ahead.get(operand))

    def evaluate(
        self, values: Sequence[ir.Expr], span: Span | None = None, k: Index = 0
    ) -> list[ir.Expr]:
        """`values` for this row, at the k-th position of `span`."""
        read = _Read(self, span, k)
        return [read(value) for value in values]


class _Read(ir.ExprMutator):
    """Replaces operands and cells by loads of them."""

    def __init__(self, row: Row, span: Span | None, k: Index) -> None:
        self.row, self.span = row, span
        self.position = 0 if span is None else span.position(k)

    @functools.cached_property
    def counters(self) -> list[Index]:
        reduced = [] if self.span is None else self.row.frame.counters(self.span, self.position)
        return [*self.row.counters, *reduced]

    def visit_cell(self, cell: Cell) -> ir.Expr:
        return self.row.load([cell])[0]

    def visit_var(self, variable: ir.Var) -> ir.Expr:
        frame = self.row.frame
        if variable is frame.index:
            return ir.as_expr(plus(self.span.origin if self.span else 0, self.position))
        if variable not in frame.operands:
            return variable
        return frame.native_order(variable, self.row.read(variable, self.counters))


class _RunSweeps(FieldPicker):
    def __init__(self, rows: Rows, span: Span, parked: Mapping[ir.Expr, int]) -> None:
        self.rows, self.span, self.parked = rows, span, parked

    def visit_expr(self, node: ir.Expr) -> ir.Expr:
        value: ir.Expr = self.visit_default(node)
        if (result := self.parked.get(node)) is None:
            return value
        self.rows.write_elements([value], result, self.span)
        return self.rows.frame.read_back(result, node.dtype)

    def visit_cell(self, cell: Cell) -> ir.Expr:
        return cell

    def visit_sweep(self, sweep: ir.Sweep) -> ir.Expr:
        elements = self.rows.hoist([self(element) for element in sweep.elements])
        start = [self(value) for value in sweep.start]
        state = self.rows.sweep(sweep.fold, elements, self.span, start)
        self.span = evolve(self.span, is_reread=True)
        return ir.Tuple(state)


class _FindInvariants(ir.ExprFunctor):
    """Says whether a node varies along a row, and collects the greatest parts that do not."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.found: dict[ir.Expr, None] = {}

    def visit_cell(self, cell: Cell) -> bool:
        return False

    def visit_var(self, variable: ir.Var) -> bool:
        return self.frame.varies_in_row(variable)

    def visit_expr(self, node: ir.Expr) -> bool:
        children = [child for child in node.children() if isinstance(child, ir.Expr)]
        fixed = [child for child in children if not self(child)]
        if len(fixed) == len(children):
            return False
        self.found.update(dict.fromkeys(filter(self.is_worth_holding, fixed)))
        return True

    def is_worth_holding(self, value: ir.Expr) -> bool:
        if isinstance(value, Cell):
            return False
        return any(
            isinstance(n, Cell) or n in self.frame.operands
            for n in ir.walk(value)
            if isinstance(n, ir.Expr)
        )
