"""Pickles and deep copies of IR of any depth, though both work by recursion.

A deep node is stored as a list of its deep descendants, children first. Each of those refers only
to what is stored already, or is shallow.
"""

from __future__ import annotations

import operator
import weakref
from typing import Any

from anyfold.ir.node import Node, refill, walk

_SHALLOW = 64  # levels; a deep copy takes up to six frames for each


class _Step:
    """Stands for a deep node in that list, and is restored as the node."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def __reduce__(self) -> tuple[Any, ...]:
        children = (_step(child) if _is_deep(child) else child for child in self.node.children())
        return type(self.node), tuple(refill(self.node.field_values(), children))


# A pickler keeps its steps alive, so that a node under two roots is still stored once.
_steps: weakref.WeakValueDictionary[int, _Step] = weakref.WeakValueDictionary()


def _step(node: Node) -> _Step:
    return _steps.setdefault(id(node), _Step(node))


def _is_deep(node: Node) -> bool:
    if not hasattr(node, "_depth"):
        for each in walk(node, lambda above: not hasattr(above, "_depth")):
            depths = [child._depth for child in each.children()]
            object.__setattr__(each, "_depth", 1 + max(depths, default=0))
    return node._depth > _SHALLOW


def reduce_node(node: Node) -> tuple[Any, ...]:
    if not _is_deep(node):
        return type(node), node.field_values()
    return operator.getitem, ([_step(each) for each in walk(node, _is_deep) if _is_deep(each)], -1)
