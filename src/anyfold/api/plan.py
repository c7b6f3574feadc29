"""Everything about a call that its arguments' shapes and strides decide, done once."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from anyfold import ir
from anyfold.api.kernels import MachineKernel, machine_kernel
from anyfold.api.placement import WORKSPACE, Launch, Placer
from anyfold.api.stored import Array
from anyfold.api.tensor import Tensor, numpy_dtype
from anyfold.dtypes import DataType
from anyfold.passes.layout import Strided
from anyfold.passes.partition import arguments, partition
from anyfold.passes.tuples import flatten, nest_like
from anyfold.runtime import jit, pool
from anyfold.runtime.launcher import Output, Runner, Step, pack, require_addressable

# In instructions. Handing work to a spinning thread takes a microsecond, to a sleeping one twenty.
_WORK_PER_THREAD = 12_000
_WORK_TO_WAKE_FOR = 800_000
_WORK_PER_TASK = 100
_LONGEST_UNWATCHED_TASK = 1 << 28  # a longer one must look out for Ctrl-C itself
_MOST_FAILURES = 30  # each has a bit of the status


def _output(array: Strided, dtype: DataType) -> Output:
    known, shape = numpy_dtype(dtype), array.shape
    held = dtype.numpy if known is None else known
    order = list(range(len(shape)))
    places = [axis for axis in order if shape[axis] != 1]
    for place, axis in zip(places, sorted(places, key=lambda k: -array.strides[k]), strict=True):
        order[place] = axis
    strides, size = [0] * len(shape), held.itemsize
    for axis in reversed(order):
        strides[axis], size = size, size * max(shape[axis], 1)
    require_addressable(size)
    return Output(held, shape, tuple(strides), is_scalar=known is not None and not shape)


def _finisher(returned: ir.Expr, outputs: Sequence[Output]) -> Callable[..., Any] | None:
    """What makes a value like `returned` of the outputs. None if that is the only one as it is."""
    wrappers = [
        None
        if numpy_dtype(x.dtype) is not None
        else functools.partial(Tensor.described, (x.dtype, *made[:3]))
        for x, made in zip(flatten(returned), outputs, strict=True)
    ]
    if not isinstance(returned, ir.Tuple):
        return wrappers[0]
    if not any(wrappers) and not any(isinstance(field, ir.Tuple) for field in returned.fields):
        return lambda *arrays: arrays

    def finish(*arrays: Array) -> Any:
        values = (wrap(x) if wrap else x for x, wrap in zip(arrays, wrappers, strict=True))
        return nest_like(returned, values, make=tuple)

    return finish


def _recover(
    failures: Sequence[ir.Failure], careful: Callable[[], Runner], status: int, *arrays: Array
) -> Any:
    # A retry comes first: the other failures may be about values that it will mend.
    failure = failures[(status & -status).bit_length() - 1]
    if failure is ir.RETRY:
        return careful()(*arrays)
    raise failure.exception(failure.message)


class Plan:
    """`run` runs a program on arrays of certain shapes and strides.

    `places` are those of the tensors in `returned`. `careful` gives the plan to run if a kernel
    asks for a retry.
    """

    def __init__(
        self,
        placer: Placer,
        places: Sequence[Strided],
        returned: ir.Expr,
        careful: Callable[[], Plan],
        target: ir.Target,
    ) -> None:
        if not jit.can_run(target):
            raise RuntimeError(f"this machine cannot run code for {target.triple} ({target.cpu})")
        outputs = list(map(_output, places, [leaf.dtype for leaf in flatten(returned)]))
        self._failures = [ir.RETRY]
        self._kernels: list[MachineKernel] = []
        self._work = 0.0
        steps = [step for launch in placer.launches for step in self._steps(launch, placer, target)]
        packed = pack(steps, placer.workspace_bytes, outputs, tiny=self._work < _WORK_PER_THREAD)
        retry = functools.lru_cache(maxsize=1)(lambda: careful().run)
        recover = functools.partial(_recover, self._failures, retry)
        self.run: Any = Runner(
            packed, recover, _finisher(returned, outputs), (self._kernels, outputs)
        )

    def _status_bit(self, failure: ir.Failure) -> int:
        if failure not in self._failures:
            if len(self._failures) > _MOST_FAILURES:
                raise ValueError(f"a program can raise at most {_MOST_FAILURES} different errors")
            self._failures.append(failure)
        return 1 << self._failures.index(failure)

    def _steps(self, launch: Launch, placer: Placer, target: ir.Target) -> list[Step]:
        nest, layout, loops, arrays = launch
        kernel = machine_kernel(nest, layout, target)
        params, failures, _, widest_panel, state_bytes, cost = kernel.interface
        cut = partition(loops, layout, nest.traits, widest_panel, pool.get_num_threads())
        if cut.elements > sys.maxsize:
            raise ValueError(f"too many elements to count in 64 bits: {cut.elements:,}")
        tasks = cut.panels * cut.chunks
        # The cost is that of vector code, but a task may have the use of only one lane.
        polls = cut.elements * cost * target.vector_bytes / 4 > _LONGEST_UNWATCHED_TASK * tasks
        if polls:
            kernel = machine_kernel(nest, layout, target, polls)
        self._kernels.append(kernel)
        partial_bytes = tasks * cut.panel_width * state_bytes if cut.chunks > 1 else 0
        pointers = {"partials": [WORKSPACE, placer.reserve(partial_bytes)]}
        for k, array in enumerate(arrays):
            pointers[f"array{k}"] = (
                [array.offset] if array.buffer is None else [array.buffer, array.offset]
            )

        def step(count: int, work: float, *, merging: bool) -> Step:
            integers = arguments(loops, cut, merging=merging)
            words = [word for name in params for word in pointers.get(name) or [integers[name]]]
            words += map(self._status_bit, failures)
            self._work += work
            threads = max(int(work // _WORK_PER_THREAD), 1)
            return Step(kernel.address, words, count, threads, polls, work < _WORK_TO_WAKE_FOR)

        steps = [step(tasks, cut.elements * cost + _WORK_PER_TASK * tasks, merging=False)]
        if cut.chunks > 1:
            steps.append(step(cut.panels, partial_bytes / 4, merging=True))
        return steps
