"""The built-in reductions by name. Each makes a Reducer for the formats at hand."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from attrs import evolve, frozen

from anyfold import ir
from anyfold.dtypes import DataType, bool_, float64, int64
from anyfold.reducers.compose import of, then
from anyfold.reducers.extremes import extreme, largest_magnitude
from anyfold.reducers.float_sum import float_sum, root_sum_of_squares
from anyfold.reducers.integer_sum import Int128, integer_sum, sum_of_wide_products
from anyfold.reducers.logsumexp import logsumexp
from anyfold.reducers.positions import Goal, locate
from anyfold.reducers.product import float_product, integer_product
from anyfold.reducers.reducer import Reducer, State
from anyfold.reducers.results import real_type, round_to, total_type
from anyfold.reducers.terms import Terms
from anyfold.reducers.trace import counter
from anyfold.reducers.variance import variance


@frozen
class Request:
    """What a reducer is made for. It gives an Int128, or a value to be rounded once to `result`."""

    operands: Sequence[DataType]
    result: DataType
    initial: ir.Expr | None = None
    ddof: float = 0
    indices: bool = False

    @property
    def operand(self) -> DataType:
        return self.operands[0]


@frozen
class Operation:
    """A named reduction. `options` are those that only some operations take."""

    name: str
    make: Callable[[Request], Reducer]
    result_type: Callable[..., DataType]
    options: tuple[str, ...] = ()


def _total(request: Request, factors: Sequence[int] = (0,), *, magnitudes: bool = False) -> Reducer:
    terms, initial = Terms(request.operands, factors, magnitudes), request.initial
    if not terms.are_integers or (initial is not None and initial.dtype.is_float):
        return float_sum(terms, request.result, initial)

    def last(total: Int128, excess: ir.Expr | None = None) -> State:
        total = total if initial is None else total.plus(Int128.of(initial))
        if not request.result.is_float:
            return total
        near = total.round_to(request.result)
        return near if excess is None else ir.where(excess == 0, near, excess.astype(near.dtype))

    if sum(request.operands[k].bits for k in factors) > 64:
        return sum_of_wide_products(terms, last)
    return then(integer_sum(terms), lambda total, _: last(total))


def _mean(request: Request) -> Reducer:
    if request.operand.is_float or request.operand.bits <= 32:
        return float_sum(Terms(request.operands), request.result, last=ir.build.divide)
    return then(_total(evolve(request, result=float64)), ir.build.divide)


def _norm2(request: Request) -> Reducer:
    return root_sum_of_squares(request.operand, request.result)


def _product(request: Request) -> Reducer:
    if request.operand.is_float or request.result.is_float:
        return float_product(request.operand, request.result, request.initial)
    return integer_product(request.initial)


def _variance(request: Request, *, root: bool) -> Reducer:
    return variance(request.operand, request.result, request.ddof, root=root)


def _extreme(goal: Goal, request: Request) -> Reducer:
    if request.indices:
        return locate(request.operand, goal, with_value=True)
    if goal == "absmax":
        reducer = largest_magnitude(request.operand)
    else:
        reducer = extreme(request.operand, greatest=goal == "max")
    if (initial := request.initial) is None:
        return reducer

    def last(value: ir.Expr, count: ir.Expr) -> ir.Expr:
        # A loser is never rounded: -inf would turn into a posit's NaR, or fail to fit an integer.
        own, given = value.astype(float64), initial.astype(float64)
        less, more = (given, own) if goal == "min" else (own, given)
        own_loses, given_loses = (count == 0) | (less < more), (count > 0) & (more < less)
        own = round_to(ir.where(own_loses, 0, value), request.result)
        given = round_to(ir.where(given_loses, 0, initial), request.result)
        close = (ir.minimum if goal == "min" else ir.maximum)(own, given)
        return ir.where(own_loses, given, ir.where(given_loses, own, close))

    return evolve(then(reducer, last), on_empty=None)


def _position(goal: Goal, request: Request) -> Reducer:
    return locate(request.operand, goal, with_value=False)


def _is_nonzero(value: ir.Expr) -> ir.Expr:
    return value.astype(bool_)


_ANY = of(_is_nonzero, Reducer("any", identity=False, combine=ir.build.bitwise_or))
_ALL = of(_is_nonzero, Reducer("all", identity=True, combine=ir.build.bitwise_and))

NUMERIC = ("dtype", "alpha", "beta")
"""The options of every reduction whose result is a quantity, a user's included."""
_SUMMING = (*NUMERIC, "acc", "initial")
_CHOOSING = (*NUMERIC, "initial", "indices")

OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation("sum", _total, total_type, _SUMMING),
        Operation("prod", _product, total_type, _SUMMING),
        Operation("mean", _mean, real_type, (*NUMERIC, "acc")),
        Operation("var", functools.partial(_variance, root=False), real_type, (*NUMERIC, "ddof")),
        Operation("std", functools.partial(_variance, root=True), real_type, (*NUMERIC, "ddof")),
        Operation("norm1", functools.partial(_total, magnitudes=True), total_type, _SUMMING),
        Operation("norm2", _norm2, real_type, (*NUMERIC, "acc")),
        Operation("logsumexp", lambda r: logsumexp(r.operand, r.result), real_type, NUMERIC),
        Operation("min", functools.partial(_extreme, "min"), lambda dtype: dtype, _CHOOSING),
        Operation("max", functools.partial(_extreme, "max"), lambda dtype: dtype, _CHOOSING),
        Operation("absmax", functools.partial(_extreme, "absmax"), total_type, _CHOOSING),
        Operation("argmin", functools.partial(_position, "min"), lambda _: int64),
        Operation("argmax", functools.partial(_position, "max"), lambda _: int64),
        Operation("argabsmax", functools.partial(_position, "absmax"), lambda _: int64),
        Operation("any", lambda _: _ANY, lambda _: bool_),
        Operation("all", lambda _: _ALL, lambda _: bool_),
        Operation("count_nonzero", lambda r: of(_is_nonzero, counter(r.operand)), lambda _: int64),
    )
}
"""The reductions of one operand."""
DOT, MATMUL = (
    Operation(name, functools.partial(_total, factors=(0, 1)), total_type, _SUMMING)
    for name in ("dot", "matmul")
)

# cuDNN's and Composable Kernel's names.
_ALIASES = {"ADD": "sum", "MUL": "prod", "AMAX": "absmax", "AVG": "mean"}
_ALIASES |= {name.upper(): name for name in ("min", "max", "norm1", "norm2")}


def find_operation(name: str) -> Operation:
    if (found := OPERATIONS.get(_ALIASES.get(name, name))) is not None:
        return found
    if name.lower() == "amax":
        raise ValueError("amax is max in NumPy but absmax in cuDNN; say 'max' or 'absmax'")
    import difflib  # slow to import

    nearest = difflib.get_close_matches(name.lower(), OPERATIONS, n=2)
    advice = f"did you mean {' or '.join(nearest)}?" if nearest else f"try {', '.join(OPERATIONS)}"
    raise ValueError(f"unknown reduction {name!r}; {advice}")


def misplaced(option: str, asked: object) -> TypeError:
    """The error for giving `option` to an operation that does not take it."""
    takers = [each.name for each in (*OPERATIONS.values(), DOT, MATMUL) if option in each.options]
    return TypeError(f"{option}= has no meaning for {asked}; it is for {', '.join(takers)}")
