"""Arrays in formats that NumPy does not have."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

import anyfold  # for `cast`, which returns Tensors and so is reached at call time
from anyfold import dtypes
from anyfold.dtypes import DataType

# Importing ml_dtypes takes a while, so only names that may be its own are looked up there.
_ML_DTYPES_NAME = re.compile(r"bfloat16|float[468]_e\dm\d\w*|u?int[124]")


def numpy_dtype(dtype: DataType) -> np.dtype[Any] | None:
    """The dtype that NumPy or ml_dtypes has for a format, if either has one."""
    if not dtype.is_custom:
        return dtype.numpy
    if not _ML_DTYPES_NAME.fullmatch(dtype.name):
        return None
    import ml_dtypes

    scalar_type = getattr(ml_dtypes, dtype.name, None)
    return None if scalar_type is None else np.dtype(scalar_type)


class Tensor:
    """Codes in some format. `np.asarray(tensor)` and `float(tensor)` give their exact values."""

    __slots__ = ("codes", "dtype")

    def __init__(self, codes: np.ndarray[Any, Any], dtype: DataType) -> None:
        self.codes, self.dtype = codes, dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.codes.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(anyfold.cast(self, dtypes.float64), dtype)

    def __float__(self) -> float:
        return float(np.asarray(self).item())

    def __iter__(self) -> Iterator[Tensor]:
        return (self[k] for k in range(len(self.codes)))

    def __getitem__(self, key: Any) -> Tensor:
        return Tensor(np.asarray(self.codes[key]), self.dtype)

    def __repr__(self) -> str:
        return f"Tensor({np.asarray(self)}, dtype={self.dtype})"
