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
from anyfold.dtypes import float32, float64, int32
from anyfold.formats.blocks import dequantised, fit_single, is_dequantised, product, product_limits
from anyfold.ir.views import rearrange
from anyfold.ops.blocks import Scaled, exact_values, reduce_over, scaled_under, with_base
from anyfold.reducers import Reducer
from anyfold.reducers.reducer import State, leaves
from anyfold.reducers.results import fits_float32, is_finite

_Reduce = TypeVar("_Reduce", bound=Callable[..., ir.Expr])

_NARROW_BITS = 16
_RESULT_TYPES = {"dtype", "out_dtype"}
_NEEDING_EXACT_VALUES = {*_RESULT_TYPES, "alpha", "beta", "initial", "indices"}

_LINEAR = ("sum", "mean", "norm1", "norm2", "min", "max", "absmax")
_POSITIONS = {"argmin", "argmax", "argabsmax"}
_FORGIVING = {*_LINEAR, "logsumexp", "any", "all", "count_nonzero"}
"""Rounding each value to float32 leaves these within their bounds."""
_DEGREES: dict[str | None, int] = {
    **dict.fromkeys(_POSITIONS, 0),
    **dict.fromkeys((*_LINEAR, "std", "dot", "matmul"), 1),
    "var": 2,
}
"""A positive factor of all the values multiplies these by a power of itself."""


class _Leeway(NamedTuple):
    """What a reduction lets its operands get away with."""

    degree: int | None  # if a shared factor may be taken out
    may_round: bool
    shows_overflow: bool  # whether an infinite value either does no harm or shows in the result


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
            is_exact = is_single and options["acc"] == "exact"
            return run(wide, dtype=float32) if is_exact else run(wide)
        exact = _each(_single, run(wide)) if is_single else run(wide)

        leeway = _Leeway(None, may_round=False, shows_overflow=False)
        if is_single and not given & _NEEDING_EXACT_VALUES:
            degree = None if isinstance(wanted, tuple) else _DEGREES.get(names[0])
            leeway = _Leeway(degree, _FORGIVING.issuperset(names), _POSITIONS.isdisjoint(names))
        narrow = [form for x in operands if (form := _narrow(x, leeway))]
        if len(narrow) < len(operands) or not all(names):
            return exact
        return _hopefully(run, narrow, leeway, exact)

    return cast(_Reduce, reduce_blocks)


def _hopefully(
    run: Callable[..., ir.Expr], operands: Sequence[_Narrow], leeway: _Leeway, exact: ir.Expr
) -> ir.Expr:
    """The result from narrow operands; or `exact`, where they fail."""
    values, factors, failures = zip(*operands, strict=True)
    if leeway.degree and (shared := [factor for factor in factors if factor is not None]):
        fast = math.prod(shared * leeway.degree, start=run(values, dtype=float64)).astype(float32)
    else:
        fast = _each(lambda x: _single(x) if is_dequantised(x.dtype) else x, run(values))

    def retried(fast: ir.Expr, exact: ir.Expr) -> ir.Expr:
        signs = [failed for failed in failures if failed is not None]
        if leeway.shows_overflow and fast.dtype.is_float:
            signs.append(~is_finite(fast))
        return (
            ir.Retry(functools.reduce(ir.build.bitwise_or, signs), fast, exact) if signs else fast
        )

    return _each(retried, fast, exact)


def _each(function: Callable[..., ir.Expr], *results: ir.Expr) -> ir.Expr:
    """`function` of the matching tensors of results that may be tuples."""
    if isinstance(results[0].type, ir.TupleType):
        return ir.Tuple([_each(function, *fields) for fields in zip(*results, strict=True)])
    return function(*results)


def _single(result: ir.Expr) -> ir.Expr:
    return result.astype(float32) if result.dtype.is_float else result


def _narrow(x: ir.Expr, leeway: _Leeway) -> _Narrow | None:
    """`x` in a format of at most 32 bits, if there is a way."""
    if (scaled := scaled_under(x)) is None:
        return _Narrow(x)
    *first, last = formats = scaled.storage.factors
    if first[0].bits > _NARROW_BITS or not (fit_single(first) and fit_single([last])):
        return None
    if leeway.degree is not None and all(extent == 1 for extent in scaled.factors[-1].shape):
        *varying, shared = scaled.spread_factors
        rest = ir.reinterpret(product(varying, float32), dequantised())
        factor = rearrange(shared, []).astype(float64)
        is_usual = (factor > 0) & (factor < math.inf)
        return _Narrow(with_base(x, rest if len(varying) > 1 else varying[0]), factor, ~is_usual)
    whole, single = product_limits(formats), float32.limits
    rounds = whole.precision > single.precision
    if rounds and not leeway.may_round:
        return None
    underflows = rounds or whole.quantum < single.quantum
    needs_scan = underflows or not leeway.shows_overflow
    failed = _has_extreme_scale(scaled, or_tiny=underflows) if needs_scan else None
    return _Narrow(ir.reinterpret(x, dequantised()), failed=failed)


def _has_extreme_scale(x: Scaled, *, or_tiny: bool) -> ir.Expr:
    """Whether the last factor is anywhere so large, or small, that float32 could lose a value."""
    others, single = product_limits(x.storage.factors[:-1]), float32.limits
    size = abs(x.factors[-1].astype(float32))
    # The bounds are rounded to float32, which a margin of two allows for.
    failed = size > min(single.max / others.magnitude / 2, single.max)
    if or_tiny:
        failed |= (size > 0) & (size < single.smallest_normal / others.quantum * 2)
    if any(extent != 1 for extent in failed.shape):
        anywhere = Reducer("any", identity=0, combine=ir.build.bitwise_or)
        failed = reduce_over(anywhere, failed.astype(int32), range(failed.ndim)) != 0
    return rearrange(failed, [])
