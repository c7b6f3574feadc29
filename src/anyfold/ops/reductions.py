"""Reducers applied to tensors: `reduce`, and the two products."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

from attrs import evolve
from numpy.lib.array_utils import normalize_axis_tuple

from anyfold import dtypes, ir
from anyfold.dtypes import DataType
from anyfold.ir import rules
from anyfold.ir.tensor import reduced_shape
from anyfold.ir.types import element_count
from anyfold.ops.block_operands import takes_blocks
from anyfold.ops.options import Options, broadcasts_to, run_operation, run_reducer
from anyfold.reducers import Reducer, Run
from anyfold.reducers.catalogue import DOT, MATMUL, NUMERIC, Operation, find_operation
from anyfold.reducers.reducer import State, leaves, map_state

Axis: TypeAlias = int | Sequence[int] | None
Reduction: TypeAlias = str | Reducer | Sequence["Reduction"]

_MOST_REDUCTIONS = 1024


@ir.generic
def reduce(reduction: Reduction, x: ir.Expr, axis: Axis = None, **options: Any) -> ir.Expr:
    """One reduction of `x`, or a Tuple of several. Each takes the options that suit it."""
    return _reduce(_resolve(reduction), [x], axis, **options)


@ir.generic
def dot(a: ir.Expr, b: ir.Expr, axis: Axis = -1, **options: Any) -> ir.Expr:
    """The sum of the products of `a` and `b`, which broadcast, along `axis`."""
    return _reduce(DOT, [a, b], axis, **options)


@ir.generic
def matmul(a: ir.Expr, b: ir.Expr, **options: Any) -> ir.Expr:
    """The matrix product: a dot of two views that broadcast to (..., rows, inner, columns)."""
    if unfit := sorted(options.keys() & {"axis", "keepdims", "where"}):
        raise TypeError(f"{unfit[0]}= has no meaning for matmul; it is for dot and the reductions")
    if "mask" in options:
        raise TypeError("matmul takes no masked arrays; use .filled(0)")
    if not (a.ndim and b.ndim):
        raise ValueError("matmul needs operands with at least one axis")
    inner = a.shape[-1], b.shape[-2 if b.ndim > 1 else 0]
    if b.ndim > 1:
        b = b[..., None, :, :] if a.ndim > 1 else b
        a = a[..., None]
    product = _reduce(MATMUL, [a, b], -2 if b.ndim > 1 else -1, **options)
    message = "matmul needs the first operand's rows to be as long as the second's columns"
    return ir.check(ir.Extent(inner[0]) == ir.Extent(inner[1]), ValueError, message, product)


def _resolve(reduction: Reduction) -> State:
    """The same nest of tuples, with an Operation for each name."""
    if isinstance(reduction, tuple | list) and reduction:
        return tuple(map(_resolve, reduction))
    if not isinstance(reduction, str | Reducer):
        raise TypeError(f"a reduction is a name, a Reducer or a tuple of them, not {reduction!r}")
    return find_operation(reduction) if isinstance(reduction, str) else reduction


@takes_blocks
def _reduce(
    wanted: State,
    operands: Sequence[ir.Expr],
    axis: Axis,
    *,
    keepdims: bool = False,
    nan: str = "propagate",
    where: ir.Expr | None = None,
    mask: ir.Expr | None = None,
    dtype: Any = None,
    indices: bool = False,
    out_dtype: Any = None,
    **others: Any,
) -> ir.Expr:
    """`mask` is the opposite of `where`. `out_dtype` has the formats of the output arrays."""
    if sum(1 for _ in leaves(wanted)) > _MOST_REDUCTIONS:
        raise ValueError(f"one call makes at most {_MOST_REDUCTIONS} reductions")
    asked = " and ".join(each.name for each in leaves(wanted))
    if isinstance(wanted, tuple) and others.get("previous") is not None:
        raise ValueError("beta= is for one reduction at a time")
    formats = [rules.number(operand.dtype, "a reduction") for operand in operands]
    space = rules.broadcast_shapes(operand.shape for operand in operands)
    axes = _axes(axis, len(space))
    keep = _kept(operands, space, nan, where, mask)
    run = _whole_run(operands, space, axes, bool(keepdims), keep)
    named = None if dtype is None else rules.number(dtypes.dtype(dtype), "a result")
    options = Options(named, indices=indices or None, **others)
    taken = {name for each in leaves(wanted) for name in _options_of(each)}
    options.check(taken, asked, reduced_shape(space, axes, keepdims))

    def result_of(each: State, out: Any) -> State:
        if isinstance(each, tuple):
            outs = out if isinstance(out, tuple) and len(out) == len(each) else [None] * len(each)
            return tuple(map(result_of, each, outs))
        own = options.only(_options_of(each))
        if out is not None:
            own = evolve(own, dtype=_agree(own.dtype, next(leaves(out))))
        if isinstance(each, Reducer):
            return run_reducer(each, run, own)
        return run_operation(each, run, own, each.result_type(*formats))

    return ir.as_expr(map_state(ir.as_expr, result_of(wanted, out_dtype)))


def _options_of(reduction: Operation | Reducer) -> Sequence[str]:
    return NUMERIC if isinstance(reduction, Reducer) else reduction.options


def _agree(named: DataType | None, implied: DataType) -> DataType:
    if named not in (None, implied):
        raise TypeError(f"dtype={named} disagrees with out, which is {implied}")
    return rules.number(implied, "a result")


def _axes(axis: Axis, rank: int) -> list[int]:
    if axis is None:
        return list(range(rank))
    for each in axis if isinstance(axis, Sequence) else [axis]:
        if isinstance(each, bool) or not isinstance(each, numbers.Integral):
            raise TypeError(f"axis is an integer, a tuple of them or None, not {axis!r:.60}")
    return sorted(normalize_axis_tuple(axis, rank, "axis"))


def _kept(
    operands: Sequence[ir.Expr],
    space: ir.Shape,
    nan: str,
    where: ir.Expr | None,
    mask: ir.Expr | None,
) -> ir.Expr | None:
    """Which elements take part, or None for all of them."""
    if nan not in ("propagate", "omit"):
        raise ValueError(f"nan= is 'propagate' or 'omit', not {nan!r}")
    tests = [~ir.isnan(x) for x in operands if nan == "omit" and x.dtype.limits.has_nan]
    if mask is not None:
        tests.append(~mask)
    if where is not None:
        tests.append(ir.as_expr(where))
        rules.expect(tests[-1], dtypes.bool_, "where=")
        if not broadcasts_to(tests[-1].shape, space):
            raise ValueError("where= has more axes than the data, or longer ones")
    return functools.reduce(ir.build.bitwise_and, tests) if tests else None


def _whole_run(
    operands: Sequence[ir.Expr],
    space: ir.Shape,
    axes: Sequence[int],
    keepdims: bool,
    keep: ir.Expr | None,
) -> Run:
    """All the elements along `axes` of the operands, which broadcast to `space`."""
    index = ir.Iota([extent if k in axes else 1 for k, extent in enumerate(space)])

    def gather(fold: ir.Fold, values: Sequence[ir.Expr], start: Sequence[ir.Expr]) -> ir.Expr:
        return ir.Reduce(fold, values, space, axes, keepdims, start)

    length = ir.Extent(element_count(space[k] for k in axes))
    return Run(tuple(operands), index, ir.const(0), length, gather, keep)
