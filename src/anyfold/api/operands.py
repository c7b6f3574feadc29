"""What users pass, as NumPy arrays or Tensors that share its memory."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from anyfold import dtypes
from anyfold.api.gpu.arrays import on_gpu
from anyfold.api.pytorch import from_torch, is_torch
from anyfold.api.stored import Array
from anyfold.api.tensor import Tensor
from anyfold.dtypes import DataType
from anyfold.ir.limits import LimitError
from anyfold.ir.types import MAX_RANK


def as_operand(value: Any) -> Array | Tensor:
    """Any array-like value as an array or a Tensor, with no copy where it has memory."""
    if type(value) is np.ndarray or isinstance(value, Tensor):
        return value
    if is_torch(value):
        return from_torch(value)
    if (codes := on_gpu(value)) is not None:
        is_coded = codes is not value and codes.format.is_custom
        return Tensor(codes, codes.format) if is_coded else codes
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise TypeError("only reductions take masked arrays; use .filled() or .compressed()")
    array = np.asarray(value)
    if array.dtype.kind == "O":
        raise TypeError(f"expected an array of real numbers of one format, not {value!r:.60}")
    return array


def require_shallow(values: tuple[Any, ...], depth: int = 0) -> None:
    """Refuse tuples that nest too deeply to be taken apart by recursion."""
    if depth > MAX_RANK:
        raise LimitError(f"an argument nests more than {MAX_RANK} tuples")
    for value in values:
        if isinstance(value, tuple):
            require_shallow(value, depth + 1)


def adopt(values: tuple[Any, ...], foreign: list[Any]) -> tuple[Any, ...]:
    """Nested tuples, with an operand for each array of another library, and each mapped one.

    The arrays so replaced are added to `foreign`.
    """
    adopted = []
    for value in values:
        if type(value) is tuple:
            value = adopt(value, foreign)
        elif _is_foreign(value.__class__):
            foreign.append(value)
            value = as_operand(value)
        adopted.append(value)
    return tuple(adopted)


@functools.lru_cache(maxsize=256)
def _is_foreign(kind: type) -> bool:
    return kind is np.memmap or (hasattr(kind, "__dlpack__") and not issubclass(kind, np.ndarray))


def is_array(value: Any) -> bool:
    """Whether `value` has memory of its own, so that a result could be written to it."""
    return isinstance(value, np.ndarray | Tensor) or is_torch(value) or on_gpu(value) is not None


def format_of(value: Any) -> DataType:
    return dtypes.dtype(as_operand(value).dtype)


def codes_of(value: Any) -> Array:
    """The codes of `value`, as unsigned integers that share its memory."""
    operand = as_operand(value)
    if isinstance(operand, Tensor):
        return operand.codes
    return operand.view(_unsigned(operand.dtype))


@functools.lru_cache(maxsize=256)
def _unsigned(held: np.dtype[Any]) -> np.dtype[Any]:
    unsigned = dtypes.dtype(held).unsigned.numpy
    return unsigned if held.isnative else unsigned.newbyteorder()
