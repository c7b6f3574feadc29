"""Removes the Checks that look only at lengths, so that no kernel reports a status for their sake.

    check((extent(n) == extent(m)), ValueError, x)        x

Whoever runs the program must make those checks first, as planning a call does.
"""

from __future__ import annotations

from typing import Any, TypeGuard

from anyfold import ir


def drop_shape_checks(function: ir.Function) -> ir.Function:
    """`function` without the nodes that `checks_only_shapes` picks out."""
    result: ir.Function = _Drop()(function)
    return result


def checks_only_shapes(node: ir.Node) -> TypeGuard[ir.Check]:
    """Whether `node` is a Check whose condition reads no tensor."""
    if not isinstance(node, ir.Check) or not isinstance(node.condition.type, ir.PrimType):
        return False
    return not any(isinstance(each, ir.Var | ir.Reduce) for each in ir.walk(node.condition))


class _Drop(ir.ExprMutator):
    def visit_fold(self, node: ir.Fold) -> ir.Fold:
        return node

    def visit_check(self, node: ir.Check) -> Any:
        return self(node.value) if checks_only_shapes(node) else node.map_children(self)
