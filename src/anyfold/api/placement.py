"""Works out where each tensor of a fused program lies in memory, for arguments of real shapes."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anyfold import ir
from anyfold.api.kernels import Nest
from anyfold.dtypes import DataType
from anyfold.ir.counts import round_up
from anyfold.ir.types import evaluate_dim
from anyfold.passes.layout import Layout, Loops, Strided, classify, find_loops, memory_order

WORKSPACE = 0
"""The number of the buffer for intermediate results. The arguments and the results follow it."""

_ALIGNMENT = 64


class Launch(NamedTuple):
    """One run of a nest. `arrays` are its operands and then its results."""

    nest: Nest
    layout: Layout
    loops: Loops
    arrays: list[Strided]


def dense(
    buffer: int | None, offset: int, shape: Sequence[int], order: Sequence[int], itemsize: int
) -> Strided:
    """An array with no gaps, whose axes lie in `order`, slowest first."""
    strides, stride = [0] * len(shape), itemsize
    for axis in reversed(order):
        strides[axis], stride = stride if shape[axis] != 1 else 0, stride * shape[axis]
    return Strided(buffer, offset, tuple(shape), tuple(strides), (1,) * len(shape), itemsize)


class Placer(ir.ExprFunctor):
    """Gives the Strided of each tensor, and lists the `launches` that fill them."""

    def __init__(
        self,
        nests: Mapping[ir.Map, Nest],
        arguments: Mapping[ir.Var, Strided],
        lengths: Mapping[str, int],
        outputs: Sequence[tuple[ir.Map, int]],
    ) -> None:
        self.nests, self.lengths = nests, lengths
        first = WORKSPACE + 1 + len(arguments)
        self.buffers = {(id(node), field): first + k for k, (node, field) in enumerate(outputs)}
        self.row_major: set[int] = set()
        self.needless_copies = {id(node) for node, _ in outputs if self.write_in_place(node)}
        self.launches: list[Launch] = []
        self.workspace_bytes = 0
        for param, array in arguments.items():
            self.remember(param, array)

    def write_in_place(self, node: ir.Map) -> bool:
        """If `node` only copies out a reshaped result, have that result made in its buffer."""
        match node.operands:
            case [ir.Reshape(ir.TupleGetItem(ir.Map() as source, field)) as view]:
                is_copy = self.nests[node] == _copier(view.dtype) and view.shape == node.space
                if is_copy and (id(source), field) not in self.buffers:
                    self.buffers[id(source), field] = self.buffers[id(node), 0]
                    self.row_major.add(id(source))
                    return True
        return False

    def reserve(self, size: int) -> int:
        """The offset of `size` bytes of the workspace."""
        offset = self.workspace_bytes
        self.workspace_bytes += round_up(size, _ALIGNMENT)
        return offset

    def real(self, shape: Sequence[ir.Dim]) -> tuple[int, ...]:
        lengths = tuple([evaluate_dim(extent, self.lengths) for extent in shape])
        if lengths and min(lengths) < 0:
            raise ValueError(f"the shape {tuple(shape)} comes to {lengths}, which is negative")
        return lengths

    def visit_extent(self, node: ir.Extent) -> Strided:
        return dense(None, evaluate_dim(node.length, self.lengths), (), (), 1)

    def visit_iota(self, node: ir.Iota) -> Strided:
        return dense(None, 0, self.real(node.extents), range(node.ndim), 1)

    def visit_rearrange(self, node: ir.Rearrange) -> Strided:
        array: Strided = self(node.value)

        def pick(values: tuple[int, ...], new: int) -> tuple[int, ...]:
            return tuple([new if axis is None else values[axis] for axis in node.axes])

        shape, strides = pick(array.shape, 1), pick(array.strides, 0)
        return array._replace(shape=shape, strides=strides, repeats=pick(array.repeats, 1))

    def visit_reshape(self, node: ir.Reshape) -> Strided:
        array: Strided = self(node.value)
        shape = self.real(node.extents)
        if math.prod(shape) != math.prod(array.shape):
            raise ValueError(f"cannot reshape {array.shape} into {shape}")
        if (strides := _reshaped_strides(array, shape)) is None:
            size, rank = node.dtype.itemsize, len(array.shape)
            offset = self.reserve(math.prod(shape) * size)
            copy = dense(WORKSPACE, offset, array.shape, range(rank), size)
            self.launch(_copier(node.dtype), array.shape, (), range(rank), [array], [copy])
            return dense(WORKSPACE, offset, shape, range(len(shape)), size)
        return array._replace(shape=shape, strides=strides, repeats=(1,) * len(shape))

    def visit_slice(self, node: ir.Slice) -> Strided:
        array: Strided = self(node.value)
        start, (length,) = evaluate_dim(node.start, self.lengths), self.real([node.length])
        extent, stride = array.shape[node.axis], array.strides[node.axis]
        for position in (start, start + (length - 1) * node.step) if length else ():
            if not 0 <= position < extent:
                raise IndexError(f"index {position} is outside an axis of length {extent}")
        array = _with_axis(array, node.axis, length, stride * node.step, 1)
        return array._replace(offset=array.offset + start * stride)

    def visit_repeat(self, node: ir.Repeat) -> Strided:
        array: Strided = self(node.value)
        (length,), axis = self.real([node.length]), node.axis
        if node.times < 1 or length > array.shape[axis] * node.times:
            raise ValueError(f"{array.shape[axis]} blocks of {node.times} do not cover {length}")
        repeat = array.repeats[axis] * node.times if array.strides[axis] else 1
        return _with_axis(array, axis, length, array.strides[axis], repeat)

    def visit_tuple_get_item(self, node: ir.TupleGetItem) -> Strided:
        result: Strided = self(node.tuple_value)[node.index]
        return result

    def visit_map(self, node: ir.Map) -> list[Strided]:
        space, nest = self.real(node.space), self.nests[node]
        operands: list[Strided] = [self(operand) for operand in node.operands]
        if id(node) in self.needless_copies:
            return operands
        for operand, array in zip(node.operands, operands, strict=True):
            extents = zip(operand.shape, array.shape, space, strict=True)
            if any(declared != 1 and own != wanted for declared, own, wanted in extents):
                raise ValueError(f"shapes {array.shape} and {space} do not broadcast")
        order = memory_order(len(space), [] if id(node) in self.row_major else operands)
        results = []
        for field, result in enumerate(node):
            shape, size = self.real(result.shape), result.dtype.itemsize
            buffer = self.buffers.get((id(node), field), WORKSPACE)
            offset = self.reserve(math.prod(shape) * size) if buffer == WORKSPACE else 0
            results.append(dense(buffer, offset, shape, order, size))
        if node.run:
            self.launch_runs(node, space, operands, results)
        else:
            self.launch(nest, space, node.axes, order, operands, results)
        return results

    def launch(
        self,
        nest: Nest,
        space: Sequence[int],
        axes: Sequence[int],
        order: Sequence[int],
        operands: Sequence[Strided],
        results: Sequence[Strided],
    ) -> None:
        if all(space[axis] for axis in range(len(space)) if axis not in axes):
            arrays = [*operands, *results]
            loops = find_loops(space, axes, order, arrays, nest.traits)
            layout = classify(loops, arrays, len(operands), nest.traits)
            self.launches.append(Launch(nest, layout, loops, arrays))

    def launch_runs(
        self, node: ir.Map, space: Sequence[int], operands: list[Strided], results: list[Strided]
    ) -> None:
        """One launch for the whole runs, and one for a short last run."""
        (axis,), run = node.axes, node.run
        whole, rest = divmod(space[axis], run)
        spread = [_with_axis(x, axis, space[axis], x.strides[axis], run) for x in results]
        for first, count, length in ((0, whole, run), (whole, min(rest, 1), rest)):
            arrays = [_in_runs(x, axis, run, first, count, length) for x in (*operands, *spread)]
            cut = (*space[:axis], count, length, *space[axis + 1 :])
            read, written = arrays[: len(operands)], arrays[len(operands) :]
            order = memory_order(len(cut), read)
            self.launch(self.nests[node], cut, [axis + 1], order, read, written)


def _in_runs(array: Strided, axis: int, run: int, first: int, count: int, length: int) -> Strided:
    """`count` runs from the `first` on, as an axis of their own before that of their elements."""
    stride, repeat = array.strides[axis], array.repeats[axis]
    if repeat % run == 0:
        strides, repeats = (stride, 0), (repeat // run, 1)
    elif run % repeat == 0:
        strides, repeats = (run // repeat * stride, stride), (1, repeat)
    else:
        raise ValueError(f"runs of {run} do not line up with blocks of {repeat}")

    def put(values: tuple[int, ...], pair: tuple[int, int]) -> tuple[int, ...]:
        return (*values[:axis], *pair, *values[axis + 1 :])

    return array._replace(
        offset=array.offset + first * run // repeat * stride,
        shape=put(array.shape, (count, length)),
        strides=put(array.strides, strides),
        repeats=put(array.repeats, repeats),
    )


@functools.cache
def _copier(dtype: DataType) -> Nest:
    element = ir.Var("element", dtype)
    function = ir.Function([element], ir.Tuple([element]))
    return Nest(ir.Map(function, [element], ()))


def _reshaped_strides(array: Strided, shape: Sequence[int]) -> tuple[int, ...] | None:
    """The strides that give the elements of `array` another shape, if there are any."""
    if 0 in shape:
        return dense(None, 0, shape, range(len(shape)), array.itemsize).strides
    if any(repeat != 1 for repeat in array.repeats):
        return None
    # From the innermost axis out, each new axis takes a part of an evenly spaced run of elements.
    axes = [(n, stride) for n, stride in zip(array.shape, array.strides, strict=True) if n != 1]
    strides, run, step = [], 1, 0
    for extent in reversed(shape):
        while run % extent:
            length, stride = axes.pop()
            if run != 1 and stride != run * step:
                return None
            run, step = run * length, stride if run == 1 else step
        strides.append(step if extent != 1 else 0)
        run, step = run // extent, step * extent
    return tuple(reversed(strides))


def _with_axis(array: Strided, axis: int, length: int, stride: int, repeat: int) -> Strided:
    def put(values: tuple[int, ...], value: int) -> tuple[int, ...]:
        return (*values[:axis], value, *values[axis + 1 :])

    strides = put(array.strides, stride if length != 1 else 0)
    return array._replace(
        shape=put(array.shape, length), strides=strides, repeats=put(array.repeats, repeat)
    )
