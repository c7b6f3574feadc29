"""Named dimensions are strings, not nodes. These functions find them in the fields of any node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from anyfold.ir.node import Node, field_names, walk
from anyfold.ir.types import Dim, DimExpr, DimName, TensorType, combine_dims

# In a field with one of these annotations, the strings of this class are names of dimensions.
_NAME_CLASSES = {
    **dict.fromkeys(("Dim", "Sequence[Dim]", "Shape", "Shape | Unique"), str),
    "Sequence[Any]": DimName,
}


@functools.cache
def _dimension_fields(node_class: Any) -> dict[str, type[str]]:
    fields = attrs.fields(node_class)
    return {each.name: _NAME_CLASSES[each.type] for each in fields if each.type in _NAME_CLASSES}


def _names_in(value: Any, name_class: type[str]) -> Iterator[str]:
    if isinstance(value, name_class):
        yield value
    elif type(value) is tuple:
        for each in value:
            yield from _names_in(each, name_class)


def own_dimension_names(node: Node) -> list[str]:
    """The names in the fields of `node` itself."""
    node_class: Any = type(node)
    if not (fields := _dimension_fields(node_class)):
        return []
    return [name for field, of in fields.items() for name in _names_in(getattr(node, field), of)]


def dimension_names(*roots: Node) -> set[str]:
    """The names anywhere under `roots`."""
    return {name for root in roots for node in walk(root) for name in own_dimension_names(node)}


def given_names(*types: Node) -> set[str]:
    """The names that values of these types give a length to: those that are a whole axis."""
    tensors = [node for type_ in types for node in walk(type_) if isinstance(node, TensorType)]
    return {name for tensor in tensors for name in own_dimension_names(tensor)}


def rebuild(node: Any, on_child: Callable[[Any], Any], on_name: Callable[[str], Dim]) -> Any:
    """`node.map_children(on_child)`, with `on_name` applied to its dimensions' names as well."""

    def replace(value: Any, name_class: Any) -> Any:
        if type(value) is tuple:
            return tuple(replace(each, name_class) for each in value)
        if isinstance(value, Node):
            return on_child(value)
        return on_name(value) if isinstance(value, name_class) else value

    if all(on_name(name) == name for name in own_dimension_names(node)):
        rebuilt = node.map_children(on_child)
    else:  # in one step, so that names which the children bring in are left alone
        node_class: Any = type(node)
        fields, names = _dimension_fields(node_class), field_names(node_class)
        rebuilt = node_class(
            *[replace(getattr(node, name), fields.get(name, ())) for name in names]
        )
    if rebuilt is not node and isinstance(rebuilt, DimExpr):
        return combine_dims(rebuilt.op, rebuilt.a, rebuilt.b)
    return rebuilt
