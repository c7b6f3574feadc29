"""Arrays on a GPU, with as much of NumPy's interface as calls and Tensors use."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import anyfold  # for `min` and `max`, which take these arrays and so are reached at call time
from anyfold import dtypes
from anyfold.ir.gpu import VECTOR_BYTES
from anyfold.runtime.cuda import dlpack
from anyfold.runtime.cuda.libraries import Library, locate


class Place(NamedTuple):
    library: Library
    ordinal: int
    misalignment: int  # of the first element, in bytes past where a vector could start


class PlacedStrides(tuple[int, ...]):
    """Strides that also say where their array is. Plans are looked up by strides, so that a call on
    a GPU finds a plan of its own at no cost to calls on the CPU.
    """

    place: Place

    def __eq__(self, other: object) -> bool:
        return getattr(other, "place", None) == self.place and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class GpuArray:
    """The memory of `owner`, an array of PyTorch's or CuPy's. Views are made by its library.

    `dtype` is a native one. Elements of other formats are seen as their unsigned codes.
    """

    def __init__(self, owner: Any, library: Library, ordinal: int) -> None:
        self.owner, self.library, self.ordinal = owner, library, ordinal
        with library.using(ordinal):
            self._borrowed = dlpack.borrow(owner, dlpack.NO_SYNCHRONISATION)
        self.address, name, self.shape, strides, _ = self._borrowed
        self.strides = PlacedStrides(strides)
        self.strides.place = Place(library, ordinal, self.address % VECTOR_BYTES)
        self.format = dtypes.dtype(name)
        self.dtype: np.dtype[Any] = self.format.storage.numpy
        self.itemsize, self.ndim = self.dtype.itemsize, len(self.shape)
        self.size = math.prod(self.shape)
        if self.address % self.itemsize:
            raise ValueError(f"a GPU cannot read {name} at the address {self.address:#x}; copy it")

    def wait_on(self, stream: int) -> None:
        """Have `stream` wait for the work that the owner's library has queued."""
        with self.library.using(self.ordinal):
            dlpack.borrow(self.owner, stream or dlpack.LEGACY_DEFAULT_STREAM)

    def holds(self, of: dtypes.DataType) -> bool:
        """Whether the library has arrays of this format."""
        return self.library.dtype(of) is not None

    def as_library_array(self, of: dtypes.DataType) -> Any:
        """The same bits, as the library's array of a format that it has."""
        return self.owner if of is self.format else self.owner.view(self.library.dtype(of))

    @property
    def integers(self) -> Any:
        """The bits as the library's signed integers, on which all its operations work."""
        return self.as_library_array(dtypes.dtype(f"int{8 * self.itemsize}"))

    def view(self, dtype: Any) -> GpuArray:
        viewed = object.__new__(GpuArray)
        vars(viewed).update(vars(self), dtype=np.dtype(dtype))
        return viewed

    def _through_library(self, operation: Callable[[Any], Any]) -> GpuArray:
        with self.library.using(self.ordinal):
            return GpuArray(operation(self.integers), self.library, self.ordinal).view(self.dtype)

    def __getitem__(self, key: Any) -> GpuArray:
        return self._through_library(lambda array: array[key])

    def take(self, places: np.ndarray[Any, Any], axis: int) -> GpuArray:
        return self[*[slice(None)] * axis, places.tolist()]

    def reshape(self, shape: Sequence[int]) -> GpuArray:
        return self._through_library(lambda array: array.reshape(shape))

    def transpose(self, order: Sequence[int]) -> GpuArray:
        return self._through_library(lambda array: self.library.transposed(array, order))

    def copy(self) -> GpuArray:
        return self._through_library(lambda array: array * 1)

    def assign(self, source: GpuArray) -> None:
        with self.library.using(self.ordinal):
            self.integers[...] = source.integers

    def min(self) -> int:
        return int(anyfold.min(self))

    def max(self) -> int:
        return int(anyfold.max(self))

    def item(self) -> Any:
        return np.asarray(self).item()

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self.library.to_host(self.integers).view(self.dtype), dtype)


def on_gpu(value: Any) -> Any:
    """`value` as a GpuArray, to stand where NumPy's arrays do; or None if it is not on a GPU."""
    if type(value) is GpuArray:
        return value
    return None if (place := locate(value)) is None else GpuArray(value, *place)
