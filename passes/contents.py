"""What a program holds: the questions that several passes ask.

Those about a whole function share one walk, so that a pass with nothing to do says so at once.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TypeVar

from anyfold import ir

_Node = TypeVar("_Node", bound=ir.Node)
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


@functools.lru_cache(maxsize=1)  # passes with nothing to do ask about one object in turn
def _survey(function: ir.Function) -> tuple[list[ir.Node], frozenset[type]]:
    nodes = list(ir.walk(function))
    return nodes, frozenset(map(type, nodes))


def all_nodes(function: ir.Function) -> Sequence[ir.Node]:
    """Each node once, children first."""
    return _survey(function)[0]


def contains(function: ir.Function, *classes: type) -> bool:
    return any(issubclass(each, classes) for each in _survey(function)[1])


def instances(function: ir.Function, node_class: type[_Node]) -> list[_Node]:
    nodes = all_nodes(function) if contains(function, node_class) else ()
    return [node for node in nodes if isinstance(node, node_class)]


def is_elementwise(node: ir.Node) -> bool:
    """Whether each element of `node` depends only on the matching elements of its operands."""
    return isinstance(node, _ELEMENTWISE)


def outside_folds(root: ir.Node) -> Iterator[ir.Node]:
    """The nodes of an expression, children first, but not those within its folds."""
    return ir.walk(root, lambda node: not isinstance(node, ir.Fold))


def sweeps_in(root: ir.Node) -> list[ir.Sweep]:
    """The Sweeps of an expression, each after those that it needs."""
    return [node for node in outside_folds(root) if isinstance(node, ir.Sweep)]
