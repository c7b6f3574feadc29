"""Builds the Dask graph of a program: a task for each stage and chunk, and trees of merges."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from anyfold import ir
from anyfold.api.compiled import describe
from anyfold.api.dask import is_dask
from anyfold.api.dask.codes import as_chunk, as_lazy, chunk_dtype, format_of, presented
from anyfold.api.dask.tasks import (
    Merge,
    Portable,
    Reader,
    read_chunk,
    read_number,
    result_chunk,
    run_stage,
)
from anyfold.api.program import Geometry, Program
from anyfold.api.results import Results, map_nested
from anyfold.api.tensor import Argument
from anyfold.passes.fuse import flatten, nest_like
from anyfold.passes.specialise import bind_dimensions
from anyfold.passes.split_at_chunks import Field, Input, Stage, match_dimensions, split_at_chunks

Spans: TypeAlias = Mapping[ir.Dim, Sequence[range]]
"""The chunks of each dimension that has several."""


class _Grid(NamedTuple):
    """A Dask array, and the dimension that each of its axes runs along."""

    array: Any
    dims: Sequence[ir.Dim]

    def part(self, at: Mapping[ir.Dim, int]) -> TaskRef:
        return TaskRef((self.array.name, *[at.get(dim, 0) for dim in self.dims]))


def call_lazily(
    program_for: Callable[[Sequence[Argument]], Program], *args: Any, weak: bool
) -> Any:
    """The results of a program, as Dask arrays. Some of the arguments are Dask arrays."""
    arrays, arguments = zip(*_describe(args, weak), strict=True)
    program = program_for(arguments)
    if program.target.is_gpu:
        raise ValueError("the chunks of a Dask array are reduced on the CPU, not on a GPU")
    if isinstance(returned := program.function.body, Results):
        map_nested(
            lambda blocks: blocks and chunk_dtype(blocks.storage.dtype), returned.outline.value
        )
    # Shapes that do not fit raise now, as they would for arrays in memory.
    program.place([Geometry(x.dtype, x.shape, (0,) * x.ndim) for x in arrays])

    function = match_dimensions(program.typed)
    lengths = bind_dimensions([x.type for x in function.params], [x.shape for x in arrays])
    spans = _common_spans(function.params, arrays)
    graph = _Graph(lengths, spans, dict(zip(function.params, arrays, strict=True)))
    stages, places = split_at_chunks(function, lengths, list(map(str, spans)))
    for stage in stages:
        graph.add(stage)
    results = map(graph.result, flatten(function.body), places)
    nested = nest_like(function.body, results, make=tuple)
    return returned.assembler(lengths)(nested) if isinstance(returned, Results) else nested


def _describe(args: Sequence[Any], weak: bool) -> list[tuple[Any, Argument]]:
    """Each argument as an array of chunks or one chunk, and as a program is chosen for it."""
    described, distinct = [], itertools.count(2)
    for value in args:
        if weak and type(value) in (int, float):
            (argument,), (array,), _ = describe([value], weak=True)
        else:
            array = as_lazy(value) if is_dask(value) else as_chunk(value)
            if any(map(math.isnan, array.shape)):
                raise ValueError(
                    "the sizes of this Dask array's chunks are unknown; "
                    "call .compute_chunk_sizes(), or select elements with where="
                )
            # Axes of equal lengths would share a name, and so have to share their chunks.
            shape = tuple([1 if n == 1 else next(distinct) for n in array.shape])
            argument = format_of(array), array.dtype, shape, (0,) * array.ndim
        described.append((array, argument))
    return described


def _common_spans(params: Sequence[ir.Var], arrays: Sequence[Any]) -> Spans:
    """A dimension is cut wherever any of its arrays is. No chunk is empty."""
    ends: dict[ir.Dim, set[int]] = {}
    for param, array in zip(params, arrays, strict=True):
        for dim, chunks in zip(param.shape, getattr(array, "chunks", ()), strict=False):
            ends.setdefault(dim, {0}).update(itertools.accumulate(chunks))
    cut = {dim: sorted(own) for dim, own in ends.items() if len(own) > 2}
    if fixed := [dim for dim in cut if not isinstance(dim, str)]:
        raise ValueError(f"the axis of length {fixed[0]} must be one chunk, or have a name")
    return {dim: [range(*pair) for pair in itertools.pairwise(own)] for dim, own in cut.items()}


class _Graph:
    def __init__(
        self, lengths: Mapping[str, int], spans: Spans, arrays: Mapping[ir.Var, Any]
    ) -> None:
        self.lengths, self.spans = lengths, spans
        self.arguments = {x: _Grid(self.aligned(arrays[x], x.shape), x.shape) for x in arrays}
        self.stages: list[_Grid] = []

    def along(self, dim: ir.Dim) -> Sequence[range]:
        return self.spans.get(dim) or [range(ir.types.evaluate_dim(dim, self.lengths))]

    def chunks(self, shape: ir.Shape) -> tuple[tuple[int, ...], ...]:
        return tuple([tuple(map(len, self.along(dim))) for dim in shape])

    def aligned(self, array: Any, shape: ir.Shape) -> Any:
        if not array.size:  # Dask does not always rechunk these
            array = np.empty(array.shape, array.dtype)
        chunks = self.chunks(shape)
        return array.rechunk(chunks) if is_dask(array) else da.from_array(array, chunks)

    def add(self, stage: Stage) -> None:
        """The new grid has the stage's Fields for chunks, and only the dimensions that are cut."""
        function, dims = Portable.of(stage.function), [x for x in stage.names if x in self.spans]
        grids, readers = (
            zip(*map(self.source, stage.inputs), strict=True) if stage.inputs else ((), ())
        )
        arrays = {grid.array.name: grid.array for grid in grids if grid is not None}
        chunks, origins = (
            self.chunks(tuple(stage.names)),
            [grid and (grid.array.name, grid.dims) for grid in grids],
        )
        name = "anyfold-chunk-" + tokenize(function, readers, origins, chunks)

        def task(at: Mapping[ir.Dim, int]) -> Task:
            spans = [self.along(dim)[at.get(dim, 0)] for dim in stage.names]
            sources = [grid and grid.part(at) for grid in grids]
            return Task((name, *at.values()), run_stage, function, readers, spans, *sources)

        counts = tuple([(1,) * len(self.spans[dim]) for dim in dims])
        array = _array(
            name, map(task, self.places(dims)), arrays.values(), counts, np.dtype(object)
        )
        if stage.merge is not None:
            merge, axes = Merge(Portable.of(stage.merge)), tuple(map(dims.index, stage.merged))
            dims = [dim for dim in dims if dim not in stage.merged]
            meta = np.empty((0,) * len(dims), object)
            array = da.reduction(
                array,
                merge,
                merge,
                axes,
                dtype=object,
                name="anyfold",
                concatenate=False,
                meta=meta,
            )
        self.stages.append(_Grid(array, dims))

    def source(self, given: Input) -> tuple[_Grid | None, Reader]:
        """Where a task finds an input, and how it makes an array of what it finds."""
        if isinstance(given, Field):
            return self.stages[given.stage], operator.itemgetter(given.position)
        if isinstance(given, int):
            return None, functools.partial(read_number, given)
        grid = self.arguments[given]
        return grid, functools.partial(read_chunk, grid.array.dtype)

    def result(self, value: ir.Expr, place: Field) -> Any:
        grid, held = self.stages[place.stage], chunk_dtype(value.dtype)
        name = "anyfold-" + tokenize(grid.array.name, place.position, held)

        def task(at: Mapping[ir.Dim, int]) -> Task:
            key = name, *[at[dim] for dim in value.shape]
            return Task(key, result_chunk, place.position, held, grid.part(at))

        tasks = map(task, self.places(value.shape))
        return presented(_array(name, tasks, [grid.array], self.chunks(value.shape), held))

    def places(self, dims: Sequence[ir.Dim]) -> Iterator[dict[ir.Dim, int]]:
        """For each chunk of a tensor with these dimensions, its number along each."""
        for numbers in np.ndindex(*[len(self.along(dim)) for dim in dims]):
            yield dict(zip(dims, numbers, strict=True))


def _array(
    name: str, tasks: Iterable[Task], needed: Iterable[Any], chunks: Any, held: np.dtype[Any]
) -> Any:
    graph = HighLevelGraph.from_collections(name, {task.key: task for task in tasks}, list(needed))
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), held))
