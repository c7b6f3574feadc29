"""`out=`. A result is copied there only once it is whole, so overlap and errors do no harm."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyfold import dtypes, ir
from anyfold.api.bits import bits
from anyfold.api.operands import format_of
from anyfold.api.tensor import Tensor
from anyfold.dtypes import DataType, DTypeLike


def implied_dtype(out: Any, dtype: DTypeLike, x: Any) -> DataType:
    """The format of `out`, or of the first of several."""
    if isinstance(x, ir.Expr):
        raise TypeError("out= has no meaning in IR, where a reduction is a value")
    first = out[0] if isinstance(out, tuple) and out else out
    _check_writable(first)
    implied = format_of(first)
    if dtype is not None and dtypes.dtype(dtype) is not implied:
        raise TypeError(f"dtype={dtypes.dtype(dtype)} disagrees with out, which is {implied}")
    return implied


def deliver(result: Any, out: Any) -> Any:
    """Copy `result` into `out`, and return `out`. If any part does not fit, none is copied."""
    for source, target in list(_pairs(result, out)):
        np.copyto(bits(target), bits(source))
    return out


def _pairs(result: Any, out: Any) -> Any:
    if isinstance(result, tuple):
        if not isinstance(out, tuple) or len(out) != len(result):
            raise TypeError(f"out must be a tuple of {len(result)} arrays, one for each result")
        for part, target in zip(result, out, strict=True):
            yield from _pairs(part, target)
        return
    _check_writable(out)
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    if format_of(out) is not format_of(result):
        raise TypeError(f"out is {format_of(out)}, but this result is {format_of(result)}")
    yield result, out


def _check_writable(out: Any) -> None:
    if not isinstance(out, np.ndarray | Tensor):
        raise TypeError(f"out must be a NumPy array or a Tensor, not {type(out).__name__}")
    if not bits(out).flags.writeable:
        raise ValueError("out is read-only")
