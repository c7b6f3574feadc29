"""Splits a program whose tensors lie in chunks into stages that each see one chunk.

    s = reduce(sum, x, axes=0)          fold:   fn (x) { reduce(sum, x, axes=0) }
    s[0] / extent(n)                    merge:  fn (a, b) { a + b }
                                        finish: fn (state, extent) { state / extent }

Only the reductions over a dimension that is cut are taken out; the others stay in their stage.
Extents and indices are those of the whole tensors. Both sides of a Retry are folded, because
only the merged state shows whether the careful one is needed.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from anyfold import dtypes, ir
from anyfold.ir.dimensions import dimension_names, own_dimension_names, rebuild
from anyfold.ir.views import rearrange
from anyfold.passes.contents import is_elementwise, outside_folds
from anyfold.passes.simplify import simplify
from anyfold.passes.tuples import FieldPicker, flatten


class Field(NamedTuple):
    """One result of an earlier stage."""

    stage: int
    position: int


Input: TypeAlias = ir.Var | Field | ir.Extent
"""A parameter of the whole program, an earlier result, or a length of the whole tensors."""


class Stage(NamedTuple):
    """`function` runs on each chunk of the dimensions `names`, and gives a tuple.

    Its first parameters take the `inputs`. Then comes one for each name: a vector that is as long
    as the chunk, and full of the chunk's first position. `merge` makes one tuple of two, for the
    chunks along the `merged` dimensions.
    """

    function: ir.Function
    inputs: Sequence[Input]
    names: Sequence[str]
    merged: Sequence[str] = ()
    merge: ir.Function | None = None


def _tensors(root: ir.Expr) -> list[ir.Expr]:
    """The tensor expressions under `root`, children first."""
    return [node for node in outside_folds(root) if isinstance(node, ir.Expr)]


def _operands(node: ir.Expr) -> list[ir.Expr]:
    return [child for child in node.children() if isinstance(child, ir.Expr)]


def _space(node: ir.Expr) -> ir.Shape:
    return tuple(node.space) if isinstance(node, ir.Reduce) else getattr(node.type, "shape", ())


def _lined_up(node: ir.Expr) -> Iterator[tuple[ir.Dim, ir.Dim]]:
    """The pairs of different dimensions that `node` takes to be equally long."""
    if is_elementwise(node) or isinstance(node, ir.Reduce | ir.Retry):
        for operand in _operands(node):
            pairs = zip(reversed(_space(node)), reversed(operand.shape), strict=False)
            yield from ((a, b) for a, b in pairs if a != b and 1 not in (a, b))


def match_dimensions(function: ir.Function) -> ir.Function:
    """`function`, with one name for all the dimensions that line up, and so must be cut alike."""
    leaders: dict[ir.Dim, ir.Dim] = {}

    def leader(dim: ir.Dim) -> ir.Dim:
        return leader(leaders[dim]) if dim in leaders else dim

    for node in _tensors(function.body):
        for pair in _lined_up(node):
            first, second = map(leader, pair)
            if isinstance(first, str) and isinstance(second, str) and first != second:
                leaders[second] = first

    class Rename(ir.NodeMutator):
        def visit_node(self, node: ir.Node) -> ir.Node:
            return node if isinstance(node, ir.Fold) else rebuild(node, self, leader)

    return simplify(Rename()(function))  # so that a reduction written twice is folded once


def split_at_chunks(
    function: ir.Function, cut: Collection[ir.Dim]
) -> tuple[list[Stage], list[Field]]:
    """The stages of a function whose dimensions are matched, and where its results are.

    The dimensions in `cut` have several chunks.
    """
    _require_chunks_suffice(_tensors(function.body), cut)
    local, stages = _Localise(cut), list[Stage]()
    for group in _sibling_reductions(function.body, cut):
        fields = [field for node in group for field in local.visit_reduce(node)]
        states = [ir.Var("state", field.type) for field in fields]
        local.inputs |= {state: Field(len(stages), k) for k, state in enumerate(states)}
        merged, merge = _merged(group[0], cut), _merge([node.fold for node in group], states)
        stages.append(local.stage(fields)._replace(merged=merged, merge=merge))
        unused = iter(states)
        for node in group:
            local.remember(node, ir.Tuple([next(unused) for _ in node.fold.identity]))

    # Results that span the same chunks share a stage, so that their data is read once.
    results = [local(result) for result in flatten(function.body)]
    spans = [frozenset(result.shape).intersection(cut) for result in results]
    places: dict[int, Field] = {}
    for span in dict.fromkeys(spans):
        members = [k for k, own in enumerate(spans) if own == span]
        places |= {k: Field(len(stages), position) for position, k in enumerate(members)}
        stages.append(local.stage([results[k] for k in members]))
    return stages, [places[k] for k in range(len(results))]


def _require_chunks_suffice(nodes: Sequence[ir.Expr], cut: Collection[ir.Dim]) -> None:
    def any_cut(dims: Sequence[ir.Dim]) -> bool:
        return any(dim in cut for dim in (*dims, *dimension_names(*map(ir.Extent, dims))))

    for node in (each for each in nodes if isinstance(each, ir.Reduce)):
        order = node.fold.order
        if order is not ir.Order.ANY and any_cut([node.space[axis] for axis in node.axes]):
            raise ValueError(
                f"chunks cannot be merged in {order} order; rechunk so that the reduced axes are "
                "whole, or use the default accumulator or acc='exact'"
            )
    if any_cut([dim for node in nodes for dim in _needed_whole(node)]):
        raise ValueError(
            "an axis must be one chunk if the program slices it, reshapes it, fixes its length "
            "or pairs it with another of the same array; rechunk it"
        )


def _needed_whole(node: ir.Expr) -> Iterator[ir.Dim]:
    """The dimensions along which `node` cannot be computed a chunk at a time."""
    space = _space(node)
    yield from (dim for dim in space if not isinstance(dim, str) or space.count(dim) > 1)
    yield from (dim for pair in _lined_up(node) for dim in pair)
    if isinstance(node, ir.AxisView):
        yield from (node.value.shape[node.axis], node.length, getattr(node, "start", 0))
    elif isinstance(node, ir.Reshape):
        pairs = itertools.zip_longest(node.value.shape, space, fillvalue=1)
        yield from itertools.chain(*itertools.dropwhile(lambda pair: pair[0] == pair[1], pairs))
    elif isinstance(node, ir.Reduce) and node.run:
        yield space[node.axes[0]]


def _merged(node: ir.Reduce, cut: Collection[ir.Dim]) -> list[str]:
    return [str(node.space[axis]) for axis in node.axes if node.space[axis] in cut]


def _sibling_reductions(body: ir.Expr, cut: Collection[ir.Dim]) -> list[list[ir.Reduce]]:
    """The reductions across chunks, in groups that can share a read, each after those it needs."""
    depths: dict[ir.Expr, int] = {}
    groups: dict[tuple[int, ir.Shape, Sequence[int]], list[ir.Reduce]] = {}
    for node in _tensors(body):
        depths[node] = max((depths[operand] for operand in _operands(node)), default=0)
        if isinstance(node, ir.Reduce) and _merged(node, cut):
            depths[node] += 1
            groups.setdefault((depths[node], _space(node), node.axes), []).append(node)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _merge(folds: Sequence[ir.Fold], states: Sequence[ir.Var]) -> ir.Function:
    """Each fold's `combine`, on tensors of states."""
    shapes = [
        tuple(1 if n == 1 else f"n{x.ndim}_{k}" for k, n in enumerate(x.shape)) for x in states
    ]
    types = [ir.TensorType(shape, x.dtype) for shape, x in zip(shapes, states, strict=True)]
    states, others = ([ir.Var(side, type_) for type_ in types] for side in "ab")
    a, b = iter(states), iter(others)
    fields = []
    for fold in folds:
        operands = [next(side) for side in (a, b) for _ in fold.identity]
        fields.extend(ir.apply(fold.combine, operands))
    return ir.Function([*states, *others], ir.Tuple(fields))


class _Localise(FieldPicker):
    """Rewrites expressions so that on a chunk they give their part of the whole."""

    def __init__(self, cut: Collection[ir.Dim]) -> None:
        self.cut = cut
        self.inputs: dict[ir.Var, Input] = {}
        self.start = functools.cache(lambda dim: ir.Var("start", ir.TensorType((dim,), "int64")))

    def stage(self, values: Sequence[ir.Expr]) -> Stage:
        nodes = list(outside_folds(ir.Tuple(values)))
        params = [node for node in nodes if isinstance(node, ir.Var) and node in self.inputs]
        names = list(dict.fromkeys(name for node in nodes for name in own_dimension_names(node)))
        function = ir.Function([*params, *map(self.start, names)], ir.Tuple(values))
        return Stage(function, [self.inputs[param] for param in params], names)

    def visit_var(self, node: ir.Var) -> ir.Expr:
        self.inputs[node] = node
        return node

    def visit_fold(self, node: ir.Fold) -> ir.Fold:
        return node

    def visit_extent(self, node: ir.Extent) -> ir.Expr:
        extent = ir.Var("extent", dtypes.int64)
        self.inputs[extent] = node
        return extent

    def visit_iota(self, node: ir.Iota) -> ir.Expr:
        if not any(dim in self.cut for dim in node.extents):
            return node
        index: ir.Expr | None = None
        for axis, dim in enumerate(node.extents):
            if dim != 1:
                own = ir.Iota([dim]) + self.start(dim) if dim in self.cut else ir.Iota([dim])
                own = rearrange(own, [0 if k == axis else None for k in range(node.ndim)])
                index = own if index is None else index * self(ir.Extent(dim)) + own
        assert index is not None
        return index

    def visit_reduce(self, node: ir.Reduce) -> ir.Expr:
        local: ir.Reduce = self.visit_default(node)
        step = node.fold.step
        if not _merged(node, self.cut) or step.params[-1] not in ir.free_variables(step.body):
            return local
        # The whole tensor's index comes as one more element. It has gaps, which a tile may not.
        indexed = ir.Function([*step.params, ir.Var("local", dtypes.int64)], step.body)
        index = ir.Iota([dim if axis in node.axes else 1 for axis, dim in enumerate(node.space)])
        fold = ir.Fold(node.fold.identity, indexed, node.fold.combine)
        return local.replace(fold=fold, operands=[*local.operands, self(index)])
