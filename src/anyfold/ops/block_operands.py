"""Lets reductions take block-scaled tensors, by giving them plain ones that are as good.

float64 holds the values exactly, and is always right. float32 lanes are twice as many, and are
used where that changes no result, or none by more than the error bounds allow.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from anyfold import ir
from anyfold.dtypes import DataType, float32, float64, int32
from anyfold.formats.blocks import dequantised, is_dequantised, product_limits
from anyfold.ops.blocks import Scaled, exact_values, reduce_over, scaled_under
from anyfold.reducers import Reducer
from anyfold.reducers.reducer import State, leaves
from anyfold.reducers.results import fits_float32

_Reduce = TypeVar("_Reduce", bound=Callable[..., ir.Expr])

_RESULT_TYPES = ("dtype", "out_dtype")
_NARROW_BITS = 16
# Rounding each value to float32 leaves these within their bounds, or does not change them.
_FORGIVING = {"sum", "mean", "norm1", "norm2", "logsumexp", "min", "max", "absmax"}
_FORGIVING |= {"any", "all", "count_nonzero"}
_POSITIONS = {"argmin", "argmax", "argabsmax"}


def takes_blocks(reduce: _Reduce) -> _Reduce:
    """`reduce(wanted, operands, axis, **options)`, for operands that may be block-scaled."""

    @functools.wraps(reduce)
    def reduce_blocks(wanted: State, operands: list[ir.Expr], axis: Any, **options: Any) -> ir.Expr:
        scaled = [found for found in map(scaled_under, operands) if found is not None]
        names = {None if isinstance(each, Reducer) else each.name for each in leaves(wanted)}
        if not scaled or names == {None}:  # users' reducers see float32, as arithmetic does
            return reduce(wanted, operands, axis, **options)

        given = {name for name, value in options.items() if not (value is None or value is False)}
        is_single = given.isdisjoint(_RESULT_TYPES) and all(fits_float32(x.dtype) for x in operands)
        rounding = {"dtype": float32} if is_single and options.get("acc") == "exact" else {}
        exact = reduce(wanted, list(map(exact_values, operands)), axis, **options | rounding)
        if is_single and "acc" not in given:
            exact = _each(lambda x: x.astype(float32) if x.dtype is float64 else x, exact)
        if "acc" in given or None in names or not all(_suits(x, names, given) for x in scaled):
            return exact

        narrow = [
            x if scaled_under(x) is None else ir.reinterpret(x, dequantised()) for x in operands
        ]
        fast = reduce(wanted, narrow, axis, **options)
        fast = _each(lambda x: ir.reinterpret(x, float32) if is_dequantised(x.dtype) else x, fast)
        failed = functools.reduce(ir.build.bitwise_or, map(_leaves_float32, scaled))
        return _each(functools.partial(ir.Retry, failed), fast, exact)

    return cast(_Reduce, reduce_blocks)


def _each(function: Callable[..., ir.Expr], *results: ir.Expr) -> ir.Expr:
    """`function` of the matching tensors of results that may be tuples."""
    if isinstance(results[0].type, ir.TupleType):
        return ir.Tuple([_each(function, *fields) for fields in zip(*results, strict=True)])
    return function(*results)


def _suits(x: Scaled, reductions: set[str | None], options: set[str]) -> bool:
    """Whether the float32 values will do, so long as none leaves float32's range."""
    *first, last = factors = x.storage.factors
    single = float32.limits
    if first[0].bits > _NARROW_BITS or not (_is_exact(first) and _is_exact([last])):
        return False
    if product_limits(factors).precision <= single.precision:
        return True
    if not options.isdisjoint([*_RESULT_TYPES, "alpha", "beta"]):
        return False
    # Unequal numbers with two bits to spare stay unequal when one factor multiplies them all.
    is_shared = all(extent == 1 for extent in x.factors[-1].shape)
    if is_shared and product_limits(first).precision + 2 <= single.precision:
        return reductions <= _FORGIVING | _POSITIONS
    return reductions <= _FORGIVING and "indices" not in options


def _is_exact(factors: list[DataType]) -> bool:
    return float32.limits.covers(product_limits(factors))


def _leaves_float32(x: Scaled) -> ir.Expr:
    """Whether the last factor is anywhere so large or small that a value could be lost."""
    factors, last, single = x.storage.factors, x.factors[-1], float32.limits
    others, whole = product_limits(factors[:-1]), product_limits(factors)
    size = abs(last.astype(float32))
    # The bounds are rounded to float32, which a margin of two allows for.
    greatest, least = single.max / others.magnitude / 2, single.smallest_normal / others.quantum * 2
    failed = size > min(greatest, single.max)
    if whole.precision > single.precision or whole.quantum < single.quantum:
        failed |= (size > 0) & (size < least)
    if any(extent != 1 for extent in failed.shape):
        anywhere = Reducer("any", identity=0, combine=ir.build.bitwise_or)
        failed = reduce_over(anywhere, failed.astype(int32), range(failed.ndim)) != 0
    return ir.views.rearrange(failed, [])
