"""What runs on Dask's workers. A task carries its program as IR, which each process compiles."""

from __future__ import annotations

import functools
import pickle
import uuid
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import field, frozen

from anyfold import ir
from anyfold.api.dask.codes import as_chunk
from anyfold.api.program import Geometry, Program
from anyfold.api.stored import Array
from anyfold.api.tensor import Tensor
from anyfold.backend.machine import host_target
from anyfold.datatype.revisions import cached_until_change
from anyfold.passes.lower_datatypes import lower_datatypes
from anyfold.runtime.fingerprint import fingerprint

_PROGRAMS_KEPT = 256
_PLANS_KEPT = 1024

Fields: TypeAlias = tuple[Array, ...]
"""What a stage gives for one chunk."""

Reader: TypeAlias = Callable[[Any], Array]


@frozen(slots=False)
class Portable:
    """A function of arrays that means the same in any process. Equal ones share their kernels."""

    token: bytes
    function: ir.Function = field(eq=False, repr=False)

    @staticmethod
    @cached_until_change(_PROGRAMS_KEPT)
    def of(function: ir.Function) -> Portable:
        """Users' formats are lowered here, so that workers need not know them."""
        if (token := fingerprint(function)) is None:
            function = lower_datatypes(function, host_target())
            token = fingerprint(function, lowered=True) or uuid.uuid4().bytes
        return Portable(token, function)

    def __call__(self, *arrays: Array) -> Fields:
        run = _runner(self, *[Geometry(x.dtype, x.shape, x.strides) for x in arrays])
        return tuple([x.codes if type(x) is Tensor else np.asarray(x) for x in run(*arrays)])

    def __dask_tokenize__(self) -> bytes:
        return self.token

    def __reduce__(self) -> Any:
        return _unpack, (self.token, self._packed)

    @functools.cached_property
    def _packed(self) -> bytes:
        nodes = ir.walk(self.function)
        if externs := [node.function.name for node in nodes if isinstance(node, ir.ExternCall)]:
            raise pickle.PicklingError(
                f"the C function {externs[0]} cannot be sent to another process; "
                "compute with scheduler='threads', or write the lowering as IR"
            )
        return zlib.compress(pickle.dumps(self.function))


@functools.lru_cache(maxsize=_PROGRAMS_KEPT)
def _unpack(token: bytes, packed: bytes) -> Portable:
    return Portable(token, pickle.loads(zlib.decompress(packed)))


@cached_until_change(_PROGRAMS_KEPT)
def _program(portable: Portable) -> Program:
    return Program(lambda: portable.function, host_target())


@cached_until_change(_PLANS_KEPT)
def _runner(portable: Portable, *arrays: Geometry) -> Callable[..., Any]:
    run: Callable[..., Any] = _program(portable).plan(arrays).run
    return run


def read_chunk(declared: np.dtype[Any], chunk: Any) -> Array:
    """Dask does not see to it that a chunk has its array's dtype."""
    array = as_chunk(chunk)
    if array.dtype != declared and array.dtype.newbyteorder() != declared:
        raise TypeError(f"a Dask array of {declared} has a chunk of {array.dtype}")
    return array


def run_stage(
    function: Portable, readers: Sequence[Reader], spans: Sequence[range], *sources: Any
) -> Fields:
    """A stage's results for the chunk that has these `spans` along its dimensions."""
    arrays = [read(source) for read, source in zip(readers, sources, strict=True)]
    return function(*arrays, *[np.broadcast_to(np.int64(x.start), len(x)) for x in spans])


@frozen
class Merge:
    """Makes one of the Fields in nested lists, as `dask.array.reduction` hands them over."""

    function: Portable

    def __call__(self, parts: Any, axis: Any = None, keepdims: Any = None) -> Any:
        return functools.reduce(self._pair, map(self, parts)) if type(parts) is list else parts

    def _pair(self, a: Fields, b: Fields) -> Fields:
        shape = a[0].shape  # a field that merges to a constant has none
        return tuple(
            [np.broadcast_to(x, shape) if x.shape != shape else x for x in self.function(*a, *b)]
        )


def result_chunk(position: int, held: np.dtype[Any], fields: Fields) -> Any:
    return fields[position].view(held)[()]
