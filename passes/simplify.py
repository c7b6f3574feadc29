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
_SHARED = (ir.Expr, ir.Fold)


def simplify(function: ir.Function) -> ir.Function:
    """A smaller function with the same results. It suits a program before or after fusion."""
    result: ir.Function = _Simplify()(function)
    return result


def _is_constant(node: ir.Node) -> bool:
    return isinstance(node, (ir.IntImm, ir.FloatImm)) and not node.of.is_custom


class _Simplify(ir.ExprMutator):
    def __init__(self) -> None:
        self.distinct: dict[Any, ir.Node] = {}
        self.rivals: dict[int, dict[Any, ir.Reduce]] = {}  # of the same operands, by their folds

    def shared(self, node: ir.Node) -> ir.Node:
        """The first node to have come with these very children and fields."""
        return self.distinct.setdefault((type(node), _identify(node.field_values())), node)

    def folded(self, node: ir.Expr) -> ir.Node:
        is_constant = all(map(_is_constant, node.children())) and not node.dtype.is_custom
        # A NaN is left, as its bits could differ.
        if is_constant and (value := evaluate(node)[()]) == value:
            node = ir.const(value, node.dtype)
        return self.shared(node)

    def visit_var(self, node: ir.Var) -> ir.Node:
        return node

    def visit_int_imm(self, node: ir.IntImm | ir.FloatImm) -> ir.Node:
        return self.shared(node)

    visit_float_imm = visit_int_imm

    def visit_binary(self, node: ir.Binary) -> ir.Node:
        node = node.map_children(self)
        if type(node.b) is ir.IntImm and _RIGHT_IDENTITIES.get(type(node)) == node.b.value:
            return node.a
        return self.folded(node)

    def visit_tuple(self, node: ir.Tuple) -> ir.Node:
        return node.map_children(self)

    def visit_reduce(self, node: ir.Reduce) -> ir.Node:
        """Equal folds have different variables, so only comparing them shows that they are."""
        node = self.visit_default(node)
        first = self.distinct.setdefault((ir.Reduce, _identify(node.field_values()[1:])), node)
        if first is node:  # the usual case: nothing else reduces these operands in this way
            return node
        assert isinstance(first, ir.Reduce)
        if id(first) not in self.rivals:
            self.rivals[id(first)] = {ir.structural_key(first.fold): first}
        return self.rivals[id(first)].setdefault(ir.structural_key(node.fold), node)

    def visit_node(self, node: ir.Node) -> ir.Node:
        match node := self.visit_default(node):
            case ir.TupleGetItem(ir.Tuple(fields), index):
                return fields[index]
            case ir.Reinterpret(to, value) | ir.Cast(to, value, None, None) if value.dtype is to:
                return value
            case ir.Reinterpret(to, ir.Reinterpret(_, value)):
                return value if value.dtype is to else self.shared(ir.Reinterpret(to, value))
            case ir.Cast(_, _, None, None):
                return self.folded(node)
            case ir.Select(ir.IntImm(_, holds), a, b) if a.type == b.type:
                return a if holds else b
            case ir.Check(ir.IntImm(_, 1), _, value):
                return value
        return self.shared(node)


def _identify(value: Any) -> Any:
    """A key that is equal only for the very same children, and for constants of the same bits."""
    if type(value) is tuple:
        return tuple([id(x) if isinstance(x, _SHARED) else _identify(x) for x in value])
    return struct.pack("d", value) if type(value) is float else value
