"""Moves views below elementwise operations, so that they never stand in the way of fusion.

rearrange((a + b), (1, 0))        (rearrange(a, (1, 0)) + rearrange(b, (1, 0)))
"""

from __future__ import annotations

from anyfold import ir
from anyfold.ir.views import rearrange

_ELEMENTWISE = (
    ir.Binary,
    ir.Cast,
    ir.Reinterpret,
    ir.Select,
    ir.Intrinsic,
    ir.ExternCall,
    ir.Lookup,
    ir.Check,
    ir.IntImm,
    ir.FloatImm,
    ir.Extreme,
)


def is_elementwise(node: ir.Node) -> bool:
    return isinstance(node, _ELEMENTWISE)


def sink_views(function: ir.Function) -> ir.Function:
    result: ir.Function = _Sink()(function)
    return result


def apply_view(view: ir.View, value: ir.Expr) -> ir.Expr:
    """The same view of another value."""
    if isinstance(view, ir.Rearrange):
        if isinstance(value, ir.Rearrange):
            axes = [None if axis is None else value.axes[axis] for axis in view.axes]
            return rearrange(value.value, axes)
        return rearrange(value, view.axes)
    return view.map_children(lambda child: value if child is view.value else child)


class _Sink(ir.ExprMutator):
    def visit_fold(self, node: ir.Fold) -> ir.Fold:
        return node

    def visit_view(self, node: ir.View) -> ir.Expr:
        sunk: ir.Expr = _Push(node)(self(node.value))
        # A view that stretches an axis of length 1 has nothing to pass down to.
        return sunk if sunk.type == node.type else apply_view(node, self(node.value))


class _Push(ir.ExprFunctor):
    """Applies one view to the operands under an elementwise expression."""

    def __init__(self, view: ir.View) -> None:
        self.view = view

    def visit_expr(self, node: ir.Expr) -> ir.Expr:
        view, rank = self.view, self.view.value.ndim
        if node.ndim == 0:
            return node
        if is_elementwise(node):
            return node.map_children(self)
        aligned = rearrange(node, [*[None] * (rank - node.ndim), *range(node.ndim)])
        if isinstance(view, ir.AxisView) and aligned.shape[view.axis] == 1:
            return node
        return apply_view(view, aligned)
