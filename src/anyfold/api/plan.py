"""Everything about a call that its arguments' shapes and strides decide, done once."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anyfold import ir
from anyfold.api.kernels import MachineKernel, machine_kernel
from anyfold.api.placement import WORKSPACE, Launch, Placer
from anyfold.api.tensor import Tensor, numpy_dtype
from anyfold.dtypes import DataType
from anyfold.passes.layout import Strided
from anyfold.passes.partition import arguments, partition
from anyfold.runtime import jit, pool
from anyfold.runtime.launcher import Step, get_launch, pack

Array: TypeAlias = np.ndarray[Any, Any]

# In instructions. Handing work to a spinning thread takes a microsecond, to a sleeping one twenty.
_WORK_PER_THREAD = 25_000
_WORK_TO_WAKE_FOR = 800_000
_WORK_PER_TASK = 100
_LONGEST_UNWATCHED_TASK = 1 << 28  # a longer one must look out for Ctrl-C itself
_MOST_FAILURES = 30  # each has a bit of the status


class Output(NamedTuple):
    allocate: Callable[[], Array]
    present: Callable[[Array], Any]  # makes what the user gets of the filled array


def _require_addressable(size: int) -> None:
    if size > sys.maxsize:
        raise MemoryError(f"cannot allocate {size:,} bytes")


def _output(array: Strided, dtype: DataType) -> Output:
    known = numpy_dtype(dtype)
    held = dtype.numpy if known is None else known
    _require_addressable(math.prod(array.shape) * held.itemsize)
    axes = [axis for axis, extent in enumerate(array.shape) if extent != 1]
    order = sorted(axes, key=lambda axis: -array.strides[axis])
    allocate: Callable[[], Array] = functools.partial(np.empty, array.shape, held)
    if order != axes and all(array.shape):
        order += [axis for axis in range(len(array.shape)) if axis not in axes]
        shape, back = [array.shape[axis] for axis in order], np.argsort(order).tolist()
        allocate = lambda: np.empty(shape, held).transpose(back)  # noqa: E731
    if known is None:
        return Output(allocate, lambda codes: Tensor(codes, dtype))
    return Output(allocate, (lambda filled: filled) if array.shape else lambda filled: filled[()])


class Plan:
    """Runs a program on arrays of certain shapes and strides.

    `assemble` makes the call's value from the presented outputs, and `careful` gives the plan to
    run if a kernel asks for a retry.
    """

    def __init__(
        self,
        placer: Placer,
        results: Sequence[tuple[Strided, DataType]],
        assemble: Callable[[Iterator[Any]], Any] | None,
        careful: Callable[[], Plan],
        target: ir.Target,
    ) -> None:
        if not jit.can_run(target):
            raise RuntimeError(f"this machine cannot run code for {target.triple} ({target.cpu})")
        self._outputs = [_output(array, dtype) for array, dtype in results]
        self._assemble, self._careful = assemble, functools.cache(careful)
        self._failures = [ir.RETRY]
        self._kernels: list[MachineKernel] = []  # held, as their code lives only while they do
        self._work = 0.0
        steps = [step for launch in placer.launches for step in self._steps(launch, placer, target)]
        _require_addressable(placer.workspace_bytes)
        self._packed = pack(steps, placer.workspace_bytes, tiny=self._work < _WORK_PER_THREAD)
        self._launch = get_launch()

    def run(self, *arrays: Array) -> Any:
        if self._assemble is None:  # the common case, kept short
            allocate, present = self._outputs[0]
            output = allocate()
            status = self._launch(self._packed, *arrays, output)
            return self._recover(status, arrays) if status else present(output)
        outputs = [output.allocate() for output in self._outputs]
        if status := self._launch(self._packed, *arrays, *outputs):
            return self._recover(status, arrays)
        return self._assemble(o.present(x) for o, x in zip(self._outputs, outputs, strict=True))

    def _recover(self, status: int, arrays: Sequence[Array]) -> Any:
        # A retry comes first: the other failures may be about values that it will mend.
        failure = self._failures[(status & -status).bit_length() - 1]
        if failure is ir.RETRY:
            return self._careful().run(*arrays)
        raise failure.exception(failure.message)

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
