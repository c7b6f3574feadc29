"""Free variables, and replacing them: in types, expressions and statements alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from anyfold.ir.expr import Expr, Let, Var
from anyfold.ir.functor import NodeMutator
from anyfold.ir.node import IRTypeError, Node, walk
from anyfold.ir.tensor import Fold, Function
from anyfold.ir.types import Type, Unique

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


def bind(node: Any, mapping: Mapping[Any, Any]) -> Any:
    """`node` with its free variables replaced as `mapping` says. Nothing is captured.

    A type variable takes what its kind says: a type, a dtype, a shape or a dimension.
    """
    for variable, value in mapping.items():
        if not isinstance(variable, Var | Unique):
            raise IRTypeError(f"only variables can be bound, not {variable!r}")
        if getattr(variable, "kind", None) == "type" and not isinstance(value, Type):
            raise IRTypeError(f"{variable} stands for a type, not for {value!r}")
    only_values = all(isinstance(variable, Var) for variable in mapping)
    return (_SubstituteValues if only_values else _Substitute)(mapping)(node)


def apply(function: Function, args: Sequence[Expr]) -> Any:
    """The body of `function`, with `args` in place of its parameters."""
    return _SubstituteValues(dict(zip(function.params, args, strict=True)))(function.body)
