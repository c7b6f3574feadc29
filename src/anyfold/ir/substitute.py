"""Free variables, and replacing them: in types, expressions and statements alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from anyfold.ir.expr import Expr, Let, Var
from anyfold.ir.functor import NodeMutator
from anyfold.ir.kinds import as_kind
from anyfold.ir.node import IRTypeError, Node, walk
from anyfold.ir.tensor import Fold, Function
from anyfold.ir.types import Dim, DimExpr, Type, Unique, combine_dims

_NONE: frozenset[Node] = frozenset()


def free_variables(root: Node) -> frozenset[Node]:
    """The Vars, type variables and holes in `root` that nothing in it binds."""
    free: dict[int, frozenset[Node]] = {}
    for node in walk(root):
        found = _NONE.union(*[free[id(child)] for child in node.children()])
        if isinstance(node, Var | Unique):
            found |= {node}
        found = found.difference(node.bound())
        free[id(node)] = found | free[id(node.value)] if isinstance(node, Let) else found
    return free[id(root)]


class _Substitute(NodeMutator):
    def __init__(self, mapping: Mapping[Any, Any]) -> None:
        self.mapping = mapping
        self.exposed: frozenset[Node] | None = None
        for variable, value in mapping.items():
            self.remember(variable, value)

    def visit_node(self, node: Node) -> Node:
        bound = node.bound()
        if not bound or not any(self.clashes(variable) for variable in bound):
            return node.map_children(self)
        # A binder hides its variables from the mapping, and gives up those that it would capture.
        # Variables from outside it may have new types, and must be the same objects inside.
        inner = {each: self(each) for each in free_variables(node).difference(bound)}
        for variable in filter(self.captures, bound):
            inner[variable] = variable.map_children(_Substitute(inner)).replace()
        rebuilt = node.map_children(_Substitute(inner))
        if isinstance(node, Let) and isinstance(rebuilt, Let):  # its value is outside its scope
            return Let(rebuilt.var, self(node.value), rebuilt.body)
        return rebuilt

    def visit_dim_expr(self, node: DimExpr) -> Dim:
        rebuilt = node.map_children(self)
        return node if rebuilt is node else combine_dims(rebuilt.op, rebuilt.a, rebuilt.b)

    def clashes(self, variable: Node) -> bool:
        return variable in self.mapping or self.captures(variable)

    def captures(self, variable: Node) -> bool:
        if self.exposed is None:
            values = self.mapping.values()
            nodes = [n for v in values for n in (v if type(v) is tuple else [v])]
            self.exposed = _NONE.union(*[free_variables(n) for n in nodes if isinstance(n, Node)])
        return variable in self.exposed


class _SubstituteValues(_Substitute):
    """Skips what cannot mention a Var from outside."""

    def visit_type(self, node: Type) -> Type:
        return node

    def visit_fold(self, node: Fold) -> Fold:
        return node


def bind(type: Any, mapping: Mapping[Any, Any]) -> Any:
    """A type, or any other node, with its free variables replaced. Nothing is captured.

    A type variable takes what its kind says: a type, a dtype, a shape or a dimension.
    """
    if stray := [each for each in mapping if not isinstance(each, Var | Unique)]:
        raise IRTypeError(f"only variables can be bound, not {stray[0]!r}")
    values = {
        variable: value if isinstance(variable, Var) else as_kind(variable.kind, value)
        for variable, value in mapping.items()
    }
    only_values = all(isinstance(variable, Var) for variable in mapping)
    return (_SubstituteValues if only_values else _Substitute)(values)(type)


def apply(function: Function, args: Sequence[Expr]) -> Any:
    """The body of `function`, with `args` in place of its parameters."""
    return _SubstituteValues(dict(zip(function.params, args, strict=True)))(function.body)
