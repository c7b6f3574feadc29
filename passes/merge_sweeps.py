"""Joins sweeps that do not depend on each other into one, so that memory is read once.

    (sweep(max, x)[0], sweep(sum, x)[0])        %1 = sweep(max * sum, x, x)
                                                (%1[0], %1[1])

Tiles are joined in the same way, level by level, down to one innermost loop.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence

from anyfold import dtypes, ir
from anyfold.passes.loops.along import LONGEST_LANE_TILE
from anyfold.passes.tuples import FieldPicker

_MOST_FIELDS = 64  # of a joined state; more would only spill


def merge_sweeps(function: ir.Function) -> ir.Function:
    """Expects a fused program. Sweeps whose order is fixed stay apart."""
    result: ir.Function = _MergeSweeps()(function)
    return result


class _MergeSweeps(ir.ExprMutator):
    def __init__(self) -> None:
        self.product = functools.cache(_product)  # a tile and its summary have the same sweeps

    def visit_function(self, node: ir.Function) -> ir.Function:
        join = _Join(_siblings(node.body), self.product)
        body = self(join(node.body) if join.groups else node.body)
        return node if body is node.body else ir.Function(node.params, body)


def _siblings(body: ir.Expr) -> list[list[ir.Sweep]]:
    """Groups of sweeps that have equally long chains of sweeps before them."""
    depths: dict[int, int] = {}
    levels: dict[int, list[list[ir.Sweep]]] = collections.defaultdict(lambda: [[]])
    for node in ir.walk(body, lambda node: not isinstance(node, ir.Fold | ir.Function)):
        depth = max((depths.get(id(child), 0) for child in node.children()), default=0)
        depths[id(node)] = depth + isinstance(node, ir.Sweep)
        if isinstance(node, ir.Sweep) and node.fold.order is ir.Order.ANY:
            groups = levels[depth]
            if sum(len(sweep.fold.identity) for sweep in groups[-1]) >= _MOST_FIELDS:
                groups.append([])
            groups[-1].append(node)
    return [group for groups in levels.values() for group in groups if len(group) > 1]


class _Join(FieldPicker):
    def __init__(self, groups: list[list[ir.Sweep]], product: Callable[..., ir.Fold]) -> None:
        self.product = product
        self.groups = {sweep: group for group in groups for sweep in group}

    def visit_fold(self, node: ir.Fold) -> ir.Fold:
        return node

    def visit_sweep(self, node: ir.Sweep) -> ir.Expr:
        if (group := self.groups.get(node)) is None:
            return node.map_children(self)
        elements = [self(element) for sweep in group for element in sweep.elements]
        fields = iter(ir.Sweep(self.product(*[sweep.fold for sweep in group]), elements))
        states = {sweep: ir.Tuple([next(fields) for _ in sweep.fold.identity]) for sweep in group}
        for sweep, state in states.items():
            self.remember(sweep, state)
        return states[node]


def _product(*folds: ir.Fold) -> ir.Fold:
    """The fold that runs all of `folds` side by side, each on elements of its own."""

    def variables(name: str, models: Sequence[ir.Expr]) -> list[ir.Var]:
        return [ir.Var(name, model.type) for model in models]

    def function(params: Sequence[Sequence[ir.Var]], results: Sequence[ir.Expr]) -> ir.Function:
        fields = [field for result in results for field in result]
        return ir.Function([param for group in params for param in group], ir.Tuple(fields))

    a, b = ([variables(name, fold.identity) for fold in folds] for name in "ab")
    x = [variables("x", fold.step.params[len(fold.identity) : -1]) for fold in folds]
    index, start, count = (ir.Var(name, dtypes.int64) for name in ("index", "start", "count"))
    parts = list(zip(folds, a, b, x, strict=True))
    step = function([*a, *x, [index]], [ir.apply(f.step, [*s, *e, index]) for f, s, _, e in parts])
    combine = function([*a, *b], [ir.apply(f.combine, [*s, *t]) for f, s, t, _ in parts])
    identity = [value for fold in folds for value in fold.identity]

    # Long tiles go outside short ones. Among their own kind, the shortest suits them all.
    lengths = [fold.tile_length for fold in folds if fold.tile is not None]
    if not lengths:
        return ir.Fold(identity, step, combine)
    length = min([n for n in lengths if n > LONGEST_LANE_TILE] or lengths)
    run = index, start, count
    absorbed, summaries = [], []
    for fold, state, _, elements in parts:
        own: ir.Expr = ir.Sweep(fold, elements)
        if fold.tile is not None and fold.tile_length >= length:
            if fold.summary is None:
                absorbed.append(ir.apply(fold.tile, [*state, *elements, *run]))
                continue
            own = ir.apply(fold.summary, [*elements, *run])
        absorbed.append(ir.apply(fold.combine, [*state, *own]))
        summaries.append(own)
    tile = function([*a, *x, run], absorbed)
    summary = function([*x, run], summaries) if len(summaries) == len(folds) else None
    return ir.Fold(identity, step, combine, ir.Order.ANY, tile, length, summary)
