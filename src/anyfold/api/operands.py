"""What users pass, as NumPy arrays that share its memory."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from anyfold import dtypes
from anyfold.api.tensor import Tensor
from anyfold.dtypes import DataType

Array: TypeAlias = np.ndarray[Any, Any]


def as_operand(value: Any) -> tuple[DataType | None, tuple[Array, ...]]:
    """The format of `value`, or None if its array's dtype tells it; and the arrays that hold it."""
    if type(value) is np.ndarray:
        return None, (value,)
    if isinstance(value, Tensor):
        return value.dtype, (value.codes,)
    if np.ma.is_masked(value) if isinstance(value, np.ndarray) else False:
        raise TypeError("only reductions take masked arrays; use .filled() or .compressed()")
    return None, (np.asarray(value),)


def format_of(value: Any) -> DataType:
    form, arrays = as_operand(value)
    return form or dtypes.dtype(arrays[0].dtype)
