"""Safetensors files, opened in place, and written so that any Tensor comes back whole."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from anyfold import dtypes
from anyfold.api.bits import from_bits
from anyfold.api.definitions import describe, restore
from anyfold.api.operands import as_operand, codes_of, format_of
from anyfold.api.stored import Array, Stored
from anyfold.api.tensor import Tensor, values_of
from anyfold.dtypes import DataType
from anyfold.ops.blocks import NIBBLE, Storage

_METADATA_KEY = "anyfold"
_SUFFIXES = ("", "_scale", "_scale_2")  # of the codes, the scales and the tensor scale
_FLOATS_IN_SAFETENSORS = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")

# How published checkpoints name the parts of a weight: gpt-oss, and NVIDIA's Model Optimizer.
_CONVENTIONS = (
    ("mxfp4", ("_blocks", "_scales")),
    ("mxfp4", (".blocks", ".scales")),
    ("nvfp4", _SUFFIXES),
)


def load_safetensors(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The tensors of a file by name, as read-only views of its memory map.

    The parts of a block-scaled weight come back as one Tensor. Needs the `safetensors` extra.
    """
    import json

    from safetensors import SafetensorError, safe_open

    try:
        with open(path, "rb") as file, safe_open(path, "numpy") as checked:
            memory = np.memmap(file, np.uint8, "r").view(np.ndarray)
            entries = {name: checked.get_slice(name) for name in checked.offset_keys()}
            metadata = checked.metadata() or {}
        # The library has checked that the tensors lie end to end, and that the last ends the file.
        tensors, stop = {}, len(memory)
        for name, entry in reversed(entries.items()):
            dtype, shape = dtypes.dtype(entry.get_dtype()), tuple(entry.get_shape())
            start = stop - math.prod(shape) * dtype.bits // 8
            tensors[name], stop = _view(memory[start:stop], dtype, shape, name), start
        for name, record in json.loads(metadata.get(_METADATA_KEY, "{}")).items():
            parts = [name + suffix for suffix in _SUFFIXES[: record["parts"]]]
            tensors[name] = _usual(restore(record, tuple(codes_of(tensors.pop(x)) for x in parts)))
    except (SafetensorError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"cannot read {os.fspath(path)} as safetensors: {error}") from error
    if _METADATA_KEY not in metadata:
        for name in list(tensors):
            _join_parts(tensors, name)
    return dict(sorted(tensors.items()))


def save_safetensors(
    tensors: Mapping[str, Any], path: str | os.PathLike[str], metadata: Mapping[str, str] = {}
) -> None:
    """Write arrays and Tensors of any format. Needs the `safetensors` extra.

    The scales of `name` are written as `name_scale`, and its tensor scale as `name_scale_2`.
    """
    import json

    from safetensors import TensorSpec, serialize_file

    if not isinstance(tensors, Mapping):
        raise TypeError(f"expected a dict of tensors and then a path, not {tensors!r:.60} first")
    arrays: dict[str, tuple[Array, DataType]] = {}
    records = {}
    for name, value in tensors.items():
        stored = _stored(as_operand(value))
        if not (stored.storage.is_plain and _is_in_safetensors(stored.storage.dtype)):
            records[name] = describe(stored, with_code=False) | {"parts": len(stored.arrays)}
        parts = zip(_SUFFIXES, stored.arrays, stored.storage.factors, strict=False)
        for suffix, codes, of in parts:
            if suffix and name + suffix in tensors:
                raise ValueError(f"the name {name + suffix!r} is needed for the scales of {name!r}")
            dense = np.require(np.asarray(codes), codes.dtype.newbyteorder("<"), "C")
            arrays[name + suffix] = dense, of if _is_in_safetensors(of) else of.unsigned
    specs = {
        name: TensorSpec(dtype=of.name, shape=x.shape, data_ptr=x.ctypes.data, data_len=x.nbytes)
        for name, (x, of) in arrays.items()
    }
    serialize_file(specs, path, {**metadata, _METADATA_KEY: json.dumps(records)})


def _stored(operand: Array | Tensor) -> Stored:
    if isinstance(operand, Tensor):
        return operand.stored
    return Tensor(codes_of(operand), format_of(operand)).stored


def _is_in_safetensors(dtype: DataType) -> bool:
    return not dtype.is_custom or dtype.name in _FLOATS_IN_SAFETENSORS


def _view(memory: Array, dtype: DataType, shape: tuple[int, ...], name: str) -> Array | Tensor:
    if dtype.bits == 8 * dtype.itemsize:
        return values_of(memory.view(f"<u{dtype.itemsize}").reshape(shape), dtype)
    if dtype.bits != NIBBLE or shape[-1] % 2:
        raise ValueError(f"{name!r} has {dtype} codes whose rows do not fill whole bytes")
    storage = Storage.of(dtype, len(shape), "low_first")
    return Tensor.of(Stored(storage, shape, (memory,)).checked())


def _usual(tensor: Tensor) -> Array | Tensor:
    return values_of(tensor.codes, tensor.dtype) if tensor.stored.storage.is_plain else tensor


def _join_parts(tensors: dict[str, Any], name: str) -> None:
    """If `name` holds the codes of a weight whose other parts are there, make them one Tensor."""
    for format_, suffixes in _CONVENTIONS:
        stem = name.removesuffix(suffixes[0])
        parts = [stem + suffix for suffix in suffixes]
        if parts[0] != name or not all(part in tensors for part in parts):
            continue
        codes, scales, *overall = (tensors[part] for part in parts)
        options = {"scales": scales, "tensor_scale": overall[0] if overall else None}
        if codes.ndim == scales.ndim + 1 > 1 and isinstance(codes, np.ndarray):  # a row a block
            options["shape"] = (*codes.shape[:-2], 2 * math.prod(codes.shape[-2:]))
        with contextlib.suppress(TypeError, ValueError):  # then only the names were alike
            if stem == name or stem not in tensors:
                joined = from_bits(codes, format_, **options)
                for part in parts:
                    del tensors[part]
                tensors[stem] = joined
