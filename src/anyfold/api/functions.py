"""The array functions. Each is a one-line IR program: built if given IR, else compiled and run."""

from __future__ import annotations

from typing import Any, Unpack

from anyfold import ops
from anyfold.api.calls import call_product, call_reduction
from anyfold.api.keywords import (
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
from anyfold.api.specialiser import array_function
from anyfold.ops.reductions import Axis, Reduction


@array_function
@spelled_out(Everything)
def reduce(reduction: Reduction, x: Any, axis: Axis = None, **options: Unpack[Everything]) -> Any:
    """Reduce `x` by a named reduction or a Reducer; or by a tuple of them, in one read of `x`.

    Each member of a tuple takes those of the options that have a meaning for it.
    """
    if type(reduction) is list:  # which could change, so that a call with it is not remembered
        return reduce(tuple(reduction), x, axis, **options)
    return call_reduction(reduction, x, axis, options)


@array_function
@spelled_out(Summing)
def sum(x: Any, axis: Axis = None, **options: Unpack[Summing]) -> Any:
    """The sum. Integers give the exact one, or raise OverflowError."""
    return call_reduction("sum", x, axis, options)


@array_function
@spelled_out(Summing)
def prod(x: Any, axis: Axis = None, **options: Unpack[Summing]) -> Any:
    """The product, with no overflow or underflow on the way."""
    return call_reduction("prod", x, axis, options)


@array_function
@spelled_out(Averaging)
def mean(x: Any, axis: Axis = None, **options: Unpack[Averaging]) -> Any:
    """The arithmetic mean; of no elements, NaN."""
    return call_reduction("mean", x, axis, options)


@array_function
@spelled_out(Spreading)
def var(x: Any, axis: Axis = None, **options: Unpack[Spreading]) -> Any:
    """The variance: the sum of the squared deviations from the mean, over `n - ddof`."""
    return call_reduction("var", x, axis, options)


@array_function
@spelled_out(Spreading)
def std(x: Any, axis: Axis = None, **options: Unpack[Spreading]) -> Any:
    """The standard deviation: the square root of `var`."""
    return call_reduction("std", x, axis, options)


@array_function
@spelled_out(Summing)
def norm1(x: Any, axis: Axis = None, **options: Unpack[Summing]) -> Any:
    """The sum of the magnitudes."""
    return call_reduction("norm1", x, axis, options)


@array_function
@spelled_out(Averaging)
def norm2(x: Any, axis: Axis = None, **options: Unpack[Averaging]) -> Any:
    """The square root of the sum of the squares, with no overflow or underflow on the way."""
    return call_reduction("norm2", x, axis, options)


@array_function
@spelled_out(Numeric)
def logsumexp(x: Any, axis: Axis = None, **options: Unpack[Numeric]) -> Any:
    """`log(sum(exp(x)))`, with no overflow and no small term lost."""
    return call_reduction("logsumexp", x, axis, options)


@array_function
@spelled_out(Choosing)
def min(x: Any, axis: Axis = None, **options: Unpack[Choosing]) -> Any:
    """The least element. -0 is less than +0."""
    return call_reduction("min", x, axis, options)


@array_function
@spelled_out(Choosing)
def max(x: Any, axis: Axis = None, **options: Unpack[Choosing]) -> Any:
    """The greatest element. +0 is greater than -0."""
    return call_reduction("max", x, axis, options)


@array_function
@spelled_out(Choosing)
def absmax(x: Any, axis: Axis = None, **options: Unpack[Choosing]) -> Any:
    """The greatest magnitude."""
    return call_reduction("absmax", x, axis, options)


@array_function
@spelled_out(Common)
def argmin(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """The index of the first least element, or of the first NaN."""
    return call_reduction("argmin", x, axis, options)


@array_function
@spelled_out(Common)
def argmax(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """The index of the first greatest element, or of the first NaN."""
    return call_reduction("argmax", x, axis, options)


@array_function
@spelled_out(Common)
def argabsmax(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """The index of the first greatest magnitude, or of the first NaN."""
    return call_reduction("argabsmax", x, axis, options)


@array_function
@spelled_out(Common)
def any(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """Whether any element is not zero. NaN is not zero."""
    return call_reduction("any", x, axis, options)


@array_function
@spelled_out(Common)
def all(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """Whether no element is zero. NaN is not zero."""
    return call_reduction("all", x, axis, options)


@array_function
@spelled_out(Common)
def count_nonzero(x: Any, axis: Axis = None, **options: Unpack[Common]) -> Any:
    """How many elements are not zero. NaN is not zero."""
    return call_reduction("count_nonzero", x, axis, options)


@array_function
@spelled_out(Summing)
def dot(a: Any, b: Any, axis: Axis = -1, **options: Unpack[Summing]) -> Any:
    """The sum of the products of `a` and `b` along `axis`. They broadcast, in any two formats."""
    return call_product(ops.dot, a, b, {"axis": axis, **options})


@array_function
@spelled_out(Multiplying)
def matmul(a: Any, b: Any, **options: Unpack[Multiplying]) -> Any:
    """The matrix product of any two formats, batched and broadcast as in NumPy."""
    return call_product(ops.matmul, a, b, options)
