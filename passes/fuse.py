"""Gathers tensor operations into as few loop nests as will do, with no full-size temporary.

    m = reduce(max, x, axes=1, keepdims)       map(fn (x) {
    e = exp(x - m)                               e = exp(x - sweep(max, x))
    e / reduce(sum, e, axes=1, keepdims)         e / sweep(sum, e)
                                               }, x, axes=1)

Reductions share a nest when they run over the same rows. Elementwise work joins each nest that
needs it. Only the results of reductions over other rows go through memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from anyfold import ir
from anyfold.ir.functor import deeply_recursive
from anyfold.ir.views import rearrange
from anyfold.passes.contents import is_elementwise
from anyfold.passes.sink_views import apply_view
from anyfold.passes.tuples import flatten, nest_like

Placement: TypeAlias = tuple[int | None, ...]
"""For each axis of a tensor, the axis of the nest that it runs along; None if its length is 1."""


class Space(NamedTuple):
    """What a nest loops over. A row spans `axes`, or each `run` along the one axis."""

    shape: ir.Shape
    axes: tuple[int, ...]
    run: int = 0

    @property
    def has_several_rows(self) -> bool:
        return any(extent != 1 for k, extent in enumerate(self.shape) if k not in self.axes)

    @property
    def everywhere(self) -> Placement:
        return tuple(range(len(self.shape)))


class Source(NamedTuple):
    """A field of a reduction's state, as an elementwise expression sees it."""

    reduce: ir.Reduce
    field: int
    placement: Placement | None  # in the reduction's own space; None if it is sliced

    @property
    def space(self) -> Space:
        return Space(tuple(self.reduce.space), tuple(self.reduce.axes), self.reduce.run)

    def lies_at(self, placement: Placement) -> bool:
        """Whether it lines up with its own rows inside a tensor with this placement."""
        if self.placement is None:
            return False
        pairs = zip(reversed(self.placement), reversed(placement), strict=False)
        return all(own is None or own == wanted for own, wanted in pairs)


def fuse(function: ir.Function) -> ir.Function:
    """Each result becomes a field of a Map, never shared with another result."""
    results = flatten(function.body)
    return ir.Function(function.params, nest_like(function.body, iter(_Fuser().compute(results))))


@deeply_recursive
def _as_source(node: ir.Expr) -> Source | None:
    if isinstance(node, ir.View):
        inner = _as_source(node.value)
        if inner is None or inner.placement is None or not isinstance(node, ir.Rearrange):
            return inner and inner._replace(placement=None)
        own = inner.placement
        return inner._replace(placement=tuple(None if k is None else own[k] for k in node.axes))
    if isinstance(node, ir.TupleGetItem) and isinstance(reduce := node.tuple_value, ir.Reduce):
        axes = [k for k in range(len(reduce.space)) if reduce.keepdims or k not in reduce.axes]
        placement = tuple(None if n == 1 else k for k, n in zip(axes, node.shape, strict=True))
        return Source(reduce, node.index, placement)
    return None


class _Sources(ir.ExprFunctor):
    """The reductions that an expression uses through elementwise operations alone, one per kind."""

    def visit_expr(self, node: ir.Expr) -> dict[object, tuple[Source, ir.Shape]]:
        if is_elementwise(node):
            return {key: each for child in node.children() for key, each in self(child).items()}
        source = _as_source(node)
        return {} if source is None else {(source.space, source.placement): (source, node.shape)}


class _Root(NamedTuple):
    value: ir.Expr
    placement: Placement
    per_row: bool


class _Fuser:
    def __init__(self) -> None:
        self.sources = _Sources()
        self.done: dict[ir.Expr, ir.Expr] = {}

    @deeply_recursive
    def compute(self, values: Sequence[ir.Expr]) -> list[ir.Expr]:
        """For each of `values`, a view of a new Map's result that holds it."""
        groups: dict[Space, list[tuple[int, _Root]]] = {}
        for position, value in enumerate(values):
            space, root = self.home(value)
            groups.setdefault(space, []).append((position, root))
        results: dict[int, ir.Expr] = {}
        for space, group in groups.items():
            positions, roots = zip(
                *sorted(group, key=lambda each: not each[1].per_row), strict=True
            )
            results.update(zip(positions, self.build(space, roots), strict=True))
        return [results[position] for position in range(len(values))]

    def home(self, value: ir.Expr) -> tuple[Space, _Root]:
        """The nest that `value` is best computed in."""
        for source, _ in self.sources(value).values():
            space = source.space
            spans_rows = value.shape == space.shape and space.has_several_rows and space.axes
            if spans_rows and source.lies_at(space.everywhere):
                return space, _Root(value, space.everywhere, per_row=False)
        if (source := self.finished_source(value)) is not None and source.placement is not None:
            return source.space, _Root(value, source.placement, per_row=True)
        space = Space(value.shape, ())
        return space, _Root(value, space.everywhere, per_row=False)

    def finished_source(self, value: ir.Expr) -> Source | None:
        """A reduction that has one state for each element of `value`."""
        found = self.sources(value).values()
        return next(
            (s for s, shape in found if shape == value.shape and s.placement is not None), None
        )

    def build(self, space: Space, roots: Sequence[_Root]) -> list[ir.Expr]:
        nest = _Scalarise(self, space)
        body = ir.Tuple([nest.at(root.value, root.placement) for root in roots])
        bases = dict.fromkeys(base for base, _, _ in nest.inputs.values() if base is not None)
        self.compute([base for base in bases if base not in self.done])
        operands = []
        for base, value, placement in nest.inputs.values():
            if base is not None:
                value = _replace_base(value, base, self.done[base])
            axes = [placement.index(k) if k in placement else None for k in space.everywhere]
            operands.append(apply_view(ir.Rearrange(value, axes), value))
        function = ir.Function(list(nest.inputs), body)
        per_row = sum(root.per_row for root in roots)
        results = ir.Map(function, operands, space.shape, space.axes, per_row, space.run)
        views = [rearrange(results[k], root.placement) for k, root in enumerate(roots)]
        self.done.update((root.value, view) for root, view in zip(roots, views, strict=True))
        return views


@deeply_recursive
def _replace_base(value: ir.Expr, base: ir.Expr, new: ir.Expr) -> ir.Expr:
    if value is base or not isinstance(value, ir.View):
        return new
    return apply_view(value, _replace_base(value.value, base, new))


class _Scalarise(ir.ExprFunctor):
    """Rewrites tensor expressions as scalar code in one nest, and notes what that must read.

    Each input is a tensor with its placement, and the part of it that another nest must compute.
    """

    def __init__(self, fuser: _Fuser, space: Space) -> None:
        self.fuser, self.space = fuser, space
        self.inputs: dict[ir.Var, tuple[ir.Expr | None, ir.Expr, Placement]] = {}
        self.contexts: dict[tuple[Placement, bool], tuple[Placement, bool]] = {}
        self.sweeps: dict[ir.Reduce, ir.Expr] = {}

    def at(self, value: ir.Expr, placement: Placement, chained: bool = False) -> ir.Expr:
        context = placement[len(placement) - value.ndim :], chained
        result: ir.Expr = self(value, self.contexts.setdefault(context, context))
        return result

    def can_sweep(self, source: Source, placement: Placement, chained: bool) -> bool:
        # A chain of sweeps over a single row would leave all threads but one idle.
        fits = source.space == self.space and source.lies_at(placement)
        return fits and (self.space.has_several_rows or not chained)

    def visit_expr(self, node: ir.Expr, context: tuple[Placement, bool]) -> ir.Expr:
        placement, chained = context
        sources = [source for source, _ in self.fuser.sources(node).values()]
        if not any(self.can_sweep(source, *context) for source in sources):
            if self.fuser.finished_source(node) is not None:
                return self.read(node, node, placement)
        elif (source := _as_source(node)) is not None:
            return self.sweep(source.reduce)[source.field]
        if is_elementwise(node):
            return node.map_children(lambda child: self.at(child, placement, chained))
        return self.read(_needs_computing(node), node, placement)

    def sweep(self, reduce: ir.Reduce) -> ir.Expr:
        if reduce not in self.sweeps:
            elements, start = (
                [self.at(x, self.space.everywhere, chained=True) for x in tensors]
                for tensors in (reduce.operands, reduce.start)
            )
            self.sweeps[reduce] = ir.Sweep(reduce.fold, elements, start)
        return self.sweeps[reduce]

    def read(self, base: ir.Expr | None, value: ir.Expr, placement: Placement) -> ir.Expr:
        for variable, (_, known, where) in self.inputs.items():
            if known is value and where == placement:
                return variable
        variable = ir.Var(getattr(value, "name", "operand"), value.dtype)
        self.inputs[variable] = base, value, placement
        return variable


def _needs_computing(node: ir.Expr) -> ir.Expr | None:
    """What a chain of views looks at, unless that is there to be read."""
    while isinstance(node, ir.View):
        if isinstance(node, ir.Slice) and _repeats(node.value):
            return node.value  # strides cannot say where in a block a slice begins
        node = node.value
    return None if isinstance(node, ir.Var | ir.Iota | ir.Extent) else node


@deeply_recursive
def _repeats(node: ir.Expr) -> bool:
    return isinstance(node, ir.Repeat) or (isinstance(node, ir.View) and _repeats(node.value))
