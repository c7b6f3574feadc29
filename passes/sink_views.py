"""Moves views below elementwise operations, so that they never stand in the way of fusion.

    rearrange((a + b), (1, 0))        (rearrange(a, (1, 0)) + rearrange(b, (1, 0)))

A value is computed once for each way in which it is viewed. Where those would multiply, as in a
stencil of a stencil of a stencil, the views stop at the value, and it goes through memory.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard

from anyfold import ir
from anyfold.ir.views import rearrange
from anyfold.passes.contents import contains, is_elementwise

_MOST_CHAINS = 16
_LONGEST_CHAIN = 8


_Chain: TypeAlias = tuple[ir.View, ...]
"""Views that are to be applied to a value in turn. What they now look at does not matter."""


def sink_views(function: ir.Function) -> ir.Function:
    """Expects plain tensor expressions, as the front passes leave them."""
    if not contains(function, ir.View):
        return function
    nodes = list(ir.walk(function.body, lambda node: not isinstance(node, ir.Fold | ir.Function)))

    # From the results down, find the chains that reach each node, and whether they go on.
    wanted: dict[int, dict[Hashable, _Chain]] = collections.defaultdict(dict)
    wanted[id(function.body)][()] = ()
    passed: dict[int, dict[Hashable, _Chain]] = {}
    for node in reversed(nodes):
        chains = wanted[id(node)]
        passed[id(node)] = chains if _lets_through(node, list(chains.values())) else {(): ()}
        for chain in passed[id(node)].values():
            for child in node.children():
                below = _below(node, chain, child)
                wanted[id(child)][_key(below)] = below

    # From the arguments up, build each node as it is seen through each chain.
    built: dict[tuple[int, Hashable], Any] = {}
    for node in nodes:
        for key, chain in passed[id(node)].items():
            built[id(node), key] = _rebuild(node, chain, built)
        for key, chain in wanted[id(node)].items():
            if key not in passed[id(node)]:
                built[id(node), key] = functools.reduce(_view_operand, chain, built[id(node), ()])
    return function.replace(body=built[id(function.body), ()])


def apply_view(view: ir.View, value: ir.Expr) -> ir.Expr:
    """The same view of another value."""
    if isinstance(view, ir.Rearrange):
        if isinstance(value, ir.Rearrange):
            return rearrange(value.value, _composed(view, value))
        return rearrange(value, view.axes)
    return view.map_children(lambda child: value if child is view.value else child)


def _composed(outer: ir.Rearrange, inner: ir.Rearrange) -> list[int | None]:
    return [None if axis is None else inner.axes[axis] for axis in outer.axes]


def _key(chain: _Chain) -> Hashable:
    return tuple([(type(view), view.value.ndim, *view.field_values()[1:]) for view in chain])


def _is_tensor(node: ir.Node) -> TypeGuard[ir.Expr]:
    return isinstance(node, ir.Expr) and bool(getattr(node.type, "shape", ()))


def _can_sink(node: ir.Node) -> TypeGuard[ir.View]:
    """Not a Repeat, whose value is best computed once; nor what stretches a single element."""
    if isinstance(node, ir.Slice):
        return node.value.shape[node.axis] != 1
    return isinstance(node, ir.Rearrange | ir.Reshape) and node.value.ndim > 0


def _lets_through(node: ir.Node, chains: Sequence[_Chain]) -> bool:
    if len(chains) > _MOST_CHAINS or any(len(chain) >= _LONGEST_CHAIN for chain in chains):
        return False
    if not (_is_tensor(node) and is_elementwise(node)):
        return _can_sink(node)
    views = {type(view) for chain in chains for view in chain}
    shapes = [child.shape for child in node.children() if _is_tensor(child)]
    if ir.Reshape in views:  # no strides reshape what is broadcast
        return all(shape == node.shape for shape in shapes)
    # A slice would hide a mismatch of lengths, which only the call can find.
    pairs = (pair for shape in shapes for pair in zip(shape[::-1], node.shape[::-1], strict=False))
    return ir.Slice not in views or all(own in (1, common) for own, common in pairs)


def _below(node: ir.Node, chain: _Chain, child: ir.Node) -> _Chain:
    """What a child of `node` is seen through."""
    if not _is_tensor(child):
        return ()
    if not _can_sink(node):
        return chain
    first = chain[0] if chain else None
    is_aligned = first is not None and first.value.ndim == node.ndim
    if is_aligned and isinstance(first, ir.Rearrange) and isinstance(node, ir.Rearrange):
        return ir.Rearrange(node.value, _composed(first, node)), *chain[1:]
    return node, *chain


def _rebuild(node: ir.Node, chain: _Chain, built: Mapping[tuple[int, Hashable], Any]) -> Any:
    def operand(child: ir.Node) -> Any:
        return built[id(child), _key(_below(node, chain, child))]

    if isinstance(node, ir.Fold | ir.Function):
        return node
    return operand(node.value) if _can_sink(node) else node.map_children(operand)


def _view_operand(operand: ir.Expr, view: ir.View) -> ir.Expr:
    """`view` of an operand, which may have been broadcast on its way up to that view."""
    if operand.ndim == 0:
        return operand
    missing = view.value.ndim - operand.ndim
    aligned = rearrange(operand, [*[None] * missing, *range(operand.ndim)])
    if isinstance(view, ir.Slice) and aligned.shape[view.axis] == 1:
        return operand
    return apply_view(view, aligned)
