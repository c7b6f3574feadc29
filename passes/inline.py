"""Replace names, calls and fields of tuples by the values that they stand for."""

from __future__ import annotations

from typing import Any

from anyfold import ir


def inline(function: ir.Function) -> ir.Function:
    result: ir.Function = _Inliner()(function)
    return result


class _Inliner(ir.ExprMutator):
    def visit_let(self, node: ir.Let) -> Any:
        self.remember(node.var, self(node.value))
        return self(node.body)

    def visit_tuple_get_item(self, node: ir.TupleGetItem) -> Any:
        whole = self(node.tuple_value)
        return whole.fields[node.index] if isinstance(whole, ir.Tuple) else self.visit_default(node)
