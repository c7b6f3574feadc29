"""Between values and their raw codes, with no copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyfold import dtypes
from anyfold.api.operands import as_operand
from anyfold.api.tensor import Tensor, numpy_dtype
from anyfold.dtypes import DTypeLike


def bits(x: Any) -> np.ndarray[Any, Any]:
    """The codes of `x`, as unsigned integers that share its memory."""
    _, (array,) = as_operand(x)
    return array.view(np.dtype(f"u{array.itemsize}").newbyteorder(array.dtype.byteorder))


def from_bits(codes: Any, dtype: DTypeLike) -> Any:
    """An array of format `dtype` that shares its memory with the integers `codes`."""
    of, array = dtypes.dtype(dtype), np.asarray(codes)
    if array.dtype.kind not in "iu" or array.itemsize != of.itemsize:
        raise TypeError(f"the codes of {of} are {of.unsigned}, not {array.dtype}")
    known = numpy_dtype(of)
    return Tensor(bits(array), of) if known is None else array.view(known)
