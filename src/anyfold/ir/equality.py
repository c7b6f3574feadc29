"""Comparing IR by what it says: up to the names of bound variables, and however it is shared."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from typing import Any

import numpy as np

from anyfold.ir import limits
from anyfold.ir.expr import Let, Var
from anyfold.ir.node import Node
from anyfold.ir.scopes import Dependencies, Frame
from anyfold.ir.types import Unique


def structural_key(root: Node) -> Hashable:
    """A flat value that two pieces of IR share if and only if they are structurally equal.

    It lists each distinct node, children first and given by number. A bound variable is named by
    its position in its binder, and by how deeply binders nest inside that one. Those depend on
    nothing outside the binder, so equal functions get equal entries wherever they stand.
    """
    if not isinstance(root, Node):
        raise TypeError(f"expected a node of the IR, not {root!r:.60}")
    dependencies = Dependencies(root)
    entries: dict[Any, int] = {}
    numbers: list[int] = []
    # A node comes up twice: to push its children, and then to take their numbers.
    pending: list[tuple[Node, Frame, int | None]] = [(root, Frame(None, {}, 0), None)]
    revisits = -len(dependencies.masks)
    while pending:
        node, frame, start = pending.pop()
        if start is not None:
            entry = type(node), _contents(node, frame), *numbers[start:]
            number = entries.setdefault(entry, len(entries))
            frame.memo[id(node)] = (number,)
            numbers[start:] = [number]  # in place of its children's
            continue
        frame = frame.innermost(dependencies.masks[id(node)])
        if id(node) in frame.memo:
            numbers += frame.memo[id(node)]
            continue
        limits.require_size(revisits := revisits + 1)
        pending.append((node, frame, len(numbers)))
        inner = frame
        if bound := node.bound():
            names = {var: (dependencies.nesting[id(node)], k) for k, var in enumerate(bound)}
            inner = Frame(frame, names, sum(map(dependencies.bit, names)))
        pending += [(child, inner, None) for child in reversed(node.children())]
        if isinstance(node, Let):  # its value is outside its scope
            pending[-2] = node.value, frame, None
    return tuple(entries)


def _contents(node: Node, frame: Frame) -> Any:
    """What tells a node from others of its class that have the same children."""
    if isinstance(node, Var | Unique):
        # The id comes first, so that comparing keys never reaches the `==` of two Vars.
        return frame.values.get(node) or (id(node), node), getattr(node, "kind", None)
    return _plain(node.field_values())


def _plain(value: Any) -> Any:
    if isinstance(value, Node):
        return Node
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    if type(value) is float:  # by bits, so that -0.0 differs from 0.0 and a NaN equals itself
        return struct.pack("d", value)
    if isinstance(value, bool | np.generic):  # 1 equals these, but promotes in another way
        return type(value), np.asarray(value).tobytes()
    return value


def structural_equal(a: Node, b: Node) -> bool:
    """Whether `a` and `b` say the same, with floats compared by their bits."""
    return a is b or structural_key(a) == structural_key(b)


def structural_hash(node: Node) -> int:
    """A hash that is the same for nodes that are `structural_equal`."""
    return hash(structural_key(node))
