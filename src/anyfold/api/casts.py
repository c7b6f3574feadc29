"""`af.cast`."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from anyfold import dtypes, ir, ops
from anyfold.api.calls import prepare
from anyfold.api.dask import is_dask
from anyfold.api.jit import jit
from anyfold.api.operands import as_operand, codes_of, format_of, is_array
from anyfold.api.specialiser import array_function
from anyfold.api.tensor import values_of
from anyfold.dtypes import DTypeLike
from anyfold.formats import Block
from anyfold.runtime.recall import is_number

_quantise = jit(ops.cast)


@array_function
def cast(
    x: Any,
    dtype: DTypeLike,
    rounding: str | None = None,
    overflow: str | None = None,
    seed: int | None = None,
    *,
    scales: Any = None,
    tensor_scale: Any = None,
    packing: str | None = None,
) -> Any:
    """`x` in another format, rounded once.

    Only stochastic rounding reads `seed`. A block format computes its scales from `x`, unless
    `scales` and `tensor_scale` give them.
    """
    to = dtype if isinstance(dtype, ir.Type) else dtypes.dtype(dtype)  # a TypeVar, in IR
    if not isinstance(seed, numbers.Integral | ir.Expr | None) and not is_array(seed):
        raise TypeError(f"seed= is an integer, not {seed!r:.60}")
    key: Any = seed
    if isinstance(seed, numbers.Integral) and not (type(seed) is int and is_number(seed)):
        key = np.uint64(int(seed) % 2**64).view(np.int64)  # an int's dtype, and so its kernel
    mode = {"rounding": rounding, "overflow": overflow}
    if x is None:
        raise TypeError("x must be an array, not None")
    if isinstance(to, Block) or not (scales is None and tensor_scale is None and packing is None):
        if isinstance(to, Block) and scales is not None:
            scales = _scale_values(scales, to)
        x = x if isinstance(x, ir.Expr) or is_dask(x) else as_operand(x)
        given = {"seed": key, "scales": scales, "tensor_scale": tensor_scale}
        return _quantise.prepare_call(x, to, packing=packing, **mode, **given)
    return prepare(ops.cast, {"x": x, "seed": key}, dtype=to, **mode)


def _scale_values(scales: Any, block: Block) -> Any:
    """Unsigned integers as wide as a custom scale format are its codes, as in `from_bits`."""
    if isinstance(scales, ir.Expr):
        return scales
    operand = as_operand(scales)
    if block.scale.is_custom and format_of(operand) is block.scale.unsigned:
        return values_of(codes_of(operand), block.scale)
    return operand
