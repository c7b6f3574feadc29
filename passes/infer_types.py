"""Build the operations that were put off until their operands' types were known."""

from __future__ import annotations

from typing import Any

from anyfold import ir
from anyfold.passes.contents import contains


def infer_types(function: ir.Function) -> ir.Function:
    if not contains(function, ir.Deferred, ir.IncompleteType):
        return function
    result: ir.Function = _Inference()(function)
    return result


class _Inference(ir.ExprMutator):
    def visit_deferred(self, node: ir.Deferred) -> Any:
        return ir.as_expr(
            node.map_children(lambda c: self(c) if isinstance(c, ir.Expr) else c).expand()
        )

    def visit_let(self, node: ir.Let) -> Any:
        value = self(node.value)
        var = ir.Var(node.var.name, value.type)
        self.remember(node.var, var)
        return ir.Let(var, value, self(node.body))
