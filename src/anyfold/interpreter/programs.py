"""The meaning of programs. A custom format's values are held as their codes."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anyfold import datatype, ir
from anyfold.datatype.revisions import cached_until_change
from anyfold.ir.evaluate import Evaluator, Values
from anyfold.ir.target import ANY_TARGET
from anyfold.ir.tensor import reduced_shape
from anyfold.ir.types import evaluate_dim


@cached_until_change(4096)
def _expand(node: ir.Expr) -> tuple[list[ir.Var], ir.Expr]:
    """One operation in native IR, as a function of its operands' codes."""
    codes: list[ir.Var] = []

    def stand_in(operand: ir.Expr) -> ir.Expr:
        codes.append(ir.Var("operand", operand.dtype.storage))
        return ir.reinterpret(codes[-1], operand.dtype)

    return codes, datatype.lower(node.map_children(stand_in), ANY_TARGET)


class Interpreter(Evaluator):
    """Inside a Map or a tile, arrays have one axis more: the last, which runs along the row."""

    def __init__(
        self, bindings: Mapping[ir.Var, Values], lengths: Mapping[Any, int], row: Sequence[int] = ()
    ) -> None:
        super().__init__(bindings)
        self.lengths = lengths
        self.row = np.asarray(row, np.int64)  # the indices of the elements in hand

    def call(
        self, function: ir.Function, args: Sequence[Values], row: Sequence[int] = ()
    ) -> Values:
        inner = type(self)(dict(zip(function.params, args, strict=True)), self.lengths, row)
        inner.failures = self.failures
        return inner(function.body)

    def real_shape(self, shape: Sequence[ir.Dim]) -> tuple[int, ...]:
        return tuple(evaluate_dim(extent, self.lengths) for extent in shape)

    def through_registry(self, node: ir.Expr) -> Values:
        """Any operation that NumPy does not have."""
        codes, native = _expand(node)
        operands = [self(child) for child in node.children()]
        inner = Evaluator(dict(zip(codes, operands, strict=True)))
        inner.failures = self.failures
        return np.broadcast_arrays(inner(native), *operands)[0]  # a lowering may ignore them

    def __call__(self, node: Any, *args: Any) -> Any:
        if id(node) not in self._memo and _needs_registry(node):
            self.remember(node, self.through_registry(node))
        return super().__call__(node, *args)

    def visit_number(self, node: ir.Number) -> Values:
        return self(node.value)

    def visit_extent(self, node: ir.Extent) -> Values:
        return np.int64(evaluate_dim(node.length, self.lengths))

    def visit_iota(self, node: ir.Iota) -> Values:
        shape = self.real_shape(node.extents)
        return np.arange(math.prod(shape)).reshape(shape)

    def viewed(self, node: ir.View) -> Values:
        return np.broadcast_to(self(node.value), self.real_shape(node.value.shape))

    def visit_rearrange(self, node: ir.Rearrange) -> Values:
        taken = [axis for axis in node.axes if axis is not None]
        dropped = [axis for axis in range(node.value.ndim) if axis not in taken]
        return self.viewed(node).transpose(taken + dropped).reshape(self.real_shape(node.shape))

    def visit_reshape(self, node: ir.Reshape) -> Values:
        return self.viewed(node).reshape(self.real_shape(node.extents))

    def visit_slice(self, node: ir.Slice) -> Values:
        start, length = self.real_shape([node.start, node.length])
        if length and start < 0:  # which NumPy would count from the end
            raise IndexError(f"index {start} is outside its axis")
        return self.viewed(node).take(start + np.arange(length) * node.step, node.axis)

    def visit_repeat(self, node: ir.Repeat) -> Values:
        (length,) = self.real_shape([node.length])
        return self.viewed(node).take(np.arange(length) // node.times, node.axis)

    def visit_retry(self, node: ir.Retry) -> Values:
        failed = self(node.failed)
        return (
            np.where(failed, self(node.careful), self(node.fast))
            if failed.any()
            else self(node.fast)
        )

    def as_rows(self, node: ir.Reduce | ir.Map) -> tuple[list[Values], tuple[int, ...], list[int]]:
        """The operands with their reduced axes made into one, the last; and how to undo that."""
        space = self.real_shape(node.space)
        kept = [axis for axis in range(len(space)) if axis not in node.axes]
        shape = *(space[axis] for axis in kept), math.prod(space[axis] for axis in node.axes)
        order = [*kept, *node.axes]
        arrays = [np.broadcast_to(self(x), space).transpose(order) for x in node.operands]
        return [array.reshape(shape) for array in arrays], shape, order

    def per_row(self, value: ir.Expr, node: ir.Reduce | ir.Map) -> Values:
        shape = reduced_shape(tuple(node.space), node.axes, keepdims=True)
        return np.broadcast_to(self(value), self.real_shape(shape))

    def run_by_run(self, node: ir.Reduce | ir.Map) -> Values:
        (axis,), space = node.axes, self.real_shape(node.space)
        whole = [np.broadcast_to(self(x), space) for x in node.operands]
        parts = [[np.empty(space, x.dtype.numpy).take([], axis) for x in node]]
        for start in range(0, space[axis], node.run):
            run = [x.take(range(space[axis])[start : start + node.run], axis) for x in whole]
            pairs = zip(run, node.operands, strict=True)
            params = [ir.Var("run", ir.TensorType(x.shape, like.dtype)) for x, like in pairs]
            one = node.replace(operands=params, space=run[0].shape, run=0)
            parts.append(self.call(ir.Function(params, one), run))
        return tuple(np.concatenate(field, axis) for field in zip(*parts, strict=True))

    def visit_reduce(self, node: ir.Reduce) -> Values:
        if node.run:
            return self.run_by_run(node)
        rows, (*kept, length), _ = self.as_rows(node)
        shape = self.real_shape(reduced_shape(tuple(node.space), node.axes, node.keepdims))
        start = [self.per_row(value, node).reshape(*kept, 1) for value in node.start]
        state = self.fold(node.fold, rows, np.arange(length), start)
        return tuple(np.broadcast_to(field, (*kept, 1)).reshape(shape) for field in state)

    def visit_map(self, node: ir.Map) -> Values:
        if node.run:
            return self.run_by_run(node)
        rows, shape, order = self.as_rows(node)
        # An operand that is the same all along the row has a value even if the row is empty.
        for k, operand in enumerate(node.operands):
            if all(operand.shape[axis] == 1 for axis in node.axes):
                rows[k] = self.per_row(operand, node).reshape(*shape[:-1], 1)
        results = []
        for k, result in enumerate(self.call(node.function, rows, range(shape[-1]))):
            wanted = self.real_shape(node[k].shape)
            whole = np.broadcast_to(result, (*shape[:-1], 1) if k < node.row_results else shape)
            results.append(
                whole.reshape([wanted[axis] for axis in order]).transpose(np.argsort(order))
            )
        return tuple(results)

    def visit_sweep(self, node: ir.Sweep) -> Values:
        elements = [np.broadcast_arrays(self(x), self.row)[0] for x in node.elements]
        return self.fold(node.fold, elements, self.row, [self(value) for value in node.start])

    def fold(self, fold: ir.Fold, rows: Sequence[Values], indices: Values, start: Values) -> Values:
        """The state of `fold` over the last axis of `rows`, which keeps a length of 1."""
        identity = state = tuple(start or map(self, fold.identity))

        def step(state: Values, k: int) -> Values:
            return self.call(
                fold.step, [*state, *(row[..., k : k + 1] for row in rows), indices[k]]
            )

        if fold.order is ir.Order.PAIRWISE:
            level = [step(identity, k) for k in range(len(indices))] or [identity]
            while len(level) > 1:
                pairs = zip(level[::2], level[1::2], strict=False)
                odd = level[-1:] if len(level) % 2 else []
                level = [self.call(fold.combine, [*a, *b]) for a, b in pairs] + odd
            return level[0]
        if fold.tile is None:
            return functools.reduce(step, range(len(indices)), identity)
        for first in range(0, len(indices), fold.tile_length):
            run = slice(first, first + fold.tile_length)
            where = indices[run], indices[first], np.int64(len(indices[run]))
            state = self.call(
                fold.tile, [*state, *(row[..., run] for row in rows), *where], where[0]
            )
        return state


def _needs_registry(node: ir.Node) -> bool:
    if isinstance(node, ir.Intrinsic) or (isinstance(node, ir.Cast) and node.has_mode):
        return True
    if not isinstance(node, ir.Binary | ir.Cast | ir.FloatImm | ir.Extreme):
        return False
    return any(isinstance(x, ir.Expr) and x.dtype.is_custom for x in (node, *node.children()))
