"""Takes a batch of elements into a state, in straight-line code.

The batch is in registers, so a tile that sweeps it twice does not read memory twice.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from anyfold import ir
from anyfold.ir.writer import Writer
from anyfold.passes.tuples import FieldPicker


class Element(NamedTuple):
    values: Sequence[ir.Expr]
    position: ir.Expr
    reach: int  # rises from element to element at least as fast as `position`, where that matters


def take_batch(
    code: Writer, fold: ir.Fold, state: Sequence[ir.Expr], batch: Sequence[Element]
) -> list[ir.Expr]:
    if fold.tile is None or len(batch) == 1:
        for element in batch:
            state = list(ir.apply(fold.step, [*state, *element.values, element.position]))
    else:
        for run in _runs(batch, fold.tile_length):
            state = list(_Tile(code, fold.tile, state, run)(fold.tile.body))
    return [code.let("state", field) for field in state]


def _runs(batch: Sequence[Element], length: int) -> Iterator[list[Element]]:
    """Runs of at most `length` elements, which also lie within `length` of their first."""
    run: list[Element] = []
    for element in batch:
        if run and (len(run) == length or element.reach - run[0].reach >= length):
            yield run
            run = []
        run.append(element)
    yield run


class _Tile(FieldPicker):
    """The body of a tile, with each Sweep in it replaced by its state over `run`."""

    def __init__(
        self, code: Writer, tile: ir.Function, state: Sequence[ir.Expr], run: Sequence[Element]
    ) -> None:
        self.code, self.run = code, run
        *self.per_element, start, count = tile.params[len(state) :]
        for param, field in zip(tile.params, state, strict=False):
            self.remember(param, code.let("state", field))
        self.remember(start, run[0].position)
        self.remember(count, ir.const(len(run)))

    def visit_var(self, variable: ir.Var) -> ir.Expr:
        return variable

    def visit_sweep(self, sweep: ir.Sweep) -> ir.Expr:
        values = ir.Function(self.per_element, ir.Tuple([self(x) for x in sweep.elements]))
        batch = [
            each._replace(values=list(ir.apply(values, [*each.values, each.position])))
            for each in self.run
        ]
        return ir.Tuple(take_batch(self.code, sweep.fold, sweep.fold.identity, batch))
