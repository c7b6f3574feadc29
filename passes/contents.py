"""What a program holds, found in one walk, so that a pass with nothing to do says so at once."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeVar

from anyfold import ir

_Node = TypeVar("_Node", bound=ir.Node)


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
