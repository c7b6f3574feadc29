"""Everything about a call on a GPU that the arrays' shapes, strides and places decide."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from anyfold import dtypes, ir
from anyfold.api.devices import Site
from anyfold.api.gpu import kernels as gpu_kernels
from anyfold.api.gpu.arrays import GpuArray, on_gpu
from anyfold.api.placement import WORKSPACE, Launch
from anyfold.api.program import Geometry, Program
from anyfold.api.tensor import Tensor
from anyfold.dtypes import DataType
from anyfold.ir.gpu import BLOCK
from anyfold.passes.gpu.schedule import SLOT_BYTES
from anyfold.passes.layout import Strided
from anyfold.passes.tuples import flatten, nest_like
from anyfold.runtime.cuda import driver

_STATUS_BYTES = 4


class _Output(NamedTuple):
    shape: tuple[int, ...]
    strides: list[int]
    held: DataType  # what the library allocates: `dtype`, or its codes
    dtype: DataType

    @staticmethod
    def of(array: Strided, dtype: DataType, site: Site) -> _Output:
        # An axis of length 1 has no stride yet, and libraries take 0 to mean a broadcast.
        strides, following = list(array.strides), dtype.itemsize
        for axis in reversed(range(len(strides))):
            strides[axis] = strides[axis] or following
            following = strides[axis] * max(array.shape[axis], 1)
        held = dtype.storage if site.library.dtype(dtype) is None else dtype
        return _Output(array.shape, strides, held, dtype)

    def present(self, filled: Any) -> Any:
        return filled if self.held is self.dtype else Tensor(on_gpu(filled), self.dtype)


class _Step(NamedTuple):
    function: driver.Function
    blocks: int
    words: list[tuple[int | None, int]]  # each is a buffer's address, if it has one, plus a number


class GpuPlan:
    """Queues a program on the caller's stream. It waits only if a kernel has a status to report."""

    def __init__(
        self, program: Program, arrays: Sequence[Geometry], *, careful: bool = False
    ) -> None:
        if (site := Site.of(arrays)) is None:
            driver.bindings()  # without a driver, moving them would be no help
            raise ValueError(
                "this function is compiled for a GPU, but its arrays are on the CPU; "
                "move them with tensor.cuda() or cupy.asarray"
            )
        self._site, self._gpu, self._target = site, driver.get_gpu(site.ordinal), program.target
        self._careful = functools.cache(lambda: GpuPlan(program, arrays, careful=True))
        self._placer, places = program.place(arrays, careful=careful)
        self._returned = program.typed.body
        results = zip(places, flatten(self._returned), strict=True)
        self._outputs = [_Output.of(place, result.dtype, site) for place, result in results]
        self._slots = [self._placer.reserve(SLOT_BYTES * (m is None)) for m in site.misalignments]
        self._failures: list[list[ir.Failure]] = []  # for each word of the status
        self._status = self._placer.reserve(_STATUS_BYTES * len(self._placer.launches))
        self._steps = [step for launch in self._placer.launches for step in self._plan(launch)]

    def _plan(self, launch: Launch) -> list[_Step]:
        threading, grid = gpu_kernels.schedule(launch, self._site)
        ptx, function = gpu_kernels.load(launch.nest, threading, self._target, self._gpu)
        pointers = {f"array{k}": (x.buffer, x.offset) for k, x in enumerate(launch.arrays)}
        pointers["partials"] = WORKSPACE, self._placer.reserve(grid.partial_bytes)
        status = WORKSPACE, self._status + _STATUS_BYTES * len(self._failures)
        self._failures.append(ptx.failures)

        def words(integers: dict[str, int]) -> list[tuple[int | None, int]]:
            return [*(pointers.get(name) or (None, integers[name]) for name in ptx.params), status]

        return [_Step(function, blocks, words(integers)) for blocks, integers in grid.stages]

    def run(self, *arrays: Any) -> Any:
        library, gpu, size = self._site.library, self._gpu, self._placer.workspace_bytes
        with library.using(self._site.ordinal):
            stream = library.stream()
            # The library will not reuse the workspace before the stream is done with it.
            _workspace, base = library.empty((size,), (1,), dtypes.uint8)
            outputs = [library.empty(x.shape, x.strides, x.held) for x in self._outputs]
            with gpu.current():
                operands = [
                    self._address(array, base + slot, stream)
                    for array, slot in zip(arrays, self._slots, strict=True)
                ]
                addresses = [base, *operands, *(address for _, address in outputs)]
                failures = self._launch(stream, addresses)
        if ir.RETRY in failures:  # the others may be about values that it will mend
            return self._careful().run(*arrays)
        if failures:
            raise failures[0].exception(failures[0].message)
        results = (x.present(filled) for x, (filled, _) in zip(self._outputs, outputs, strict=True))
        return nest_like(self._returned, results, make=tuple)

    def _address(self, array: Any, slot: int, stream: int) -> int:
        """Where work on `stream` will find an operand. A number on the host is copied to `slot`."""
        if type(array) is not GpuArray:
            self._gpu.upload(stream, slot, array.flat[:1].tobytes())
            return slot
        if array.library is not self._site.library:
            array.wait_on(stream)
        return array.address

    def _launch(self, stream: int, addresses: Sequence[int]) -> list[ir.Failure]:
        status, count = addresses[WORKSPACE] + self._status, len(self._failures)
        if can_fail := any(self._failures):
            self._gpu.clear(stream, status, count)
        for function, blocks, words in self._steps:
            values = [n if buffer is None else addresses[buffer] + n for buffer, n in words]
            function.launch(stream, blocks, BLOCK, values)
        if not can_fail:
            return []
        reported = memoryview(self._gpu.download(stream, status, count * _STATUS_BYTES)).cast("I")
        return [
            failure
            for word, failures in zip(reported, self._failures, strict=True)
            for bit, failure in enumerate(failures)
            if (word >> bit) & 1
        ]
