"""Casts with a choice of rounding and overflow, to scalar formats and to block-scaled ones."""

from __future__ import annotations

from typing import Any

from anyfold import dtypes, ir
from anyfold.datatype import Mode
from anyfold.datatype.casts import usual_mode
from anyfold.dtypes import DTypeLike
from anyfold.formats import Block
from anyfold.ops.blocks import Storage, exact_values, quantise, scaled_under
from anyfold.reducers.random import random_bits


@ir.generic
def cast(
    x: ir.Expr,
    dtype: DTypeLike,
    *,
    rounding: str | None = None,
    overflow: str | None = None,
    seed: ir.Expr | int | None = None,
    scales: Any = None,
    tensor_scale: Any = None,
    packing: str | None = None,
) -> ir.Expr:
    """`x` in another format, rounded once."""
    to, x = dtypes.dtype(dtype), ir.as_expr(x)
    mode = _mode(rounding, overflow, seed, x.shape)
    if isinstance(to, Block):
        if mode.overflow not in (None, ir.Overflow.SATURATE):
            raise ValueError(f"the elements of {to} saturate, so overflow={overflow!r} is refused")
        storage = Storage.of(to, x.ndim, packing)
        given = [None if each is None else ir.as_expr(each) for each in (scales, tensor_scale)]
        return quantise(x, storage, Mode(mode.rounding, None, mode.random), *given)
    if not (scales is None and tensor_scale is None and packing is None):
        raise TypeError(f"scales=, tensor_scale= and packing= are for block formats, not for {to}")
    if x.dtype is not to:
        mode = usual_mode(to, mode)
    is_plain = mode.is_default and (to is dtypes.float32 or scaled_under(x) is None)
    return x.astype(to) if is_plain else mode.cast(exact_values(x), to)


def _mode(
    rounding: str | None, overflow: str | None, seed: ir.Expr | int | None, shape: ir.Shape
) -> Mode:
    chosen = None if rounding is None else ir.Rounding(rounding)
    random = None
    if chosen is ir.Rounding.STOCHASTIC:
        key = seed if seed is None or isinstance(seed, int) else ir.as_expr(seed)
        random = random_bits(key, ir.Iota(shape))
    return Mode(chosen, None if overflow is None else ir.Overflow(overflow), random)
