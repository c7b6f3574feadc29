"""The array functions. Each is a one-line IR program: built if given IR, else compiled and run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from anyfold import datatype, ir, ops
from anyfold.api.compiled import Compiled, Signature
from anyfold.api.outputs import deliver, implied_dtype
from anyfold.dtypes import DTypeLike
from anyfold.ops.reductions import Axis, Reduction

_SHORTCUTS_KEPT = 4096


def _write(signature: Signature, options: Any) -> ir.Function:
    build, names, settings = options
    params = [ir.Var(name, type_) for name, type_ in zip(names, signature, strict=True)]
    operands = dict(zip(names, params, strict=True))
    return ir.Function(params, build(**operands, **{key: value for key, _, value in settings}))


_programs = Compiled("anyfold", _write)


def _options(
    build: Callable[..., ir.Expr], names: tuple[str, ...], settings: dict[str, Any]
) -> Any:
    # With their types, since 1 and 1.0 are equal but only one of them is an axis.
    return build, names, tuple([(key, type(v), _frozen(v)) for key, v in settings.items()])


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def run(build: Callable[..., ir.Expr], operands: dict[str, Any], **settings: Any) -> Any:
    """`build(**operands, **settings)`: as IR if an operand is IR, else compiled and run."""
    operands = {name: value for name, value in operands.items() if value is not None}
    if any(isinstance(value, ir.Expr) for value in operands.values()):
        return build(**operands, **settings)
    return _programs.call(_options(build, tuple(operands), settings), list(operands.values()))


@functools.lru_cache(maxsize=_SHORTCUTS_KEPT, typed=True)
def _shortcut(
    reduction: Reduction, axis: Axis, keepdims: bool, held: Any, shape: Any, strides: Any
) -> Callable[..., Any]:
    """The plan for a reduction of a NumPy array with no further options, in one look-up."""
    settings = {"reduction": reduction, "axis": axis, "keepdims": keepdims}
    return _programs.runner(_options(ops.reduce, ("x",), settings), (None, held, shape, strides))


datatype.on_change(_shortcut.cache_clear)


def reduce(
    reduction: Reduction,
    x: Any,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    dtype: DTypeLike = None,
    nan: str = "propagate",
    where: Any = None,
    out: Any = None,
    indices: bool = False,
) -> Any:
    """Reduce `x` by a named reduction or a Reducer; or by a tuple of them, in one read of `x`.

    With `indices`, min, max and absmax give the value and its index.
    """
    if isinstance(x, np.ndarray) and isinstance(x, np.ma.MaskedArray):
        unmasked = ~np.ma.getmaskarray(x)
        x, where = x.data, unmasked if where is None else unmasked & where
    if out is not None:
        dtype = implied_dtype(out, dtype, x)
    settings = {"axis": axis, "keepdims": keepdims, "dtype": dtype, "nan": nan, "indices": indices}
    result = run(ops.reduce, {"x": x, "where": where}, reduction=reduction, **settings)
    return result if out is None else deliver(result, out)


class ArrayFunction(Protocol):
    def __call__(
        self,
        x: Any,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        dtype: DTypeLike = None,
        nan: str = "propagate",
        where: Any = None,
        out: Any = None,
    ) -> Any: ...


def _array_function(name: str, doc: str) -> ArrayFunction:
    def function(x: Any, axis: Axis = None, *, keepdims: bool = False, **options: Any) -> Any:
        if options or type(x) is not np.ndarray or type(axis) is list:
            return reduce(name, x, axis, keepdims=keepdims, **options)
        return _shortcut(name, axis, keepdims, x.dtype, x.shape, x.strides)(x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{doc}\n\nThe options are those of `reduce`."
    return function


sum = _array_function("sum", "The sum. Integers give the exact one, or raise OverflowError.")
prod = _array_function("prod", "The product, with no overflow or underflow on the way.")
mean = _array_function("mean", "The arithmetic mean.")
norm1 = _array_function("norm1", "The sum of the magnitudes.")
norm2 = _array_function("norm2", "The square root of the sum of the squares.")
min = _array_function("min", "The least element. -0 is less than +0.")
max = _array_function("max", "The greatest element. +0 is greater than -0.")
absmax = _array_function("absmax", "The greatest magnitude.")
argmin = _array_function("argmin", "The index of the first least element, or of the first NaN.")
argmax = _array_function("argmax", "The index of the first greatest element, or of the first NaN.")
argabsmax = _array_function("argabsmax", "The index of the first greatest magnitude, or NaN.")


def cast(
    x: Any,
    dtype: DTypeLike,
    *,
    rounding: str | None = None,
    overflow: str | None = None,
    seed: int | None = None,
) -> Any:
    """`x` in another format, rounded once."""
    if isinstance(seed, int):
        seed = np.uint64(seed % 2**64)  # type: ignore[assignment]
    return run(ops.cast, {"x": x, "seed": seed}, dtype=dtype, rounding=rounding, overflow=overflow)
