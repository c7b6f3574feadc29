"""PyTorch's tensors, in and out, without a copy. PyTorch is never imported here."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from anyfold import dtypes
from anyfold.api.gpu.arrays import on_gpu
from anyfold.api.stored import Array, Stored
from anyfold.api.tensor import Tensor
from anyfold.dtypes import DataType
from anyfold.ops.blocks import Storage

_PACKED = "float4_e2m1fn_x2"


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def from_torch(tensor: Any) -> Array | Tensor:
    torch = sys.modules["torch"]
    if tensor.requires_grad:
        raise ValueError(
            "this tensor requires gradients, which Anyfold does not compute; pass tensor.detach()"
        )
    if (
        not (tensor.is_cpu or tensor.is_cuda)
        or tensor.layout is not torch.strided
        or tensor.is_quantized
    ):
        raise TypeError(
            f"expected a dense tensor in memory, not a {tensor.layout} one of {tensor.dtype} on "
            f"{tensor.device}; use .to_dense(), .dequantize() or .cpu()"
        )
    tensor, name = tensor.resolve_neg(), str(tensor.dtype).removeprefix("torch.")
    if name == _PACKED:
        codes = _shared(torch.atleast_1d(tensor.view(torch.uint8)))
        storage = Storage.of(dtypes.dtype("float4_e2m1fn"), codes.ndim, "low_first")
        return Tensor.of(Stored(storage, (*codes.shape[:-1], 2 * codes.shape[-1]), (codes,)))
    if tensor.is_complex():
        raise TypeError(f"{name} is not a real number format")
    if not (dtype := dtypes.dtype(name)).is_custom:
        return _shared(tensor)
    return Tensor(_shared(tensor.view(getattr(torch, dtype.unsigned.name))), dtype)


def _shared(tensor: Any) -> Array:
    array: Array = on_gpu(tensor) or tensor.numpy()
    return array


def to_torch(result: Any) -> Any:
    """A result as a PyTorch tensor, if PyTorch has its format."""
    if not isinstance(result, np.ndarray | np.generic):
        return result
    torch, array = sys.modules["torch"], np.asarray(result)
    if not (dtype := dtypes.dtype(array.dtype)).is_custom:
        return torch.from_numpy(array)
    if not _torch_has(dtype):
        return result
    return torch.from_numpy(array.view(dtype.numpy)).view(getattr(torch, dtype.name))


def _torch_has(dtype: DataType) -> bool:
    """Its narrow integers are only names, with no arithmetic or conversions."""
    return dtype.is_float and hasattr(sys.modules["torch"], dtype.name)
