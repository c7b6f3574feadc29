"""PyTorch's tensors, in and out, without a copy. PyTorch is never imported here."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from anyfold import dtypes
from anyfold.api.gpu.arrays import on_gpu
from anyfold.api.stored import NUMPY_VALUES, Array, Stored
from anyfold.api.tensor import Tensor
from anyfold.dtypes import DataType
from anyfold.ops.blocks import Storage

_PACKED = "float4_e2m1fn_x2"
_NUMPYS_OWN = 1  # an extension's dtype has 2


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
    tensor, (name, unsigned) = tensor.resolve_neg(), _describe(tensor.dtype)
    if unsigned is None:
        return _shared(tensor)
    if name == _PACKED:
        codes = _shared(torch.atleast_1d(tensor.view(unsigned)))
        storage = Storage.of(dtypes.dtype("float4_e2m1fn"), codes.ndim, "low_first")
        return Tensor.of(Stored(storage, (*codes.shape[:-1], 2 * codes.shape[-1]), (codes,)))
    return Tensor(_shared(tensor.view(unsigned)), name)


@functools.cache
def _describe(torch_dtype: Any) -> tuple[str, Any]:
    """The dtype's name, and if NumPy lacks it, PyTorch's dtype for its codes."""
    name = str(torch_dtype).removeprefix("torch.")
    if torch_dtype.is_complex:
        raise TypeError(f"{name} is not a real number format")
    if name != _PACKED and not dtypes.dtype(name).is_custom:
        return name, None
    return name, getattr(sys.modules["torch"], f"uint{8 * torch_dtype.itemsize}")


def _shared(tensor: Any) -> Array:
    array: Array = tensor.numpy() if tensor.is_cpu else on_gpu(tensor)
    return array


def to_torch(result: Any) -> Any:
    """A result as a PyTorch tensor, if PyTorch has its format."""
    if not isinstance(result, NUMPY_VALUES):
        return result
    torch, array = sys.modules["torch"], np.asarray(result)
    if array.dtype.isbuiltin == _NUMPYS_OWN:
        return torch.from_numpy(array)
    if not _torch_has(dtype := dtypes.dtype(array.dtype)):
        return result
    return torch.from_numpy(array.view(dtype.numpy)).view(getattr(torch, dtype.name))


def _torch_has(dtype: DataType) -> bool:
    """Its narrow integers are only names, with no arithmetic or conversions."""
    return dtype.is_float and hasattr(sys.modules["torch"], dtype.name)
