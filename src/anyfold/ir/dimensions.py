"""Named dimensions are strings, not nodes. These functions find them in the fields of any node."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import attrs

from anyfold.ir.node import Node, field_names, walk
from anyfold.ir.types import Dim, DimExpr, TensorType, combine_dims

_ANNOTATIONS = ("Dim", "Sequence[Dim]", "Shape", "Shape | Unique")


@functools.cache
def _dimension_fields(node_class: Any) -> tuple[str, ...]:
    return tuple(each.name for each in attrs.fields(node_class) if each.type in _ANNOTATIONS)


def own_dimension_names(node: Node) -> list[str]:
    """The names in the fields of `node` itself."""
    node_class: Any = type(node)
    if not (fields := _dimension_fields(node_class)):
        return []
    values = [getattr(node, name) for name in fields]
    extents = [each for value in values for each in (value if type(value) is tuple else [value])]
    return [extent for extent in extents if isinstance(extent, str)]


def dimension_names(*roots: Node) -> set[str]:
    """The names anywhere under `roots`."""
    return {name for root in roots for node in walk(root) for name in own_dimension_names(node)}


def given_names(*types: Node) -> set[str]:
    """The names that values of these types give a length to: those that are a whole axis."""
    tensors = [node for type_ in types for node in walk(type_) if isinstance(node, TensorType)]
    return {name for tensor in tensors for name in own_dimension_names(tensor)}


def rebuild(node: Any, on_child: Callable[[Any], Any], on_name: Callable[[str], Dim]) -> Any:
    """`node.map_children(on_child)`, with `on_name` applied to its dimensions' names as well."""

    def replace(value: Any, is_dimension: bool) -> Any:
        if type(value) is tuple:
            return tuple(replace(each, is_dimension) for each in value)
        if isinstance(value, Node):
            return on_child(value)
        return on_name(value) if is_dimension and isinstance(value, str) else value

    if all(on_name(name) == name for name in own_dimension_names(node)):
        rebuilt = node.map_children(on_child)
    else:  # in one step, so that names which the children bring in are left alone
        node_class: Any = type(node)
        fields, names = _dimension_fields(node_class), field_names(node_class)
        rebuilt = node_class(*[replace(getattr(node, name), name in fields) for name in names])
    if rebuilt is not node and isinstance(rebuilt, DimExpr):
        return combine_dims(rebuilt.op, rebuilt.a, rebuilt.b)
    return rebuilt
