"""The array functions. Each is a one-line IR program: built if given IR, else compiled and run."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np

from anyfold import ops
from anyfold.api.calls import SETTINGS, Build, run_reduction, shortcut
from anyfold.api.signatures import (
    Averaging,
    Choosing,
    Common,
    Everything,
    Multiplying,
    Numeric,
    Spreading,
    Summing,
    spelled_out,
)
from anyfold.api.tensor import Argument, Tensor
from anyfold.ops.reductions import Axis, Reduction

_DIRECT = frozenset({np.ndarray, Tensor})  # these need no adapting


def _reduce(reduction: Reduction, x: Any, axis: Axis, options: Any) -> Any:
    if type(x) in _DIRECT and type(axis) is not list and SETTINGS.issuperset(options):
        argument, arrays = _described(x)
        runner = shortcut(ops.reduce, ("x",), argument, reduction=reduction, axis=axis, **options)
        return runner(*arrays)
    return run_reduction(ops.reduce, {"x": x}, options, reduction=reduction, axis=axis)


def _multiply(build: Build, a: Any, b: Any, options: Any) -> Any:
    is_direct = type(a) in _DIRECT and type(b) in _DIRECT
    if is_direct and type(options.get("axis")) is not list and SETTINGS.issuperset(options):
        (first, left), (second, right) = _described(a), _described(b)
        return shortcut(build, ("a", "b"), first, second, **options)(*left, *right)
    return run_reduction(build, {"a": a, "b": b}, options)


def _described(x: Any) -> tuple[Argument, tuple[Any, ...]]:
    return (
        (x.argument, x.arrays) if type(x) is Tensor else ((None, x.dtype, x.shape, x.strides), (x,))
    )


@spelled_out(Everything)
def reduce(reduction: Reduction, x: Any, axis: Axis = None, **options: Unpack[Everything]) -> Any:
    """Reduce `x` by a named reduction or a Reducer; or by a tuple of them, in one read of `x`.

    Each member of a tuple takes those of the options that have a meaning for it.
    """
    return _reduce(tuple(reduction) if type(reduction) is list else reduction, x, axis, options)


@spelled_out(Summing)
def sum(x: Any, axis: Axis = None, **options: Unpack[Summing]) -> Any:
    """The sum. Integers give the exact one, or raise OverflowError."""
    return _reduce("sum", x, axis, options)


@spelled_out(Summing)
def prod(x: Any, axis: Axis = None, **options: Unpack[Summing]) -> Any:
    """The product, with no overflow or underflow on the way."""
    return _reduce("prod", x, axis, options)


@spelled_out(Averaging)
def mean(x: Any, axis: Axis = None, **options: Unpack[Averaging]) -> Any:
    """The arithmetic mean; of no elements, NaN."""
    return _reduce("mean", x, axis, options)


@spelled_out(Spreading)
def var(x: Any, axis: Axis = None, **options: Unpack[Spreading]) -> Any:
    """The variance: the sum of the squared deviations from the mean, over `n - ddof`."""
    return _reduce("var", x, axis, options)


@spelled_out(Spreading)
def std(x: Any, axis: Axis = None, **options: Unpack[Spreading]) -> Any:
    """The standard deviation: the square root of `var`."""
    return _reduce("std", x, axis, options)


@spelled_out(Summing)
def norm1(x: Any, axis: Axis = None, **options: Unpack[Summing]) -> Any:
    """The sum of the magnitudes."""
    return _reduce("norm1", x, axis, options)


@spelled_out(Averaging)
def norm2(x: Any, axis: Axis = None, **options: Unpack[Averaging]) -> Any:
    """The square root of the sum of the squares, with no overflow or underflow on the way."""
    return _reduce("norm2", x, axis, options)


@spelled_out(Numeric)
def logsumexp(x: Any, axis: Axis = None, **options: Unpack[Numeric]) -> Any:
    """`log(sum(exp(x)))`, with no overflow and no small term lost."""
    return _reduce("logsumexp", x, axis, options)


@spelled_out(Choosing)
def min(x: Any, axis: Axis = None, **options: Unpack[Choosing]) -> Any:
    """The least element. -0 is less than +0."""
    return _reduce("min", x, axis, options)


@spelled_out(Choosing)
def max(x: Any, axis: Axis = None, **options: Unpack[Choosing]) -> Any:
    """The greatest element. +0 is greater than -0."""
    return _reduce("max", x, axis, options)


@spelled_out(Choosing)
def absmax(x: Any, axis: Axis = None, **options: Unpack[Choosing]) -> Any:
    """The greatest magnitude."""
    return _reduce("absmax", x, axis, options)


@spelled_out(Common)
def argmin(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """The index of the first least element, or of the first NaN."""
    return _reduce("argmin", x, axis, options)


@spelled_out(Common)
def argmax(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """The index of the first greatest element, or of the first NaN."""
    return _reduce("argmax", x, axis, options)


@spelled_out(Common)
def argabsmax(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """The index of the first greatest magnitude, or of the first NaN."""
    return _reduce("argabsmax", x, axis, options)


@spelled_out(Common)
def any(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """Whether any element is not zero. NaN is not zero."""
    return _reduce("any", x, axis, options)


@spelled_out(Common)
def all(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """Whether no element is zero. NaN is not zero."""
    return _reduce("all", x, axis, options)


@spelled_out(Common)
def count_nonzero(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """How many elements are not zero. NaN is not zero."""
    return _reduce("count_nonzero", x, axis, options)


@spelled_out(Summing)
def dot(a: Any, b: Any, axis: Axis = -1, **options: Unpack[Summing]) -> Any:
    """The sum of the products of `a` and `b` along `axis`. They broadcast, in any two formats."""
    return _multiply(ops.dot, a, b, {"axis": axis, **options})


@spelled_out(Multiplying)
def matmul(a: Any, b: Any, **options: Unpack[Multiplying]) -> Any:
    """The matrix product of any two formats, batched and broadcast as in NumPy."""
    return _multiply(ops.matmul, a, b, options)
