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
from anyfold.api.arguments import describe
from anyfold.api.dask import is_dask
from anyfold.api.dask.codes import as_chunk, as_lazy, chunk_dtype, format_of, presented
from anyfold.api.dask.tasks import Merge, Portable, Reader, read_chunk, result_chunk, run_stage
from anyfold.api.program import Geometry, Program
from anyfold.api.results import Results, map_nested
from anyfold.api.tensor import Argument
from anyfold.datatype.revisions import cached_until_change
from anyfold.dtypes.float_mode import standard_float_mode
from anyfold.ir.types import evaluate_dim
from anyfold.passes.specialise import bind_dimensions
from anyfold.passes.split_at_chunks import Field, Input, Stage, match_dimensions, split_at_chunks
from anyfold.passes.tuples import flatten, nest_like

_SPLITS_KEPT = 256

Spans: TypeAlias = Mapping[ir.Dim, Sequence[range]]
"""The chunks of each dimension that has several."""
Place: TypeAlias = Mapping[ir.Dim, int]
"""A chunk's number along each dimension."""

_matched = functools.lru_cache(maxsize=_SPLITS_KEPT)(match_dimensions)
_split = cached_until_change(_SPLITS_KEPT)(split_at_chunks)


@standard_float_mode()  # constants are folded, and formats lowered
def call_lazily(
    program_for: Callable[[Sequence[Argument]], Program], *args: Any, weak: bool
) -> Any:
    """The results of a program, as Dask arrays. Some of the arguments are Dask arrays."""
    arrays, arguments = zip(*_describe(args, weak), strict=True)
    program = program_for(arguments)
    _check(program, arrays)
    function = _matched(program.typed)
    lengths = bind_dimensions([x.type for x in function.params], [x.shape for x in arrays])
    graph = _Graph(dict(zip(function.params, arrays, strict=True)), lengths)
    stages, places = _split(function, frozenset(graph.spans))
    for stage in stages:
        graph.add(stage)
    results = map(graph.result, flatten(function.body), places)
    nested, returned = nest_like(function.body, results, make=tuple), program.function.body
    return returned.assembler(lengths)(nested) if isinstance(returned, Results) else nested


def _describe(args: Sequence[Any], weak: bool) -> Iterator[tuple[Any, Argument]]:
    """Each argument as a Dask array or as one chunk, and what chooses its program."""
    distinct = itertools.count(2)
    for value in args:
        if weak and type(value) in (int, float):
            (argument,), _, _ = describe([value], weak=True)
            yield np.asarray(value), argument
            continue
        array = as_lazy(value) if is_dask(value) else as_chunk(value)
        if any(map(math.isnan, array.shape)):
            raise ValueError(
                "the sizes of this Dask array's chunks are unknown; "
                "call .compute_chunk_sizes(), or select elements with where="
            )
        # Axes of equal lengths would share a name, and so would have to share their chunks.
        shape = tuple([1 if n == 1 else next(distinct) for n in array.shape])
        yield array, (format_of(array), array.dtype, shape, (0,) * array.ndim)


def _check(program: Program, arrays: Sequence[Any]) -> None:
    """Raise now for all that does not depend on the data."""
    if program.target.is_gpu:
        raise ValueError("the chunks of a Dask array are reduced on the CPU, not on a GPU")
    if isinstance(body := program.function.body, Results):
        map_nested(lambda blocks: blocks and chunk_dtype(blocks.storage.dtype), body.outline.value)
    program.place([Geometry(x.dtype, x.shape, (0,) * x.ndim) for x in arrays])


def _common_spans(arguments: Mapping[ir.Var, Any]) -> Spans:
    """A dimension is cut wherever any of its arrays is. No chunk is empty."""
    ends: dict[ir.Dim, set[int]] = {}
    for param, array in arguments.items():
        for dim, chunks in zip(param.shape, getattr(array, "chunks", ()), strict=False):
            ends.setdefault(dim, {0}).update(itertools.accumulate(chunks))
    cut = {dim: sorted(own) for dim, own in ends.items() if len(own) > 2}
    return {dim: [range(*pair) for pair in itertools.pairwise(own)] for dim, own in cut.items()}


class _Grid(NamedTuple):
    """A Dask array, and the dimension that each of its axes runs along."""

    array: Any
    dims: Sequence[ir.Dim]

    def part(self, at: Place) -> TaskRef:
        return TaskRef((self.array.name, *[at.get(dim, 0) for dim in self.dims]))


class _Graph:
    """A stage's grid has its Fields for chunks, and an axis for each dimension that is cut."""

    def __init__(self, arguments: Mapping[ir.Var, Any], lengths: Mapping[str, int]) -> None:
        self.lengths, self.spans = lengths, _common_spans(arguments)
        self.arguments = {x: self.aligned(array, x.shape) for x, array in arguments.items()}
        self.stages: list[_Grid] = []

    def along(self, dim: ir.Dim) -> Sequence[range]:
        return self.spans.get(dim) or [range(evaluate_dim(dim, self.lengths))]

    def chunks(self, dims: Sequence[ir.Dim]) -> tuple[tuple[int, ...], ...]:
        return tuple([tuple(map(len, self.along(dim))) for dim in dims])

    def places(self, dims: Sequence[ir.Dim]) -> Iterator[Place]:
        for numbers in np.ndindex(*[len(self.along(dim)) for dim in dims]):
            yield dict(zip(dims, numbers, strict=True))

    def aligned(self, array: Any, dims: ir.Shape) -> _Grid:
        if not array.size:  # Dask does not always rechunk these
            array = np.empty(array.shape, array.dtype)
        chunks = self.chunks(dims)
        return _Grid(
            array.rechunk(chunks) if is_dask(array) else da.from_array(array, chunks), dims
        )

    def source(self, given: Input) -> tuple[_Grid | int, Reader]:
        """Where a task finds an input, and how it makes an array of what it finds."""
        if isinstance(given, Field):
            return self.stages[given.stage], operator.itemgetter(given.position)
        if isinstance(given, ir.Extent):
            return evaluate_dim(given.length, self.lengths), functools.partial(np.array, dtype="i8")
        grid = self.arguments[given]
        return grid, functools.partial(read_chunk, grid.array.dtype)

    def add(self, stage: Stage) -> None:
        found = list(map(self.source, stage.inputs))
        sources, readers = [each for each, _ in found], [reader for _, reader in found]
        function, dims = Portable.of(stage.function), [x for x in stage.names if x in self.spans]
        origins = [x if isinstance(x, int) else (x.array.name, x.dims) for x in sources]
        fields = [given for given in stage.inputs if isinstance(given, Field)]
        name = "anyfold-chunk-" + tokenize(function, origins, fields, self.chunks(stage.names))
        run = functools.partial(run_stage, function, readers)

        def task(at: Place) -> Task:
            spans = [self.along(dim)[at.get(dim, 0)] for dim in stage.names]
            parts = [x if isinstance(x, int) else x.part(at) for x in sources]
            return Task((name, *at.values()), run, spans, *parts)

        needed = [x.array for x in sources if isinstance(x, _Grid)]
        chunks = [(1,) * len(self.spans[dim]) for dim in dims]
        grid = _Grid(_array(name, map(task, self.places(dims)), needed, chunks, object), dims)
        self.stages.append(grid if stage.merge is None else _tree(grid, stage.merged, stage.merge))

    def result(self, value: ir.Expr, field: Field) -> Any:
        grid, held = self.stages[field.stage], chunk_dtype(value.dtype)
        name = "anyfold-" + tokenize(grid.array.name, field.position, value.dtype.name)

        def task(at: Place) -> Task:
            key = name, *[at[dim] for dim in value.shape]
            return Task(key, result_chunk, field.position, held, grid.part(at))

        tasks = map(task, self.places(value.shape))
        return presented(_array(name, tasks, [grid.array], self.chunks(value.shape), held))


def _array(name: str, tasks: Iterable[Task], needed: list[Any], chunks: Any, held: Any) -> Any:
    graph = HighLevelGraph.from_collections(name, {task.key: task for task in tasks}, needed)
    return da.Array(graph, name, tuple(chunks), meta=np.empty((0,) * len(chunks), held))


def _tree(states: _Grid, merged: Sequence[str], function: ir.Function) -> _Grid:
    """Dask's own tree reduction of `states` along the `merged` dimensions."""
    merge, axes = Merge(Portable.of(function)), tuple(map(states.dims.index, merged))
    kept = [dim for dim in states.dims if dim not in merged]
    meta = np.empty((0,) * len(kept), object)
    options = {"dtype": object, "meta": meta, "name": "anyfold", "concatenate": False}
    return _Grid(da.reduction(states.array, merge, merge, axes, **options), kept)
