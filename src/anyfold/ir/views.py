"""NumPy's ways to view a tensor, written with the View nodes."""

from __future__ import annotations

import collections
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anyfold.ir.expr import Expr, Tuple, TupleGetItem
from anyfold.ir.node import IRTypeError
from anyfold.ir.operands import generic
from anyfold.ir.tensor import Rearrange, Reshape, Slice
from anyfold.ir.types import Dim, DimExpr, TupleType, as_dim, combine_dims, element_count

_plus, _minus, _over, _least, _most = (
    functools.partial(combine_dims, op) for op in ("+", "-", "//", "min", "max")
)


def rearrange(value: Expr, axes: Sequence[int | None]) -> Expr:
    """A Rearrange, unless it would change nothing."""
    return value if list(axes) == list(range(value.ndim)) else Rearrange(value, axes)


def _spread(args: tuple[Any, ...]) -> Sequence[Any]:
    """Arguments that may also be given as one tuple."""
    return args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args


@generic
def transpose(value: Any, *axes: Any) -> Expr:
    """The axes in the given order, or reversed."""
    order = normalize_axis_tuple(_spread(axes) or range(value.ndim)[::-1], value.ndim)
    if len(order) != value.ndim:
        raise IRTypeError(f"the axes {order} do not match the shape {value.shape}")
    return rearrange(value, order)


@generic
def reshape(value: Any, *shape: Any) -> Expr:
    """The same elements in another shape. One length may be -1, to stand for what is left."""
    extents = [as_dim(extent) for extent in _spread(shape)]
    if extents.count(-1) > 1:
        raise IRTypeError(f"only one length of the shape {tuple(extents)} may be -1")
    if -1 in extents:
        extents[extents.index(-1)] = _quotient(value.shape, [n for n in extents if n != -1])
    long_axes = [axis for axis, extent in enumerate(value.shape) if extent != 1]
    if [value.shape[axis] for axis in long_axes] != [extent for extent in extents if extent != 1]:
        return Reshape(value, extents)
    return rearrange(value, [None if extent == 1 else long_axes.pop(0) for extent in extents])


def _quotient(shape: Sequence[Dim], divisors: Sequence[Dim]) -> Dim:
    """The size of `shape` over the product of `divisors`, with common factors cancelled."""
    if 0 in divisors:
        raise IRTypeError("a length of -1 is ambiguous beside a length of 0")
    powers: collections.Counter[Dim] = collections.Counter()
    numbers = {1: 1, -1: 1}  # the numerator and the denominator
    pending = [*((extent, 1) for extent in shape), *((extent, -1) for extent in divisors)]
    while pending:
        match pending.pop(0):
            case DimExpr("*" | "/" as op, a, b), power:
                pending += [(a, power), (b, power if op == "*" else -power)]
            case int(factor), power:
                numbers[power] *= factor
            case factor, power:
                powers[factor] += power
    common = math.gcd(*numbers.values())
    above = element_count([*(+powers).elements(), numbers[1] // common])
    return combine_dims("/", above, element_count([*(-powers).elements(), numbers[-1] // common]))


def index(value: Expr, key: Any) -> Expr:
    """`value[key]`: a field of a tuple, or integers, slices, None and `...` on a tensor."""
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, Expr | tuple | list | bool | np.ndarray) for part in parts):
        raise IRTypeError(
            "a tensor takes constant integers, slices, None and ... as indices; "
            "for a mask, use ir.where or a reduction's where="
        )
    # Slices become tuples, in which inference can find the dimensions.
    return subscript(value, *[(p.start, p.stop, p.step) if type(p) is slice else p for p in parts])


@generic
def subscript(value: Expr, *parts: Any) -> Expr:
    if isinstance(value.type, TupleType):
        position = range(len(value.type.fields))[operator.index(*parts)]
        return value.fields[position] if isinstance(value, Tuple) else TupleGetItem(value, position)
    axes: list[int | None] = []
    axis = 0
    for part in spell_out(tuple(slice(*p) if type(p) is tuple else p for p in parts), value.ndim):
        if part is None:
            axes.append(None)
            continue
        if not isinstance(part, slice):
            value = _pick(value, axis, as_dim(part))
        else:
            value = _slice(value, axis, part)
            axes.append(axis)
        axis += 1
    return rearrange(value, axes)


def spell_out(parts: tuple[Any, ...], rank: int) -> list[Any]:
    """The parts of an index, with one for every axis and no ellipsis."""
    ellipses = [position for position, part in enumerate(parts) if part is ...]
    missing = rank - sum(part is not None and part is not ... for part in parts)
    if missing < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices for a tensor of {rank} axes")
    at = ellipses[0] if ellipses else len(parts)
    return [*parts[:at], *[slice(None)] * missing, *parts[at + 1 :]]


def _from_end(position: Dim) -> bool:
    return isinstance(position, int) and position < 0


def _pick(value: Expr, axis: int, position: Dim) -> Expr:
    """The one element at `position`, on an axis of length 1."""
    extent = value.shape[axis]
    if isinstance(extent, int) and isinstance(position, int) and not -extent <= position < extent:
        raise IndexError(f"index {position} is outside an axis of length {extent}")
    return Slice(value, axis, 1, _plus(extent, position) if _from_end(position) else position)


def _slice(value: Expr, axis: int, part: slice) -> Expr:
    """Python's rules for slices, on a length that may be a name. So may a bound, if positive."""
    extent = value.shape[axis]
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise ValueError("a slice's step cannot be zero")
    start, stop = (None if bound is None else as_dim(bound) for bound in (part.start, part.stop))
    if (start, stop, step) in ((None, None, 1), (0, None, 1)):
        return value
    if step < 0:  # it is a forward slice of the reversed axis, where position i is at -1 - i
        start, stop = (None if at is None else _mirror(at, extent) for at in (start, stop))
    start = start or 0
    first, span = _span(extent, start, stop)
    length = _most(_over(_plus(span, abs(step) - 1), abs(step)), 0)
    if not isinstance(length, int) and _holds_one(start, stop, abs(step)):
        # So that it broadcasts. An axis that is too short for it then fails as an index would.
        return _pick(value, axis, start if step > 0 else _mirror(start, extent))
    return Slice(value, axis, length, first if step > 0 else _minus(_minus(extent, 1), first), step)


def _mirror(position: Dim, extent: Dim) -> Dim:
    if isinstance(position, int):
        return -1 - position
    return _most(_minus(_minus(extent, 1), position), 0)


def _holds_one(start: Dim, stop: Dim | None, step: int) -> bool:
    """Whether a forward slice has one element on every axis that is long enough."""
    end = 0 if stop is None else stop
    if not (isinstance(start, int) and isinstance(end, int)):
        return False
    if start < 0:
        return end == start + 1 and (stop is None or end < 0)
    return 0 < end - start <= step


def _span(extent: Dim, start: Dim, stop: Dim | None) -> tuple[Dim, Dim]:
    """Where a forward slice begins, and how far it goes from there, which may be negative."""
    stops_near_end = stop is None or _from_end(stop)
    end = _plus(extent, stop or 0) if stops_near_end else _least(extent, stop or 0)
    if not _from_end(start):
        return start, _minus(end, start)
    first = _most(_plus(extent, start), 0)
    if stops_near_end:  # said in a way that names `extent` only once
        return first, _plus(_least(extent, _minus(0, start)), stop or 0)
    return first, _minus(end, first)
