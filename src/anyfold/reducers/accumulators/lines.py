"""Ordered folds with a single result, whose runs stand in for the outputs that they lack.

Each run is folded in a lane of its own, on any thread, and the runs' states are then folded.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from anyfold import ir
from anyfold.ir import Expr, Order, rules
from anyfold.reducers.reducer import Reducer, State, leaves, map_state
from anyfold.reducers.trace import Run

SUBTREE = 256  # a power of two, so that each run is one subtree of a pairwise fold


class Line(Run):
    """All the elements of operands that have one axis. Indices start again in each of its runs."""

    @staticmethod
    def of(values: Sequence[Expr], keep: Expr | None = None, run: int = 0) -> Run:
        space = rules.broadcast_shapes(value.shape for value in values)

        def gather(fold: ir.Fold, elements: Sequence[Expr], start: Sequence[Expr]) -> Expr:
            return ir.Reduce(fold, elements, space, [0], True, start, run)

        kind = Run if run else Line
        return kind(tuple(values), ir.Iota(space), ir.const(0), ir.Extent(space[0]), gather, keep)

    def runs(self, length: int) -> Run:
        """Reducing this gives a state for each `length` elements."""
        return Line.of(self.values, self.keep, length)

    def state(self, reducer: Reducer, *values: Expr, initial: State = ()) -> State:
        if reducer.order is not Order.PAIRWISE:
            return super().state(reducer, *values, initial=initial)
        subtrees = self.runs(SUBTREE).state(reducer, *values)

        def lift(*fields: Expr) -> State:
            each = iter(fields)
            return map_state(lambda _: next(each), subtrees)

        return Run.state(Line.of(list(leaves(subtrees))), evolve(reducer, lift=lift))
