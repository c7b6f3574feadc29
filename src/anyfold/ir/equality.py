"""Comparing IR by what it says: up to the names of bound variables, and however it is shared."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from typing import Any

from anyfold.ir.expr import Var
from anyfold.ir.node import Node, walk
from anyfold.ir.substitute import free_variables
from anyfold.ir.types import Unique


def structural_key(root: Node) -> Hashable:
    """A flat value that two pieces of IR share if and only if they are structurally equal."""
    free = free_variables(root)
    entries: dict[Hashable, int] = {}  # each distinct node, with its children given by number
    numbers: dict[int, int] = {}

    def flatten(value: Any) -> Hashable:
        if isinstance(value, Node):
            return numbers[id(value)], Node
        if type(value) in (tuple, list):
            return tuple(map(flatten, value))
        # By bits, so that -0.0 differs from 0.0 and a NaN equals itself.
        return struct.pack("d", value) if isinstance(value, float) else value

    for node in walk(root):
        entry: tuple[Any, ...]
        if isinstance(node, Var | Unique):
            who = (id(node), node) if node in free else len(entries)
            entry = type(node), who, flatten(node.field_values()[1:] or node.field_values())
        else:
            entry = type(node), flatten(node.field_values())
        numbers[id(node)] = entries.setdefault(entry, len(entries))
    return tuple(entries)


def structural_equal(a: Node, b: Node) -> bool:
    return a is b or structural_key(a) == structural_key(b)


def structural_hash(node: Node) -> int:
    return hash(structural_key(node))
