"""The built-in reductions by name. Each makes a Reducer for the formats at hand."""

from __future__ import annotations

import difflib
from collections.abc import Callable

from attrs import evolve, frozen

from anyfold import ir
from anyfold.dtypes import DataType, float64, int64
from anyfold.reducers.compose import then
from anyfold.reducers.extremes import extreme, largest_magnitude
from anyfold.reducers.float_sum import float_sum, root_sum_of_squares
from anyfold.reducers.integer_sum import integer_sum
from anyfold.reducers.positions import Goal, locate
from anyfold.reducers.product import float_product, integer_product
from anyfold.reducers.reducer import Reducer
from anyfold.reducers.results import real_type, total_type
from anyfold.reducers.terms import Terms


@frozen
class Operation:
    """`make(dtype, result)` gives a reducer whose result can be rounded to `result` with no harm.

    `options` are those that only some operations take.
    """

    name: str
    make: Callable[[DataType, DataType], Reducer]
    result_type: Callable[[DataType], DataType]
    options: tuple[str, ...] = ()


def _total(terms: Terms, result: DataType) -> Reducer:
    if terms.are_integers:
        return then(integer_sum(terms), lambda total, _: total.round_to(result))
    return float_sum(terms)


def _mean(dtype: DataType, result: DataType) -> Reducer:
    if dtype.is_float:
        return float_sum(Terms([dtype]), ir.build.divide)
    return then(_total(Terms([dtype]), float64), ir.build.divide)


def _norm2(dtype: DataType, result: DataType) -> Reducer:
    squares = Terms([dtype], factors=(0, 0))
    if squares.are_integers and dtype.bits <= 8:
        return then(_total(squares, float64), lambda total, _: ir.sqrt(total))
    return root_sum_of_squares(squares)


def _product(dtype: DataType, result: DataType) -> Reducer:
    exact = not (dtype.is_float or result.is_float)
    return integer_product(dtype, result) if exact else float_product(dtype)


def _extreme(goal: Goal) -> Operation:
    if goal == "absmax":
        return Operation(goal, lambda dtype, _: largest_magnitude(dtype), total_type, ("indices",))
    greatest = goal == "max"
    return Operation(goal, lambda t, _: extreme(t, greatest=greatest), lambda t: t, ("indices",))


def _position(goal: Goal) -> Operation:
    return Operation(f"arg{goal}", lambda t, _: locate(t, goal, with_value=False), lambda _: int64)


def with_indices(operation: Operation) -> Operation:
    """min, max or absmax, giving the value and its index."""
    goal = next(goal for goal in _GOALS if goal == operation.name)
    return evolve(operation, make=lambda dtype, _: locate(dtype, goal, with_value=True))


_GOALS: tuple[Goal, ...] = ("min", "max", "absmax")
OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation("sum", lambda t, result: _total(Terms([t]), result), total_type),
        Operation("norm1", lambda t, r: _total(Terms([t], magnitudes=True), r), total_type),
        Operation("mean", _mean, real_type),
        Operation("norm2", _norm2, real_type),
        Operation("prod", _product, total_type),
        *map(_extreme, _GOALS),
        *map(_position, _GOALS),
    )
}
# cuDNN's and Composable Kernel's names.
_ALIASES = {"ADD": "sum", "MUL": "prod", "AMAX": "absmax", "AVG": "mean"}
_ALIASES |= {name.upper(): name for name in ("min", "max", "norm1", "norm2")}


def find_operation(name: str) -> Operation:
    if (found := OPERATIONS.get(_ALIASES.get(name, name))) is not None:
        return found
    nearest = difflib.get_close_matches(name.lower(), OPERATIONS, n=2)
    advice = f"did you mean {' or '.join(nearest)}?" if nearest else f"try {', '.join(OPERATIONS)}"
    raise ValueError(f"unknown reduction {name!r}; {advice}")
