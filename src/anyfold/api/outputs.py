"""`out=`. A result is copied there only once it is whole, so overlap and errors do no harm."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from anyfold.api.devices import check_same_place
from anyfold.api.gpu.arrays import GpuArray
from anyfold.api.operands import as_operand, codes_of, format_of, is_array
from anyfold.api.stored import NUMPY_VALUES


def formats_of(out: Any) -> Any:
    """The format of `out`, or the formats of a tuple of them."""
    if isinstance(out, tuple) and out:
        return tuple(map(formats_of, out))
    _check_writable(out)
    return format_of(out)


def deliver(result: Any, out: Any) -> Any:
    """Copy `result` into `out`, and return `out`. If any part does not fit, none is copied."""
    if _is_like(result, out):
        out[...] = result
        return out
    for source, target in list(_pairs(result, out)):
        if type(target) is GpuArray:
            target.assign(source)
        else:
            np.copyto(target, source)
    return out


def _is_like(result: Any, out: Any) -> bool:
    """Whether both are NumPy's, with one shape and dtype."""
    is_numpy = type(out) is np.ndarray and isinstance(result, NUMPY_VALUES)
    return is_numpy and (out.shape, out.dtype) == (result.shape, result.dtype)


def _pairs(result: Any, out: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(result, tuple):
        if not isinstance(out, tuple) or len(out) != len(result):
            raise TypeError(f"out must be a tuple of {len(result)} arrays, one for each result")
        for part, target in zip(result, out, strict=True):
            yield from _pairs(part, target)
        return
    if isinstance(out, tuple):
        raise TypeError("out must be one array, as there is one result")
    if out.shape != result.shape:
        raise ValueError(
            f"out has shape {tuple(out.shape)}, but the result has shape {tuple(result.shape)}"
        )
    if _is_like(result, out):
        yield result, out
    elif format_of(out) is format_of(result):
        pair = codes_of(result), codes_of(out)
        check_same_place(*pair)
        yield pair
    else:
        raise TypeError(f"out is {format_of(out)}, but this result is {format_of(result)}")


def _check_writable(out: Any) -> None:
    if not is_array(out):
        raise TypeError(f"out must be a NumPy array or a tensor, not {type(out).__name__}")
    held = out if type(out) is np.ndarray else codes_of(out)
    if held.shape != as_operand(out).shape:
        raise TypeError("out must not be packed")
    if isinstance(held, np.ndarray) and not held.flags.writeable:
        raise ValueError("out is read-only")
    if isinstance(held, np.ndarray) and 0 in held.strides and held.size:
        steps = zip(held.shape, held.strides, strict=True)
        if any(length > 1 and not stride for length, stride in steps):
            raise ValueError("out is broadcast, so its elements cannot hold different results")
