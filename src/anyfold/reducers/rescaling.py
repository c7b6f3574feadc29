"""A second try, at another scale, for sums of squares that leave the range of their floats."""

from __future__ import annotations

import math
from collections.abc import Callable

from attrs import evolve

from anyfold import ir
from anyfold.dtypes import DataType
from anyfold.reducers.compose import then, together
from anyfold.reducers.reducer import Reducer, Retry, State
from anyfold.reducers.results import saturated

_SCALE = 2.0**600  # brings either end of float64's range to where squares are safe


def watch_range(
    fast: Reducer,
    work: DataType,
    judge: Callable[[State, ir.Expr], tuple[ir.Expr, ir.Expr]],
    careful: Reducer,
) -> Reducer:
    """`fast`, with `careful` for a retry.

    `judge(state, count)` says whether a sum in `work` has overflowed, and whether it is so small
    that it may have underflowed. The elements' bits then tell if they were simply all zero.
    """
    bits_seen = Reducer(
        "bits seen",
        identity=0,
        lift=lambda value: ir.reinterpret(value.astype(work), work.unsigned),
        combine=ir.build.bitwise_or,
    )

    def failed(state: State, count: ir.Expr) -> ir.Expr:
        own, bits = state
        overflowed, is_tiny = judge(own, count)
        result: ir.Expr = overflowed | (is_tiny & ((bits << 1) != 0))
        return result

    watched = then(together(fast, bits_seen), lambda results, _: results[0])
    return evolve(watched, retry=Retry(failed, careful))


def at_both_ends(at_scale: Callable[[float], Reducer], result: DataType, degree: int) -> Reducer:
    """Right wherever `at_scale(1)` overflows or underflows float64.

    `at_scale(s)` multiplies the elements by s, and so its result by s to the power `degree`.
    """

    def last(results: State, count: ir.Expr) -> ir.Expr:
        small, large = results
        magnified_fits, finite = small < math.inf, large < math.inf
        for _ in range(degree):
            small, large = small / _SCALE, large * _SCALE
        return ir.where(magnified_fits, small, saturated(large, finite, result))

    return then(together(at_scale(_SCALE), at_scale(1 / _SCALE)), last)
