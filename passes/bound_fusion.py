"""Sends a value through memory where fusion would compute it again and again.

Fusion copies elementwise work into each loop that needs it. In a chain of n reductions, each of
which reads what the ones before it left, that makes n * n / 2 copies:

    y1 = y0 - max(y0)        y1 = y0 - max(y0)
    y2 = y1 - max(y1)        y2 = rearrange(y1 - max(y1), (0, 1))
    ...                      ...

So every few loops, the chain is cut by a view that changes nothing. Fusion stops at views.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from typing import Any

from anyfold import ir
from anyfold.passes.contents import all_nodes, is_elementwise, outside_folds

_MOST_LOOPS = 6  # that may compute one value; a layer norm of a softmax stays whole
_CHEAP = 16  # the longest chain of operations that any number of loops may repeat


def bound_fusion(function: ir.Function) -> ir.Function:
    """Expects views that have been sunk, or the cuts would be moved."""
    if sum(isinstance(node, ir.Reduce | ir.View) for node in all_nodes(function)) < _MOST_LOOPS:
        return function
    nodes = list(outside_folds(function.body))
    result: ir.Function = _Cut(_cuts(nodes))(function)
    return result


def _cuts(nodes: Sequence[ir.Node]) -> set[int]:
    """The ids of the values to cut at. `nodes` are listed children first."""
    levels: dict[int, int] = collections.defaultdict(int)  # how many reductions come before
    lengths: dict[int, int] = collections.defaultdict(int)  # of the chain of elementwise work
    for node in nodes:
        children = list(map(id, node.children()))
        before = max(map(levels.__getitem__, children), default=0)
        levels[id(node)] = before + isinstance(node, ir.Reduce)
        if is_elementwise(node):
            lengths[id(node)] = 1 + max(map(lengths.__getitem__, children), default=0)

    cuts = set()
    loops: dict[int, set[Hashable]] = collections.defaultdict(set)  # those that need each value
    for node in reversed(nodes):
        users = loops.pop(id(node), {"results"})
        if isinstance(node, ir.Reduce):  # siblings will share a loop
            users = {(levels[id(node)], node.space, node.axes)}
        elif not is_elementwise(node) or lengths[id(node)] <= _CHEAP:
            users = {id(node.value) if isinstance(node, ir.View) else "results"}
        elif len(users) > _MOST_LOOPS:
            cuts.add(id(node))
            users = {id(node)}
        for child in node.children():
            loops[id(child)] |= users
    return cuts


class _Cut(ir.ExprMutator):
    def __init__(self, cuts: set[int]) -> None:
        self.cuts = cuts

    def visit_fold(self, node: ir.Fold) -> ir.Fold:
        return node

    def visit_expr(self, node: ir.Expr) -> Any:
        value = self.visit_default(node)
        is_cut = id(node) in self.cuts and isinstance(value.type, ir.TensorType)
        return ir.Rearrange(value, range(value.ndim)) if is_cut else value
