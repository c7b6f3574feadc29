"""Lets reductions take block-scaled tensors, by giving them plain ones that are as good.

float64 holds the values exactly, and is always right. float32 has twice the lanes, and is used
wherever the error bounds allow. If the scales then turn out to be extreme, float64 is the retry.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from anyfold import ir
from anyfold.dtypes import DataType, float32, float64, int32
from anyfold.formats.blocks import dequantised, is_dequantised, product, product_limits
from anyfold.ir.views import rearrange
from anyfold.ops.blocks import Scaled, exact_values, reduce_over, scaled_under, with_base
from anyfold.reducers import Reducer
from anyfold.reducers.reducer import State, leaves
from anyfold.reducers.results import fits_float32

_Reduce = TypeVar("_Reduce", bound=Callable[..., ir.Expr])

_NARROW_BITS = 16
_RESULT_TYPES = {"dtype", "out_dtype"}
_NEEDING_EXACT_VALUES = {*_RESULT_TYPES, "alpha", "beta", "initial", "indices"}

_LINEAR = ("sum", "mean", "norm1", "norm2", "min", "max", "absmax")
_FORGIVING = {*_LINEAR, "logsumexp", "any", "all", "count_nonzero"}
"""Rounding each value to float32 leaves these within their bounds."""
_DEGREES: dict[str | None, int] = {
    **dict.fromkeys(("argmin", "argmax", "argabsmax"), 0),
    **dict.fromkeys((*_LINEAR, "std", "dot", "matmul"), 1),
    "var": 2,
}
"""A positive factor of all the values multiplies these by a power of itself."""


class _Narrow(NamedTuple):
    """An operand is as good as `values`, times `factor` if there is one, unless `failed` holds."""

    values: ir.Expr
    factor: ir.Expr | None = None
    failed: ir.Expr | None = None


def takes_blocks(reduce: _Reduce) -> _Reduce:
    """`reduce(wanted, operands, axis, **options)`, for operands that may be block-scaled."""

    @functools.wraps(reduce)
    def reduce_blocks(wanted: State, operands: list[ir.Expr], axis: Any, **options: Any) -> ir.Expr:
        def run(plain: Sequence[ir.Expr], **changes: Any) -> ir.Expr:
            return reduce(wanted, plain, axis, **options | changes)

        names = [None if isinstance(each, Reducer) else each.name for each in leaves(wanted)]
        if all(scaled_under(x) is None for x in operands) or not any(names):
            return run(operands)  # users' reducers see float32, as arithmetic does

        given = {name for name, value in options.items() if not (value is None or value is False)}
        is_single = not given & _RESULT_TYPES and all(fits_float32(x.dtype) for x in operands)
        wide = list(map(exact_values, operands))
        if "acc" in given:
            return (
                run(wide, dtype=float32) if is_single and options["acc"] == "exact" else run(wide)
            )
        exact = _each(_single, run(wide)) if is_single else run(wide)

        is_bare = is_single and not given & _NEEDING_EXACT_VALUES
        degree = _DEGREES.get(names[0]) if is_bare and not isinstance(wanted, tuple) else None
        may_round = is_bare and _FORGIVING.issuperset(names)
        narrow = [form for x in operands if (form := _narrow(x, may_round, degree is not None))]
        if len(narrow) < len(operands) or not all(names):
            return exact
        values, factors, failures = zip(*narrow, strict=True)
        if degree and (shared := [factor for factor in factors if factor is not None]):
            fast = math.prod(shared * degree, start=run(values, dtype=float64)).astype(float32)
        else:
            fast = _each(lambda x: _single(x) if is_dequantised(x.dtype) else x, run(values))
        failed = functools.reduce(ir.build.bitwise_or, [x for x in failures if x is not None])
        return _each(functools.partial(ir.Retry, failed), fast, exact)

    return cast(_Reduce, reduce_blocks)


def _each(function: Callable[..., ir.Expr], *results: ir.Expr) -> ir.Expr:
    """`function` of the matching tensors of results that may be tuples."""
    if isinstance(results[0].type, ir.TupleType):
        return ir.Tuple([_each(function, *fields) for fields in zip(*results, strict=True)])
    return function(*results)


def _single(result: ir.Expr) -> ir.Expr:
    return result.astype(float32) if result.dtype.is_float else result


def _narrow(x: ir.Expr, may_round: bool, may_factor: bool) -> _Narrow | None:
    """`x` in a format of at most 32 bits, if there is a way."""
    if (scaled := scaled_under(x)) is None:
        return _Narrow(x)
    *first, last = formats = scaled.storage.factors
    if first[0].bits > _NARROW_BITS or not (_fits_single(first) and _fits_single([last])):
        return None
    if may_factor and all(extent == 1 for extent in scaled.factors[-1].shape):
        *varying, shared = scaled.spread_factors
        rest = ir.reinterpret(product(varying, float32), dequantised())
        factor = rearrange(shared, []).astype(float64)
        is_usual = (factor > 0) & (factor < math.inf)
        return _Narrow(with_base(x, rest if len(varying) > 1 else varying[0]), factor, ~is_usual)
    if may_round or product_limits(formats).precision <= float32.limits.precision:
        return _Narrow(ir.reinterpret(x, dequantised()), failed=_leaves_single(scaled))
    return None


def _fits_single(factors: Sequence[DataType]) -> bool:
    return float32.limits.covers(product_limits(factors))


def _leaves_single(x: Scaled) -> ir.Expr:
    """Whether the last factor is anywhere so large or small that float32 could lose a value."""
    factors, single = x.storage.factors, float32.limits
    others, whole = product_limits(factors[:-1]), product_limits(factors)
    size = abs(x.factors[-1].astype(float32))
    # The bounds are rounded to float32, which a margin of two allows for.
    greatest, least = single.max / others.magnitude / 2, single.smallest_normal / others.quantum * 2
    failed = size > min(greatest, single.max)
    if whole.precision > single.precision or whole.quantum < single.quantum:
        failed |= (size > 0) & (size < least)
    if any(extent != 1 for extent in failed.shape):
        anywhere = Reducer("any", identity=0, combine=ir.build.bitwise_or)
        failed = reduce_over(anywhere, failed.astype(int32), range(failed.ndim)) != 0
    return rearrange(failed, [])
