"""Named dimensions are strings, not nodes. These functions find them in the fields of any node."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import attrs

from anyfold.ir.node import Node, walk
from anyfold.ir.types import Dim, DimExpr, combine_dims

_ANNOTATIONS = ("Dim", "Sequence[Dim]", "Shape", "Shape | Unique")


@functools.cache
def _dimension_fields(node_class: Any) -> tuple[str, ...]:
    return tuple(each.name for each in attrs.fields(node_class) if each.type in _ANNOTATIONS)


def own_dimension_names(node: Node) -> list[str]:
    """The names in the fields of `node` itself."""
    node_class: Any = type(node)
    values = [getattr(node, name) for name in _dimension_fields(node_class)]
    extents = [each for value in values for each in (value if type(value) is tuple else [value])]
    return [extent for extent in extents if isinstance(extent, str)]


def dimension_names(*roots: Node) -> set[str]:
    """The names anywhere under `roots`."""
    return {name for root in roots for node in walk(root) for name in own_dimension_names(node)}


def rebuild(node: Any, on_child: Callable[[Any], Any], on_name: Callable[[str], Dim]) -> Any:
    """`node.map_children(on_child)`, with `on_name` applied to its dimensions' names as well."""

    def replace(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(replace, value))
        if isinstance(value, Node):
            return on_child(value)
        return on_name(value) if isinstance(value, str) else value

    if all(on_name(name) == name for name in own_dimension_names(node)):
        rebuilt = node.map_children(on_child)
    else:  # in one step, so that names which the children bring in are left alone
        fields = _dimension_fields(type(node))
        changed = {name: replace(getattr(node, name)) for name in fields}
        rebuilt = attrs.evolve(node.map_children(on_child), **changed)
    if rebuilt is not node and isinstance(rebuilt, DimExpr):
        return combine_dims(rebuilt.op, rebuilt.a, rebuilt.b)
    return rebuilt
