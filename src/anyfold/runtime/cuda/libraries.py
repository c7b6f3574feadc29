"""What DLPack does not cover: a library's current device and stream, and its allocator.

Results and workspace come from the caller's own library, whose allocator orders reuse by stream.
Neither library is ever imported here.
"""

from __future__ import annotations

import abc
import math
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from anyfold.dtypes import DataType
from anyfold.runtime.cuda.dlpack import CUDA_DEVICE_TYPES


class Library(abc.ABC):
    """`stream` and `empty` are for the device that the library is `using`."""

    name: str
    array_class: str

    @property
    def module(self) -> Any:
        return sys.modules[self.name]

    @abc.abstractmethod
    def using(self, ordinal: int) -> AbstractContextManager[Any]: ...

    @abc.abstractmethod
    def stream(self) -> int: ...

    @abc.abstractmethod
    def dtype(self, of: DataType) -> Any:
        """The library's own dtype for a format, or None."""

    @abc.abstractmethod
    def empty(self, shape: Sequence[int], strides: Sequence[int], of: DataType) -> tuple[Any, int]:
        """A new array with no gaps, and its address. `strides` are in bytes."""

    @abc.abstractmethod
    def transposed(self, array: Any, order: Sequence[int]) -> Any: ...

    @abc.abstractmethod
    def to_host(self, array: Any) -> np.ndarray[Any, Any]: ...


class _PyTorch(Library):
    name, array_class = "torch", "Tensor"

    def using(self, ordinal: int) -> Any:
        return self.module.cuda.device(ordinal)

    def stream(self) -> int:
        return int(self.module.cuda.current_stream().cuda_stream)

    def dtype(self, of: DataType) -> Any:
        # Its narrow integers are only names, with no arithmetic or conversions.
        found = getattr(self.module, of.name, None) if of.is_float or not of.is_custom else None
        return found if isinstance(found, self.module.dtype) else None

    def empty(self, shape: Sequence[int], strides: Sequence[int], of: DataType) -> tuple[Any, int]:
        steps = [stride // of.itemsize for stride in strides]
        array = self.module.empty_strided(shape, steps, dtype=self.dtype(of), device="cuda")
        return array, array.data_ptr()

    def transposed(self, array: Any, order: Sequence[int]) -> Any:
        return array.permute(tuple(order))

    def to_host(self, array: Any) -> Any:
        return array.cpu().numpy()


class _CuPy(Library):
    name, array_class = "cupy", "ndarray"

    def using(self, ordinal: int) -> Any:
        return self.module.cuda.Device(ordinal)

    def stream(self) -> int:
        return int(self.module.cuda.get_current_stream().ptr)

    def dtype(self, of: DataType) -> Any:
        if of.name == "bfloat16" and int(self.module.__version__.partition(".")[0]) >= 14:
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return None if of.is_custom else of.numpy

    def empty(self, shape: Sequence[int], strides: Sequence[int], of: DataType) -> tuple[Any, int]:
        memory = self.module.cuda.alloc(math.prod(shape) * of.itemsize)
        return self.module.ndarray(shape, self.dtype(of), memory, strides), memory.ptr

    def transposed(self, array: Any, order: Sequence[int]) -> Any:
        return array.transpose(tuple(order))

    def to_host(self, array: Any) -> Any:
        return array.get()


_LIBRARIES = _PyTorch(), _CuPy()


def locate(value: Any) -> tuple[Library, int] | None:
    """The library and the number of the GPU, if `value` is an array on one."""
    for library in _LIBRARIES:
        is_ours = isinstance(value, getattr(sys.modules.get(library.name), library.array_class, ()))
        if is_ours and getattr(value, "is_cuda", True):  # PyTorch's own answer is much faster
            kind, ordinal = value.__dlpack_device__()
            return (library, ordinal) if kind in CUDA_DEVICE_TYPES else None
    return None
