"""Casts with a choice of rounding and overflow."""

from __future__ import annotations

from anyfold import dtypes, ir
from anyfold.dtypes import DTypeLike
from anyfold.reducers.random import random_bits


@ir.generic
def cast(
    x: ir.Expr,
    dtype: DTypeLike,
    *,
    rounding: str | None = None,
    overflow: str | None = None,
    seed: ir.Expr | int | None = None,
) -> ir.Expr:
    """`x` in another format, rounded once."""
    to = dtypes.dtype(dtype)
    mode = None if rounding is None else ir.Rounding(rounding)
    random = None
    if mode is ir.Rounding.STOCHASTIC:
        random = random_bits(seed, ir.Iota(x.shape))
    elif seed is not None:
        raise ValueError("seed= is for rounding='stochastic'")
    if to.is_integer and x.dtype is not to:
        # Unlike astype, a cast treats the integers as it does every other format.
        mode, overflow = mode or ir.Rounding.NEAREST_EVEN, overflow or ir.Overflow.SATURATE
    if mode is None and overflow is None:
        return x.astype(to)
    return ir.Cast(to, x, mode, None if overflow is None else ir.Overflow(overflow), random)
