"""Folds constants, drops operations that change nothing, and shares equal subexpressions.

    ((x * 1) + (2 + 3)) * ((x << 0) + 5)        %1 = (x + 5)
                                                (%1 * %1)

No rewrite here may change a bit of any result, so floats keep even their `+ 0`.
"""

from __future__ import annotations

import struct
from typing import Any

from anyfold import ir
from anyfold.ir.evaluate import evaluate

_RIGHT_IDENTITIES = {ir.Add: 0, ir.Sub: 0, ir.Mul: 1, ir.Div: 1, ir.BitOr: 0, ir.BitXor: 0}
_RIGHT_IDENTITIES |= {ir.ShiftLeft: 0, ir.ShiftRight: 0}


def simplify(function: ir.Function) -> ir.Function:
    result: ir.Function = _Simplify()(function)
    return result


def _is_constant(node: ir.Node) -> bool:
    return isinstance(node, ir.IntImm | ir.FloatImm) and not node.of.is_custom


class _Simplify(ir.ExprMutator):
    def __init__(self) -> None:
        self.distinct: dict[Any, ir.Node] = {}

    def visit_var(self, node: ir.Var) -> ir.Expr:
        return node

    def visit_node(self, node: ir.Node) -> ir.Node:
        node = self.rewrite(self.visit_default(node))
        if isinstance(node, ir.Var):
            return node
        return self.distinct.setdefault((type(node), _identify(node.field_values())), node)

    def rewrite(self, node: ir.Node) -> ir.Node:
        match node:
            case ir.TupleGetItem(ir.Tuple(fields), index):
                return fields[index]
            case ir.Reinterpret(to, ir.Reinterpret(_, value)):
                return ir.reinterpret(value, to)
            case ir.Reinterpret(to, value) | ir.Cast(to, value, None, None) if value.dtype is to:
                return value
            case ir.Binary(a, ir.IntImm(_, n)) if _RIGHT_IDENTITIES.get(type(node)) == n:
                return a
            case ir.Select(ir.IntImm(_, holds), a, b) if a.type == b.type:
                return a if holds else b
            case ir.Check(ir.IntImm(_, 1), _, value):
                return value
            case ir.Binary() | ir.Cast(_, _, None, None) if all(map(_is_constant, node.children())):
                if not node.dtype.is_custom and (value := evaluate(node)[()]) == value:
                    return ir.const(value, node.dtype)  # a NaN is left, as its bits could differ
        return node


def _identify(value: Any) -> Any:
    """A key that is equal only for the very same children, and for constants of the same bits."""
    if isinstance(value, ir.Expr | ir.Fold):
        return id(value)
    if isinstance(value, tuple | list):
        return tuple(map(_identify, value))
    return struct.pack("d", value) if isinstance(value, float) else value
