"""Dask arrays in formats that NumPy does not have.

Their chunks are opaque records, with one field that is named after the format. Dask can move those
about as it does any NumPy array, and nothing can take them for numbers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from anyfold import dtypes
from anyfold.api.bits import from_bits
from anyfold.api.operands import as_operand, codes_of
from anyfold.api.stored import Array
from anyfold.api.tensor import Tensor, numpy_dtype
from anyfold.dtypes import DataType
from anyfold.formats import Block


def chunk_dtype(of: DataType) -> np.dtype[Any]:
    if isinstance(of, Block):
        raise TypeError(f"a Dask array cannot hold {of}, or any other block format")
    return numpy_dtype(of) or np.dtype([(of.name, f"V{of.itemsize}")])


def format_of(array: Any) -> DataType:
    """The format of a Dask array or a chunk."""
    match getattr(array.dtype, "descr", None):
        case [(name, kind)] if name and kind.startswith("|V"):
            return dtypes.dtype(name)
    return dtypes.dtype(array.dtype)


def as_chunk(value: Any) -> Array:
    """An array or a Tensor, as a chunk that shares its memory."""
    if not isinstance(operand := as_operand(value), Tensor):
        return np.asarray(operand)
    held = chunk_dtype(operand.dtype)
    if not operand.stored.storage.is_plain:
        operand = operand.astype(operand.dtype)  # unpacked
    return codes_of(operand).astype(format_of(operand).unsigned.numpy, copy=False).view(held)


def as_lazy(array: Any) -> Any:
    """A Dask array whose chunks may be Tensors, which Dask cannot join, as one that it can."""
    if not isinstance(array.dtype, DataType):
        return array
    return _map(as_chunk, array, chunk_dtype(array.dtype))


def presented(array: Any) -> Any:
    """`array`, such that it computes to a Tensor if NumPy does not have its format."""
    if array.dtype.names is None:
        return array
    return CodedArray(array.dask, array.name, array.chunks, meta=array._meta)


def _keeping_format(method: Callable[..., Any]) -> Any:
    return functools.wraps(method)(lambda *args, **options: presented(method(*args, **options)))


class CodedArray(da.Array):  # type: ignore[misc]
    """A Dask array of records, which computes to a Tensor."""

    __getitem__ = _keeping_format(da.Array.__getitem__)
    _rebuild = _keeping_format(da.Array._rebuild)  # for persist
    rechunk = _keeping_format(da.Array.rechunk)
    reshape = _keeping_format(da.Array.reshape)
    transpose = _keeping_format(da.Array.transpose)

    def __dask_postcompute__(self) -> Any:
        return _as_tensor, (_specimen(format_of(self)),)

    def __reduce__(self) -> Any:
        return CodedArray, super().__reduce__()[1]


def _specimen(of: DataType) -> Tensor:
    """Stands for a format in a task, since a Tensor's pickle defines it on the worker."""
    return Tensor(np.empty(0, of.unsigned.numpy), of)


def _as_tensor(chunks: Any, specimen: Tensor) -> Tensor:
    records = np.asarray(da.core.finalize(chunks))
    return Tensor(records.view(specimen.codes.dtype), specimen.dtype)


def _map(function: Callable[[Any], Any], array: Any, held: np.dtype[Any]) -> Any:
    return presented(array.map_blocks(function, meta=np.empty((0,) * array.ndim, held)))


def lazy_bits(array: Any) -> Any:
    """`af.bits` of a Dask array."""
    unsigned = format_of(array).unsigned.numpy
    return _map(functools.partial(_chunk_bits, unsigned), as_lazy(array), unsigned)


def _chunk_bits(unsigned: np.dtype[Any], chunk: Any) -> Array:
    return (
        chunk.view(unsigned) if chunk.dtype.names else codes_of(chunk).astype(unsigned, copy=False)
    )


def lazy_from_bits(codes: Any, of: DataType, layout: Sequence[Any]) -> Any:
    """`af.from_bits` of a Dask array. `layout` has the other options, which must not be given."""
    held = chunk_dtype(of)
    if any(option is not None for option in layout):
        raise TypeError("a Dask array of codes takes no scales, shape or packing")
    if format_of(codes) is of:
        return presented(as_lazy(codes))
    from_bits(np.empty(0, codes.dtype), of)  # raises now for codes of the wrong type
    return _map(functools.partial(_chunk_from_bits, _specimen(of)), codes, held)


def _chunk_from_bits(specimen: Tensor, codes: Any) -> Array:
    return as_chunk(from_bits(codes, specimen.dtype))
