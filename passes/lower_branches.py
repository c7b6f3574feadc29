"""Turn Ifs into Selects, which compute both arms, without letting the untaken arm fail.

    if c { check(ok, ValueError, x) }           select(c, check((ok | ~c), ValueError, x), y)
    else { y }

A node is shared by all its users, so it is guarded once, by the condition that any of them is
needed. That keeps the result linear in size, however Ifs are chained.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

from anyfold import dtypes, ir
from anyfold.passes.contents import contains

_ALWAYS, _NEVER = ir.const(True), ir.const(False)


def lower_branches(function: ir.Function) -> ir.Function:
    """Expects an inlined program. A Map of single elements becomes elementwise operations too."""
    if not contains(function, ir.If, ir.Map):
        return function
    result: ir.Function = _Functions()(function)
    return result


class _Mutator(ir.ExprMutator):
    def visit_tuple_get_item(self, node: ir.TupleGetItem) -> Any:
        whole = self(node.tuple_value)
        return node if whole is node.tuple_value else whole[node.index]


class _Functions(_Mutator):
    """Lowers each function, the innermost first."""

    def visit_function(self, node: ir.Function) -> ir.Function:
        return node.map_children(lambda c: _lower(self(c), _ALWAYS) if c is node.body else c)

    def visit_fold(self, node: ir.Fold) -> ir.Fold:
        return node.map_children(lambda child: _lower(self(child), _ALWAYS))

    def visit_map(self, node: ir.Map) -> Any:
        node = self.visit_default(node)
        if node.axes:
            return node
        results = ir.apply(node.function, node.operands)
        space = tuple(node.space)
        return ir.Tuple(
            [x if x.shape == space else ir.Select(ir.Iota(space) < 0, x, x) for x in results]
        )


def _lower(body: ir.Expr, needed: ir.Expr) -> Any:
    """`body` with no If, and unable to fail unless `needed` holds."""
    return _Selects(_guards(body, needed))(body)


def _can_fail(node: ir.Node) -> bool:
    if isinstance(node, ir.Reduce | ir.Sweep):
        return any(_can_fail(part) for part in ir.walk(node.fold) if type(part) is not ir.Sweep)
    if isinstance(node, ir.Cast | ir.Div | ir.Mod | ir.Intrinsic):  # a NaN with nowhere to go
        return node.dtype.is_custom and not node.dtype.limits.has_nan
    return isinstance(node, ir.Check)


def _guards(body: ir.Expr, needed: ir.Expr) -> dict[ir.Node, ir.Expr]:
    """For each node that can fail and is not always needed, the condition that it is."""
    nodes = list(ir.walk(body, lambda node: not isinstance(node, ir.Fold | ir.Function)))
    fallible = set(filter(_can_fail, nodes))
    # Only the nodes on the way to one of those matter. Each gathers its users' conditions.
    reasons: dict[int, dict[ir.Expr, None]] = {}
    for node in nodes:
        if node in fallible or any(id(child) in reasons for child in node.children()):
            reasons[id(node)] = {}
    reasons[id(body)] = {needed: None}
    # A condition may depend on the very Check that it guards, so guards use copies without any.
    unchecked = _Selects(dict.fromkeys(fallible, _NEVER))
    guards = {}
    for node in reversed(nodes):
        if not (conditions := reasons.get(id(node))):
            continue
        guard = _ALWAYS if _ALWAYS in conditions else functools.reduce(operator.or_, conditions)
        if node in fallible and guard is not _ALWAYS:
            guards[node] = guard
        for position, child in enumerate(node.children()):
            if id(child) not in reasons:
                continue
            if isinstance(node, ir.If) and position:
                taken = unchecked(node.condition) if position == 1 else ~unchecked(node.condition)
                reasons[id(child)][taken if guard is _ALWAYS else guard & taken] = None
            else:
                reasons[id(child)][guard] = None
    return guards


class _Selects(_Mutator):
    def __init__(self, guards: Mapping[ir.Node, ir.Expr]) -> None:
        self.guards = guards

    def visit_fold(self, node: ir.Node) -> ir.Node:
        return node

    visit_function = visit_fold

    def visit_if(self, node: ir.If) -> ir.Expr:
        return ir.Select(self(node.condition), self(node.if_true), self(node.if_false))

    def visit_expr(self, node: ir.Expr) -> Any:
        lowered, needed = self.visit_default(node), self.guards.get(node)
        if needed is None:
            return lowered
        if isinstance(lowered, ir.Check):
            return lowered.replace(condition=lowered.condition | ~needed)
        if isinstance(lowered, ir.Reduce | ir.Sweep):
            fold, operands, *rest = lowered.field_values()
            guarded = type(lowered)(_guard_fold(fold), [*operands, needed], *rest)
            return ir.Tuple(list(guarded)[:-1])
        if needed is _NEVER:  # the copy's value is used, so only a NaN may be changed
            is_cast = isinstance(lowered, ir.Cast)
            return _without_nan(lowered) if is_cast else lowered
        return lowered.map_children(lambda operand: ir.where(needed, operand, True))


def _without_nan(cast: ir.Cast) -> ir.Expr:
    return cast.replace(value=ir.where(ir.isnan(cast.value), False, cast.value))


def _guard_fold(fold: ir.Fold) -> ir.Fold:
    """`fold` with one more element, which says if it is needed. A new last field remembers that."""
    size = len(fold.identity)
    ours, theirs, element = (ir.Var("needed", dtypes.bool_) for _ in range(3))

    def extend(function: ir.Function, new: ir.Var, trailing: int, needed: ir.Expr) -> ir.Function:
        params, end = function.params, len(function.params) - trailing
        fields = _lower(function.body, needed)
        extended = [*params[:size], ours, *params[size:end], new, *params[end:]]
        return ir.Function(extended, ir.Tuple([*fields, needed]))

    in_run = ir.Sweep(_ANY, [element])[0]  # a tile reads its elements only through Sweeps
    return fold.replace(
        identity=[*fold.identity, _NEVER],
        step=extend(fold.step, element, 1, element),
        combine=extend(fold.combine, theirs, 0, ours | theirs),
        tile=None if fold.tile is None else extend(fold.tile, element, 3, in_run),
        summary=None,
    )


def _any() -> ir.Fold:
    a, b, index = ir.Var("a", dtypes.bool_), ir.Var("b", dtypes.bool_), ir.Var("i", dtypes.int64)
    either = ir.Tuple([a | b])
    return ir.Fold([_NEVER], ir.Function([a, b, index], either), ir.Function([a, b], either))


_ANY = _any()
