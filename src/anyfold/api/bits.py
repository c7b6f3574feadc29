"""Between values and their raw codes, with no copy."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import anyfold  # for `cast`, which is built on this module and so is reached at call time
from anyfold import dtypes
from anyfold.api.dask import is_dask
from anyfold.api.gpu.arrays import GpuArray
from anyfold.api.operands import as_operand, codes_of, format_of
from anyfold.api.pytorch import is_torch, to_torch
from anyfold.api.stored import Array, Stored
from anyfold.api.tensor import Tensor, values_of
from anyfold.dtypes import DataType, DTypeLike
from anyfold.formats import Block, Table
from anyfold.formats.family import definition_of
from anyfold.ops.blocks import NIBBLE, Storage


def bits(x: Any) -> Any:
    """The codes of `x`, as unsigned integers that share its memory. Packed codes stay packed."""
    if is_dask(x):
        from anyfold.api.dask.codes import lazy_bits  # which imports Dask

        return lazy_bits(x)
    if isinstance(codes := codes_of(x), GpuArray):
        return codes.as_library_array(dtypes.dtype(codes.dtype))
    return to_torch(codes) if is_torch(x) else codes


def from_bits(
    codes: Any,
    dtype: DTypeLike,
    *,
    scales: Any = None,
    tensor_scale: Any = None,
    shape: int | Sequence[int] | None = None,
    packing: str | None = None,
) -> Any:
    """An array of format `dtype` that shares its memory with the integers `codes`.

    A block format takes `scales`, in their own format or as its codes. Four-bit codes lie two to a
    byte along the last axis if there are scales or a `packing`, or if `shape` leaves no choice.
    """
    if is_dask(codes):
        from anyfold.api.dask.codes import lazy_from_bits  # which imports Dask

        return lazy_from_bits(codes, dtypes.dtype(dtype), (scales, tensor_scale, shape, packing))
    of = dtypes.dtype(dtype)
    element = of.element if isinstance(of, Block) else of
    operand = _as_codes(codes, element)
    raw = _raw(operand, element, "codes")
    wanted = None if shape is None else _shape(shape)
    if isinstance(operand, Tensor) and operand.dtype is element:
        wanted, packing = wanted or operand.shape, packing or operand.packing
    elif operand.dtype.kind not in "iu":
        packing = packing or "none"  # ml_dtypes gives each value a byte
    elif of.bits == NIBBLE and wanted is not None and math.prod(wanted) > raw.size:
        packing = packing or "low_first"
    storage = Storage.of(of, raw.ndim if wanted is None else len(wanted), packing)
    if wanted is None:
        wanted = tuple(n * 2 if k == storage.packed_axis else n for k, n in enumerate(raw.shape))

    needs = {"scales": isinstance(of, Block), "tensor_scale": len(storage.factors) > 2}
    arrays = [raw]
    for (name, needed), given in zip(needs.items(), (scales, tensor_scale), strict=True):
        if needed != (given is not None):
            raise TypeError(f"{of} {'needs' if needed else 'has no'} {name}=")
        if needed:
            arrays.append(_raw_scales(given, storage.factors[len(arrays)], name))
    stored = Stored(storage, wanted, tuple(arrays)).checked()
    _check_range(stored, signed=operand.dtype.kind == "i")
    if not storage.is_plain:
        return Tensor.of(stored)
    values = values_of(stored.arrays[0], of)
    return to_torch(values) if is_torch(codes) else values


def _shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    lengths = tuple(map(operator.index, np.atleast_1d(shape).tolist()))
    if any(length < 0 for length in lengths):
        raise ValueError(f"the shape {lengths} has a negative length")
    return lengths


def _is_python(value: Any) -> bool:
    return type(value) in (int, float, list, tuple)


def _as_codes(value: Any, of: DataType) -> Array | Tensor:
    """`value` as an operand. Python's integers have no width, and take that of the format."""
    operand = as_operand(np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value)
    if not (_is_python(value) and operand.dtype.kind in "iu"):
        return operand
    try:
        return np.array(value, of.unsigned.numpy)
    except OverflowError as error:
        raise ValueError(f"these are not codes of {of}: {error}") from None


def _raw(operand: Array | Tensor, of: DataType, name: str) -> Array:
    given = format_of(operand)
    if given not in (of, of.signed, of.unsigned):
        raise TypeError(f"{name} in {of} must be given as {of} or as {of.unsigned}, not {given}")
    return codes_of(operand)


def _raw_scales(scales: Any, of: DataType, name: str) -> Array:
    """Python's floats are values. For a native format so are its integers, and any one number."""
    operand = _as_codes(scales, of) if of.is_custom else as_operand(scales)
    is_loose = _is_python(scales) or (operand.size == 1 and not of.is_custom)
    if is_loose and format_of(operand) not in (of, of.unsigned):
        operand = as_operand(anyfold.cast(operand, of))
    return _raw(operand, of, name)


def _check_range(stored: Stored, *, signed: bool) -> None:
    """Raise for a code that the format does not have. Only a narrow format's need reading."""
    codes, element = stored.arrays[0], stored.storage.factors[0]
    table = definition_of(element)
    count = len(table.values) if isinstance(table, Table) else 1 << element.bits
    if stored.storage.packed_axis is not None or count == 256**codes.itemsize or not codes.size:
        return
    least = 0
    if signed and not isinstance(table, Table):  # the bits above a code may copy its sign
        codes, least = codes.view(codes.dtype.str.replace("u", "i")), -count // 2
    low, high = int(codes.min()), int(codes.max())
    if low < least or high >= count:
        advice = "; pass packing= if two share a byte" if element.bits == NIBBLE else ""
        raise ValueError(f"{element} has {count} codes, but these go from {low} to {high}{advice}")
