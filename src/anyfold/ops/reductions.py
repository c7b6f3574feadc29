"""A reducer and its options, applied to a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from numpy.lib.array_utils import normalize_axis_tuple

from anyfold import dtypes, ir
from anyfold.dtypes import DataType, DTypeLike
from anyfold.ir import rules
from anyfold.ir.types import element_count
from anyfold.reducers import Reducer, Run
from anyfold.reducers.catalogue import OPERATIONS, Operation, find_operation, with_indices
from anyfold.reducers.reducer import State, map_state
from anyfold.reducers.results import round_to

Axis: TypeAlias = int | Sequence[int] | None
Reduction: TypeAlias = str | Reducer | Sequence["Reduction"]


@ir.generic
def reduce(
    reduction: Reduction,
    x: ir.Expr,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    dtype: DTypeLike = None,
    nan: str = "propagate",
    where: ir.Expr | None = None,
    indices: bool = False,
) -> ir.Expr:
    """One reduction of `x`, or a Tuple of several."""
    rules.number(x.dtype, "a reduction")
    run = whole_run([x], axis, keepdims, elements_kept([x], nan, where))
    result_type = None if dtype is None else rules.number(dtypes.dtype(dtype), "a result")

    def result_of(each: Reduction) -> State:
        if isinstance(each, tuple | list) and each:
            return tuple(map(result_of, each))
        if not isinstance(each, str | Reducer):
            raise TypeError(f"a reduction is a name, a Reducer or a tuple of them, not {each!r}")
        operation = find_operation(each) if isinstance(each, str) else None
        if indices:
            operation = with_indices(_taking("indices", operation, each))
        if operation is None:
            assert isinstance(each, Reducer)
            return _finish(each, run, result_type)
        to = result_type or operation.result_type(x.dtype)
        return _finish(operation.make(x.dtype, to), run, to)

    return ir.as_expr(result_of(reduction))


def _taking(option: str, operation: Operation | None, asked: Reduction) -> Operation:
    if operation is None or option not in operation.options:
        takers = ", ".join(each.name for each in OPERATIONS.values() if option in each.options)
        raise TypeError(f"{option}= has no meaning for {asked}; it is for {takers}")
    return operation


def elements_kept(operands: Sequence[ir.Expr], nan: str, where: ir.Expr | None) -> ir.Expr | None:
    """Which elements take part, or None for all of them."""
    if nan not in ("propagate", "omit"):
        raise ValueError(f"nan= is 'propagate' or 'omit', not {nan!r}")
    keep = None if where is None else ir.as_expr(where)
    if keep is not None:
        rules.expect(keep, dtypes.bool_, "where=")
    for operand in operands:
        if nan == "omit" and operand.dtype.limits.has_nan:
            keep = ~ir.isnan(operand) if keep is None else keep & ~ir.isnan(operand)
    return keep


def whole_run(operands: Sequence[ir.Expr], axis: Axis, keepdims: bool, keep: ir.Expr | None) -> Run:
    """All the elements along `axis` of the broadcast operands."""
    space = rules.broadcast_shapes(operand.shape for operand in operands)
    if keep is not None and keep.ndim > len(space):
        raise ValueError(f"where= has {keep.ndim} axes, more than the {len(space)} of the data")
    rank = len(space)
    axes = range(rank) if axis is None else sorted(normalize_axis_tuple(axis, rank, "axis"))
    index = ir.Iota([extent if k in axes else 1 for k, extent in enumerate(space)])

    def gather(fold: ir.Fold, values: Sequence[ir.Expr], start: Sequence[ir.Expr]) -> ir.Expr:
        return ir.Reduce(fold, values, space, axes, bool(keepdims), start)

    length = ir.Extent(element_count(space[k] for k in axes))
    return Run(tuple(operands), index, ir.const(0), length, gather, keep)


def _finish(reducer: Reducer, run: Run, dtype: DataType | None) -> State:
    """The reducer's results. `dtype` is that of the first."""
    result = run.reduce(reducer)
    first, rest = (result[0], result[1:]) if isinstance(result, tuple) else (result, None)
    if reducer.on_empty is not None:
        first = map_state(lambda value: _guard_empty(reducer, run, value, dtype), first)
    if dtype is not None:
        first = map_state(lambda value: round_to(value, dtype), first)
    return first if rest is None else (first, *rest)


def _guard_empty(reducer: Reducer, run: Run, value: ir.Expr, dtype: DataType | None) -> ir.Expr:
    count = run.count
    if run.keep is not None and reducer.on_empty == "nan" and (dtype or value.dtype).limits.has_nan:
        value = value if value.dtype.limits.has_nan else value.astype(dtype)
        value, count = ir.where(count > 0, value, ir.const(math.nan, value.dtype)), run.length
    return ir.check(count > 0, ValueError, "no element to choose: the slice is empty", value)
