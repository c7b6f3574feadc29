"""Where the extreme element is. The first NaN wins, then the first of equal values; zeros tie."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from anyfold import datatype, ir
from anyfold.dtypes import DataType, float16, float32, int16, int64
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
    key: ir.Expr  # a greater key is better
    position: ir.Expr
    value: State  # the element, or nothing


def locate(dtype: DataType, goal: Goal, *, with_value: bool) -> Reducer:
    """The index of the best element, or `with_value` that element and its index."""
    key, worst_key, beats = _ranking(dtype, goal)
    if goal == "absmax":
        worst_value = ir.const(0, dtype)
    else:
        worst_value = ir.min_value(dtype) if goal == "max" else ir.max_value(dtype)

    def lift(value: ir.Expr, position: ir.Expr) -> Candidate:
        return Candidate(key(value), position, value if with_value else ())

    def nobody(position: int, of: DataType) -> Candidate:
        return Candidate(worst_key, ir.const(position, of), worst_value if with_value else ())

    def combine(a: Candidate, b: Candidate) -> State:
        return choose(
            beats(b.key, a.key) | (~beats(a.key, b.key) & (b.position < a.position)), b, a
        )

    def step(best: Candidate, value: ir.Expr, position: ir.Expr) -> State:
        candidate = lift(value, position)
        return choose(beats(candidate.key, best.key), candidate, best)

    # Within a run, positions are as narrow as the keys beside them.
    narrow = worst_key.dtype.signed if worst_key.dtype.itemsize > 1 else int16
    nowhere = int(narrow.max)

    def summarise(run: Run) -> Candidate:
        # If nothing beats the worst key, the first element is the answer, unless it is left out.
        whole = run.keep is None
        inner = Reducer(
            "best in run",
            identity=nobody(0 if whole else nowhere, narrow),
            lift=lift,
            step=step if whole else None,
            combine=combine,
        )
        best = run.state(inner, run.value, (run.index - run.start).astype(narrow))
        index = ir.where(best.position == nowhere, int(int64.max), run.start + best.position)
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
        combine=combine,
        finish=finish,
        tile=Tile(min(nowhere, _LONGEST_RUN), summarise, handles_empty=True),
        on_empty="raise",
    )


def _ranking(
    dtype: DataType, goal: Goal
) -> tuple[Callable[[ir.Expr], ir.Expr], ir.Expr, Callable[[ir.Expr, ir.Expr], ir.Expr]]:
    """A key for each value, the worst key, and whether one key beats another."""
    if not dtype.is_float or _has_integer_keys(dtype):
        key = _code_key if dtype.is_float else _integer_key
        worst = ir.min_value(key(ir.Var("x", dtype), goal).dtype)
        return lambda value: key(value, goal), worst, ir.build.greater

    # A format with comparisons of its own is ranked by them.
    compares = goal != "absmax" and dtype.is_custom and datatype.get_lowering(f"llvm.GT.{dtype}")
    of = dtype if compares else datatype.wide_type(dtype)

    def beats(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        if compares:
            ahead = b > a if goal == "min" else a > b
            return (ahead | ir.isnan(a)) & ~ir.isnan(b)
        return ~(a >= b if goal == "min" else a <= b) & ~ir.isnan(b)

    def real_key(value: ir.Expr) -> ir.Expr:
        return abs(value.astype(of)) if goal == "absmax" else value.astype(of)

    return real_key, ir.max_value(of) if goal == "min" else ir.min_value(of), beats


def _integer_key(value: ir.Expr, goal: Goal) -> ir.Expr:
    if goal == "absmax":
        return magnitude(value, magnitude_type(value.dtype))
    key = value.astype(native_integer(value.dtype))
    return ~key if goal == "min" else key


def _has_integer_keys(dtype: DataType) -> bool:
    order = code_order(dtype)
    if order == "twos_complement" and dtype.limits.has_nan:
        return is_nan_code(dtype, int(dtype.signed.min))
    return dtype is not float32 and order in ("sign_magnitude", "twos_complement")


def _code_key(value: ir.Expr, goal: Goal) -> ir.Expr:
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
    if goal == "min":
        return ~code
    return code - 1 if dtype.limits.has_nan else code  # NaN, the lowest code, wraps to the top
