"""Reads where another library's array lies, from its DLPack capsule.

The capsule is never consumed. While it lives, the memory does; then its producer lets go of both.
"""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

CUDA_DEVICE_TYPES = (2, 13)
"""kDLCUDA and kDLCUDAManaged."""
NO_SYNCHRONISATION = -1
LEGACY_DEFAULT_STREAM = 1
"""What DLPack calls the stream whose handle is 0."""

_VERSION = 1, 1
_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_EIGHT_BIT_NAMES = {
    6: "bool",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Borrowed(NamedTuple):
    address: int
    format: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    capsule: object


def borrow(array: Any, stream: int | None) -> Borrowed:
    """The array's own memory, ready for work that is put on `stream`."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # the protocol's way to find a producer from before versions
        capsule = array.__dlpack__(stream=stream)
    tensor = _open(capsule)
    if tensor.lanes != 1 or tensor.bits % 8:
        raise TypeError("view packed elements as uint8, and name their format with af.from_bits")
    shape, size = tuple(tensor.shape[: tensor.ndim]), tensor.bits // 8
    row_major = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    steps = tensor.strides[: tensor.ndim] if tensor.strides else row_major
    strides = tuple([step * size for step in steps])
    return Borrowed(tensor.data + tensor.byte_offset, _format(tensor), shape, strides, capsule)


def _open(capsule: object) -> _DLTensor:
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _DLTensor.from_address(address)
    if name != b"dltensor_versioned":
        raise BufferError(f"__dlpack__ gave a capsule named {name!r}")
    managed = _DLManagedTensorVersioned.from_address(address)
    if managed.major != _VERSION[0]:
        raise BufferError(f"__dlpack__ gave version {managed.major}, when asked for {_VERSION[0]}")
    tensor: _DLTensor = managed.tensor
    return tensor


def _format(tensor: _DLTensor) -> str:
    if tensor.code in _FAMILIES:
        return f"{_FAMILIES[tensor.code]}{tensor.bits}"
    if tensor.code not in _EIGHT_BIT_NAMES or tensor.bits != 8:
        raise TypeError(f"DLPack's type {tensor.code} of {tensor.bits} bits is not a number format")
    return _EIGHT_BIT_NAMES[tensor.code]
