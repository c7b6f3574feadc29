"""Where the extreme element is. The first NaN wins, then the first of equal values; zeros tie."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from anyfold import datatype, ir
from anyfold.dtypes import DataType, float16, int16, int64
from anyfold.reducers.codes import code_order, is_nan_code, signed_code
from anyfold.reducers.extremes import magnitude_type
from anyfold.reducers.reducer import Reducer, State, Tile, choose
from anyfold.reducers.results import native_integer
from anyfold.reducers.terms import magnitude
from anyfold.reducers.trace import Run

Goal = Literal["min", "max", "absmax"]

_LONGEST_RUN = 1 << 30
_FLOAT16_INFINITY = 0x7C00


class Candidate(NamedTuple):
    key: ir.Expr
    position: ir.Expr
    value: State  # the element, or nothing


class Ranking(NamedTuple):
    """Integer keys give NaN the best key of all. Float keys leave it a NaN."""

    key: Callable[[ir.Expr], ir.Expr]
    worst: ir.Expr
    beats: Callable[[ir.Expr, ir.Expr], ir.Expr]


def locate(dtype: DataType, goal: Goal, *, with_value: bool) -> Reducer:
    """The index of the best element, or `with_value` that element and its index."""
    key, worst_key, beats = _ranking(dtype, goal)
    keys_hold_nan = worst_key.dtype.is_float and dtype.limits.has_nan
    if goal == "absmax":
        worst_value = ir.const(0, dtype)
    else:
        worst_value = ir.min_value(dtype) if goal == "max" else ir.max_value(dtype)

    def lift(value: ir.Expr, position: ir.Expr) -> Candidate:
        return Candidate(key(value), position, value if with_value else ())

    def nobody(position: int, of: DataType) -> Candidate:
        return Candidate(worst_key, ir.const(position, of), worst_value if with_value else ())

    def beats_or_is_nan(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return (beats(a, b) | ir.isnan(a)) & ~ir.isnan(b)

    def better(wins: Callable[..., ir.Expr], a: Candidate, b: Candidate) -> State:
        return choose(wins(b.key, a.key) | (~wins(a.key, b.key) & (b.position < a.position)), b, a)

    def step(best: Candidate, value: ir.Expr, position: ir.Expr) -> State:
        candidate = lift(value, position)
        return choose(beats(candidate.key, best.key), candidate, best)

    # Within a run, positions are as narrow as the keys beside them.
    narrow = worst_key.dtype.signed if worst_key.dtype.itemsize > 1 else int16
    nowhere = int(narrow.max)
    # Apart from the ranking, so that each step of that waits only for one maximum.
    first_nan = Reducer(
        "first NaN",
        identity=ir.const(nowhere, narrow),
        lift=lambda value, position: ir.where(ir.isnan(value), position, nowhere),
        step=lambda first, value, at: ir.where(ir.isnan(value), ir.minimum(first, at), first),
        combine=ir.minimum,
    )

    def summarise(run: Run) -> State:
        # If nothing beats the worst key, the first element is the answer, unless it is left out.
        whole = run.keep is None
        inner = Reducer(
            "best in run",
            identity=nobody(0 if whole else nowhere, narrow),
            lift=lift,
            step=step if whole else None,
            combine=functools.partial(better, beats),
        )
        elements = run.value, (run.index - run.start).astype(narrow)
        best = run.state(inner, *elements)
        if keys_hold_nan:
            position = run.state(first_nan, *elements)
            best = choose(position != nowhere, lift(ir.const(math.nan, dtype), position), best)
        index = run.start + best.position
        index = index if whole else ir.where(best.position == nowhere, int(int64.max), index)
        return Candidate(best.key, index, best.value)

    def finish(best: Candidate) -> State:
        if not with_value:
            return best.position
        shown = magnitude(best.value, magnitude_type(dtype)) if goal == "absmax" else best.value
        return shown, best.position

    return Reducer(
        f"arg{goal}",
        identity=nobody(int(int64.max), int64),
        lift=lift,
        combine=functools.partial(better, beats_or_is_nan if keys_hold_nan else beats),
        finish=finish,
        tile=Tile(min(nowhere, _LONGEST_RUN), summarise, handles_empty=True),
        on_empty="raise",
    )


def _ranking(dtype: DataType, goal: Goal) -> Ranking:
    if not dtype.is_float or _has_integer_keys(dtype, goal):
        key = functools.partial(_code_key if dtype.is_float else _integer_key, goal)
        return Ranking(key, ir.min_value(key(ir.Var("x", dtype)).dtype), ir.build.greater)
    wide = datatype.wide_type(dtype)
    if goal == "absmax":
        return Ranking(lambda value: abs(value.astype(wide)), ir.min_value(wide), ir.build.greater)
    # A format with comparisons of its own is ranked by them.
    of = dtype if dtype.is_custom and datatype.get_lowering(f"llvm.GT.{dtype}") else wide
    if goal == "min":
        return Ranking(lambda value: value.astype(of), ir.max_value(of), lambda a, b: b > a)
    return Ranking(lambda value: value.astype(of), ir.min_value(of), ir.build.greater)


def _integer_key(goal: Goal, value: ir.Expr) -> ir.Expr:
    if goal == "absmax":
        return magnitude(value, magnitude_type(value.dtype))
    key = value.astype(native_integer(value.dtype))
    return ~key if goal == "min" else key


def _has_integer_keys(dtype: DataType, goal: Goal) -> bool:
    match code_order(dtype):
        case "twos_complement":
            return not dtype.limits.has_nan or is_nan_code(dtype, int(dtype.signed.min))
        case "unsigned":
            return not dtype.limits.has_nan and goal != "absmax"
        case order:
            return order == "sign_magnitude" and dtype.itemsize < 4


def _code_key(goal: Goal, value: ir.Expr) -> ir.Expr:
    dtype, code = value.dtype, signed_code(value)
    top = int(code.dtype.max)
    if code_order(dtype) == "sign_magnitude":
        size = code & top
        key = size if goal == "absmax" else ir.where((code < 0) ^ (goal == "min"), -size, size)
        if not dtype.limits.has_nan:
            return key
        is_nan = size > _FLOAT16_INFINITY if dtype is float16 else ir.isnan(value)
        return ir.where(is_nan, top, key - 1)  # one lower, so that NaN has the top key to itself
    if goal == "absmax":
        return abs(code).astype(dtype.unsigned)
    if code_order(dtype) == "unsigned":
        code = code.astype(dtype.unsigned)
    if goal == "min":
        return ~code
    return code - 1 if dtype.limits.has_nan else code  # NaN, the lowest code, wraps to the top
