"""What the options of a reduction make of its result."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Collection
from typing import Any

from attrs import evolve, field, fields, frozen

from anyfold import ir
from anyfold.datatype.casts import SPARE_BITS
from anyfold.datatype.exact import fma_to_odd
from anyfold.dtypes import DataType, float64, int64
from anyfold.ir import rules
from anyfold.reducers import Reducer, Run
from anyfold.reducers.catalogue import Operation, Request, misplaced
from anyfold.reducers.integer_sum import Int128
from anyfold.reducers.reducer import State, map_state
from anyfold.reducers.results import is_finite, round_to, saturated, total_type


def _operand(value: Any) -> ir.Expr | None:
    if value is None:
        return None
    operand = ir.as_expr(value)
    rules.number(operand.dtype, "an option of a reduction")
    return operand


@frozen(eq=False)
class Options:
    """The options that only some operations take. Each is None unless it was given.

    `previous` is what `beta` multiplies.
    """

    dtype: DataType | None = None
    acc: Any = None
    initial: ir.Expr | None = field(default=None, converter=_operand)
    ddof: float | None = None
    indices: bool | None = None
    alpha: ir.Expr | None = field(default=None, converter=_operand)
    beta: ir.Expr | None = field(default=None, converter=_operand)
    previous: ir.Expr | None = None

    def __attrs_post_init__(self) -> None:
        if self.ddof is not None and not isinstance(self.ddof, numbers.Real):
            raise TypeError(f"ddof= must be a number, not {self.ddof!r:.60}")
        if self.beta is not None and self.previous is None:
            raise ValueError("beta= scales what is in out=, so it needs one")

    @property
    def given(self) -> list[str]:
        names = [each.name for each in fields(Options) if each.name != "previous"]
        return [name for name in names if getattr(self, name) is not None]

    @property
    def blends(self) -> bool:
        return self.alpha is not None or self.beta is not None

    def check(self, taken: Collection[str], asked: object, shape: ir.Shape) -> None:
        """Raise unless each option is among those `taken`, and suits a result of this shape."""
        for name in self.given:
            if name not in taken:
                raise misplaced(name, asked)
        for name, value in (("initial=", self.initial), ("out=", self.previous)):
            if value is not None and not broadcasts_to(value.shape, shape):
                raise ValueError(f"{name} has more axes than the result, or longer ones")
        for name, value in (("alpha=", self.alpha), ("beta=", self.beta)):
            if value is not None and value.ndim:
                raise ValueError(f"{name} must be a single number")

    def only(self, taken: Collection[str]) -> Options:
        unused: dict[str, Any] = {name: None for name in self.given if name not in taken}
        return evolve(self, **unused)


def run_operation(operation: Operation, run: Run, options: Options, default: DataType) -> State:
    """The finished result of a built-in operation, which is a `default` unless the options say."""
    operands, initial = [value.dtype for value in run.values], options.initial
    if options.acc is not None:
        from anyfold.ops.accumulate import accumulate  # slow to import, and seldom needed

        in_format = functools.partial(accumulate, operation.name, options.acc, run, initial=initial)
        if not options.blends:
            return in_format(dtype=options.dtype)
        own = in_format(dtype=None)
        exact = in_format(dtype=float64) if own.dtype.is_float else own
        return _round(exact, options, options.dtype or own.dtype)

    to = unrounded = options.dtype or default
    if options.blends:
        unrounded = float64 if to.is_float else total_type(*operands)
    if initial is not None and options.indices:
        raise ValueError("initial= has no index, so it does not go with indices=True")
    if initial is not None and initial.dtype.is_float and not total_type(*operands, to).is_float:
        initial = _whole(initial)
    request = Request(operands, unrounded, initial, float(options.ddof or 0), bool(options.indices))
    return run_reducer(operation.make(request), run, evolve(options, dtype=to))


def run_reducer(reducer: Reducer, run: Run, options: Options) -> State:
    """The reducer's results. The options are about the first."""
    result = run.reduce(reducer)
    is_several = isinstance(result, tuple) and not isinstance(result, Int128)
    first, *rest = result if is_several else [result]
    if reducer.on_empty is not None:
        first = map_state(lambda value: _guard_empty(reducer, run, value, options), first)
    if isinstance(first, Int128):
        first = _round(first, options, options.dtype or int64)
    else:
        first = map_state(lambda value: _round(value, options, options.dtype or value.dtype), first)
    return (first, *rest) if is_several else first


def _whole(initial: ir.Expr) -> ir.Expr:
    value = initial.astype(float64)
    message = "initial= must be a whole number, unless dtype= asks for a float"
    return round_to(ir.check(value == ir.rint(value), ValueError, message, value), int64)


def _guard_empty(reducer: Reducer, run: Run, value: ir.Expr, options: Options) -> ir.Expr:
    count, dtype = run.count, options.dtype or value.dtype
    if run.keep is not None and reducer.on_empty == "nan" and dtype.limits.has_nan:
        if not value.dtype.limits.has_nan:
            value = value.astype(float64 if options.blends else dtype)
        value, count = ir.where(count > 0, value, ir.const(math.nan, value.dtype)), run.length
    return ir.check(count > 0, ValueError, "no element to choose: the slice is empty", value)


def _round(value: ir.Expr | Int128, options: Options, dtype: DataType) -> ir.Expr:
    """`alpha * value + beta * previous`, rounded once to `dtype`."""
    if not options.blends:
        return value.round_to(dtype) if isinstance(value, Int128) else round_to(value, dtype)
    real = value.round_to(float64) if isinstance(value, Int128) else value.astype(float64)
    alpha = ir.const(1.0) if options.alpha is None else options.alpha.astype(float64)
    beta, previous = ir.const(0.0), ir.const(0)
    if options.beta is not None and options.previous is not None:
        beta, previous = options.beta.astype(float64), options.previous
    kept = ir.where(beta == 0, -0.0, beta * previous.astype(float64))
    has_room = dtype.is_float and dtype.limits.precision + SPARE_BITS <= float64.limits.precision
    estimate = (fma_to_odd if has_room else ir.fma)(real, alpha, kept)
    factors = real, alpha, beta, ir.where(beta == 0, 0, previous.astype(float64))
    estimate = saturated(estimate, functools.reduce(operator.and_, map(is_finite, factors)), dtype)
    word = value.low if isinstance(value, Int128) else value
    if dtype.is_float or word.dtype.is_float:
        return round_to(estimate, dtype)

    # Whole factors keep an integer result exact.
    whole_alpha, whole_beta = (factor.astype(int64) for factor in (alpha, beta))
    wrapped = word.astype(int64) * whole_alpha + previous.astype(int64) * whole_beta
    is_exact = (whole_alpha == alpha) & (whole_beta == beta)
    exact = Int128.unwrap(ir.where(is_exact, wrapped, 0), ir.where(is_exact, estimate, 0))
    return ir.where(
        is_exact, exact.round_to(dtype), round_to(ir.where(is_exact, 0, estimate), dtype)
    )


def broadcasts_to(shape: ir.Shape, space: ir.Shape) -> bool:
    """Whether `shape` leaves `space` as it is. Lengths that have names are compared at the call."""
    joint = rules.broadcast_shapes([space, shape])
    return [extent == 1 for extent in joint] == [extent == 1 for extent in space]
