"""NumPy's ways to view a tensor, written with the View nodes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from anyfold.ir.build import generic
from anyfold.ir.expr import Expr, Tuple, TupleGetItem
from anyfold.ir.node import IRTypeError
from anyfold.ir.tensor import Rearrange, Slice
from anyfold.ir.types import Dim, TupleType, combine_dims


def rearrange(value: Expr, axes: Sequence[int | None]) -> Expr:
    """A Rearrange, unless it would change nothing."""
    return value if list(axes) == list(range(value.ndim)) else Rearrange(value, axes)


@generic
def transpose(value: Any, *axes: Any) -> Expr:
    """The axes in the given order, or reversed."""
    given = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple | list) else axes
    order = normalize_axis_tuple(given or range(value.ndim)[::-1], value.ndim)
    if len(order) != value.ndim:
        raise IRTypeError(f"the axes {order} do not match the shape {value.shape}")
    return rearrange(value, order)


@generic
def index(value: Expr, key: Any) -> Expr:
    """`value[key]`: a field of a tuple, or integers, slices, None and `...` on a tensor."""
    if isinstance(value.type, TupleType):
        position = range(len(value.type.fields))[operator.index(key)]
        return value.fields[position] if isinstance(value, Tuple) else TupleGetItem(value, position)
    axes: list[int | None] = []
    axis = 0
    for part in _spell_out(key if isinstance(key, tuple) else (key,), value.ndim):
        if part is None:
            axes.append(None)
            continue
        extent = value.shape[axis]
        if not isinstance(part, slice):
            position = operator.index(part)
            if isinstance(extent, int) and not -extent <= position < extent:
                raise IndexError(f"index {position} is outside an axis of length {extent}")
            value = Slice(
                value, axis, 1, combine_dims("+", extent if position < 0 else 0, position)
            )
        else:
            value = value if part == slice(None) else _slice(value, axis, part)
            axes.append(axis)
        axis += 1
    return rearrange(value, axes)


def _spell_out(parts: tuple[Any, ...], rank: int) -> list[Any]:
    """The parts of an index, with one for every axis and no ellipsis."""
    if any(isinstance(part, Expr | list | bool) for part in parts):
        raise IRTypeError("a tensor takes constant integers, slices, None and ... as indices")
    ellipses = [position for position, part in enumerate(parts) if part is ...]
    missing = rank - sum(part is not None and part is not ... for part in parts)
    if missing < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices for a tensor of {rank} axes")
    at = ellipses[0] if ellipses else len(parts)
    return [*parts[:at], *[slice(None)] * missing, *parts[at + 1 :]]


def _slice(value: Expr, axis: int, part: slice) -> Expr:
    """Python's rules for slices, on a length that may be a name."""
    extent = value.shape[axis]
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise ValueError("a slice's step cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, combine_dims("-", extent, 1))

    def clamp(bound: Any, default: Dim) -> Dim:
        if bound is None:
            return default
        if operator.index(bound) < 0:
            return combine_dims("max", combine_dims("+", extent, bound), low)
        return combine_dims("min", bound, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clamp(part.start, first), clamp(part.stop, last)
    span = combine_dims("-", stop, start) if step > 0 else combine_dims("-", start, stop)
    length = combine_dims("//", combine_dims("+", span, abs(step) - 1), abs(step))
    return Slice(value, axis, combine_dims("max", length, 0), start, step)
