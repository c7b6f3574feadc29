"""Sums, products, quotients and roots that are exact until they are rounded, once, to any format.

Each is computed in the cheapest way that the formats' limits prove right: exactly in a native
type, else rounded to odd in one, else as a LongFloat.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

from attrs import evolve, frozen

from anyfold import ir
from anyfold.datatype import NATIVE_LAYOUTS, Mode, exact, registry
from anyfold.datatype.casts import SPARE_BITS, has_spare_bits
from anyfold.datatype.derived import rounds_harmlessly
from anyfold.datatype.rounding import DEFAULT_MODE
from anyfold.dtypes import DataType, Limits, float32, float64, int32, int64, uint64
from anyfold.ir import Expr, Overflow, Rounding
from anyfold.reducers.accumulators.long_float import LongFloat
from anyfold.reducers.results import is_finite
from anyfold.reducers.terms import magnitude

_Real = TypeVar("_Real", Expr, LongFloat)

_REALS = (float32, float64)
_INTEGERS = (int32, int64, uint64)
_OPERATIONS = {(2,): "Mul", (1, 1): "Add", (2, 1): "fma"}  # by the terms' counts of factors
_NEAREST: dict[str, Callable[..., Expr]] = {"Mul": operator.mul, "Add": operator.add, "fma": ir.fma}
_MODERATE = 2.0**900  # a float64 within this factor of 1 is far from overflow and underflow


@frozen(eq=False)
class Number:
    """A `value` that is known to lie within `limits`, and maybe to be a value of `format`.

    So a number can be held in a wider type than its own, and nothing is forgotten.
    """

    value: Expr
    limits: Limits
    format: DataType | None = None

    @staticmethod
    def of(value: Expr, format: DataType | None = None) -> Number:
        format = format or value.dtype
        return Number(value, format.limits, format)

    @property
    def native(self) -> Expr:
        """The value in the narrowest type that there is to compute in."""
        return self.value.astype(_holders([self])[0])

    def __abs__(self) -> Number:
        if self.value.dtype.is_float:  # a format need not have the negative of each value
            symmetric = self.limits.min == -self.limits.max and is_ieee(self.value.dtype)
            limits = evolve(self.limits, max=self.limits.magnitude)
            return Number(abs(self.native), limits, self.format if symmetric else None)
        limits = evolve(self.limits, min=0, max=self.limits.magnitude)
        return Number(magnitude(self.value, int32 if limits.max < 2**31 else uint64), limits)


Term: TypeAlias = Sequence[Number]
"""The exact product of some numbers."""


def is_ieee(dtype: DataType) -> bool:
    """Whether a format has a sign, and is known to round as IEEE floats do."""
    rounds = not dtype.is_custom or registry.declaration_of(dtype).rounding == "nearest_even"
    return dtype.is_float and dtype.min < 0 and rounds


def holder(numbers: Iterable[Number]) -> DataType | None:
    """The narrowest native type to compute in that holds all of `numbers`, if one does."""
    return next(iter(_holders(list(numbers))), None)


def holder_of(dtype: DataType) -> DataType:
    return Number.of(ir.Var("value", dtype)).native.dtype


def _holders(numbers: Sequence[Number]) -> list[DataType]:
    whole = not any(number.value.dtype.is_float for number in numbers)
    types = (*_INTEGERS, *_REALS) if whole else _REALS
    return [each for each in types if all(each.limits.covers(n.limits) for n in numbers)]


def _sum_limits(a: Limits, b: Limits) -> Limits:
    quantum = min(a.quantum, b.quantum)
    precision = math.ceil(math.log2(a.magnitude / 2 + b.magnitude / 2) + 1 - math.log2(quantum))
    return Limits(a.min + b.min, a.max + b.max, precision, quantum)


def multiplied(term: Term) -> Term:
    """`term` as one number, if a native type holds the product. Else it is left as it is."""
    shorter = (_multiplied_in(work, term) for work in _holders(term))
    return next((each for each in shorter if len(each) < len(term)), term)


def _multiplied_in(work: DataType, term: Term) -> Term:
    factors = [evolve(number, value=number.value.astype(work)) for number in term]
    limits = Limits.of_products(number.limits for number in term)
    if len(term) == 1 or not work.limits.covers(limits):
        return factors
    return [Number(product_in(work, term), limits)]


def product_in(work: DataType, term: Term) -> Expr:
    return functools.reduce(operator.mul, (number.value.astype(work) for number in term))


def long_float(term: Term) -> LongFloat:
    factors = (LongFloat.of(number.native) for number in multiplied(term))
    return functools.reduce(operator.mul, factors)


def cast(value: Expr, to: DataType, mode: Mode) -> Expr:
    """Like `mode.cast`, but by default integers round and saturate as other formats do."""
    if to.is_integer:
        rounding = mode.rounding or Rounding.NEAREST_EVEN
        mode = evolve(mode, rounding=rounding, overflow=mode.overflow or Overflow.SATURATE)
    return mode.cast(value, to)


def round_sum(terms: Sequence[Term], to: DataType, mode: Mode = DEFAULT_MODE) -> Expr:
    """The exact sum of one or two terms, rounded once to the format `to`."""
    numbers = [number for term in terms for number in term]
    wraps = mode.overflow == Overflow.WRAP
    if wraps and to.is_integer and not any(number.value.dtype.is_float for number in numbers):
        word = int32 if to.bits <= int32.bits else int64  # high bits never reach the low ones
        products = (product_in(word, term) for term in terms)
        return cast(functools.reduce(operator.add, products), to, mode)
    for work in _holders(numbers):
        shortened = [_multiplied_in(work, term) for term in terms]
        if (total := _sum_in(work, shortened, to, mode)) is not None:
            return cast(total, to, mode)
    longs = [long_float(term) for term in terms]
    if wraps:  # a multiple of 2^64 wraps to zero, and must not make the other term look negligible
        longs = [evolve(each, exponent=ir.minimum(each.exponent, 64)) for each in longs]
    whole = cancelling(mode, operator.add, *longs) if len(longs) > 1 else longs[0]
    return whole.round_to(to, mode)


def cancelling(mode: Mode, add: Callable[[_Real, _Real], _Real], a: _Real, b: _Real) -> _Real:
    """`add(a, b)`, for an `add` that is symmetric but for giving +0 where terms cancel.

    IEEE wants -0 there when rounding down.
    """
    return -add(-a, -b) if mode.rounding == Rounding.DOWN else add(a, b)


def _sum_in(work: DataType, terms: Sequence[Term], to: DataType, mode: Mode) -> Expr | None:
    """A value of the terms' native type `work` that casts as their sum does, if that is cheap."""
    terms = sorted(terms, key=len, reverse=True)
    name = _OPERATIONS.get(tuple(map(len, terms)))
    numbers = [number for term in terms for number in term]
    values = [number.value for number in numbers]
    if len(values) == 1:
        return values[0]
    if name == "Add" and work.limits.covers(_sum_limits(*(number.limits for number in numbers))):
        return cancelling(mode, operator.add, *values) if work.is_float else values[0] + values[1]
    if name is None or not work.is_float or mode.overflow == Overflow.WRAP:
        return None
    own = to.is_float and all(number.format is to for number in numbers)
    if mode.is_nearest_even and (to is work or (own and rounds_harmlessly(name, to, work.limits))):
        return _NEAREST[name](*values)
    if mode.overflow == Overflow.NAN and to.limits.magnitude * 4 > work.max:
        return None  # `work` would stop at its largest value, and hide the overflow
    if to is work:
        return _in_own_format(name, values, mode)
    return _to_odd(name, numbers, to, mode) if _can_round_again(work, to, mode) else None


def _in_own_format(name: str, values: Sequence[Expr], mode: Mode) -> Expr | None:
    a, b, *_ = values
    if name == "Add" and mode.rounding == Rounding.DOWN:  # mirrored, as in `cancelling`
        return -exact.add_rounded(-a, -b, Mode(Rounding.UP))
    if name == "Add":
        return exact.add_rounded(a, b, mode)
    return exact.multiply_rounded(a, b, mode) if name == "Mul" and mode.is_directed else None


def _to_odd(name: str, numbers: Sequence[Number], to: DataType, mode: Mode) -> Expr | None:
    a, b, *addend = (number.value for number in numbers)
    if name == "Mul":
        return exact.multiply_to_odd(a, b)
    if name == "Add":
        return cancelling(mode, exact.add_to_odd, a, b)
    if a.dtype is float64 and _is_moderate(numbers[-1].limits) and _is_moderate(to.limits):
        return cancelling(mode, lambda a, c: _fma_to_odd(a, b, c), a, *addend)
    return None


def _can_round_again(work: DataType, to: DataType, mode: Mode) -> bool:
    """Whether a result that is rounded to odd in `work` is as good as the exact one."""
    if work is float32:  # which has too few bits to give fair odds, or a code book's midpoints
        fine = to.limits.precision + SPARE_BITS > work.limits.precision
        if fine or mode.rounding == Rounding.STOCHASTIC or not work.limits.covers(to.limits):
            return False
    return has_spare_bits(work, to)


def _is_moderate(limits: Limits) -> bool:
    return limits.magnitude < math.sqrt(_MODERATE) and limits.quantum > 1 / math.sqrt(_MODERATE)


def _fma_to_odd(a: Expr, b: Expr, c: Expr) -> Expr:
    """For a moderate `c`. Of a product that is not moderate, only the sign and size matter."""
    product = exact.multiply_to_odd(a, b)
    moderate = (abs(product) < _MODERATE) & (abs(product) > 1 / _MODERATE)
    return exact.fma_to_odd(ir.where(moderate, a, product), ir.where(moderate, b, 1), c)


def round_quotient(total: Number, count: Expr, to: DataType, mode: Mode) -> Expr:
    """`total / count`, rounded once."""
    if float64.limits.covers(total.limits):
        a, b = total.value.astype(float64), count.astype(float64)
        if to is float64 and mode.is_nearest_even:
            return cast(a / b, to, mode)
        if has_spare_bits(float64, to):
            return cast(exact.divide_to_odd(a, b), to, mode)
    return long_float([total]).over(count).round_to(to, mode)


def round_root(total: Number, to: DataType, mode: Mode) -> Expr:
    """The square root of `total`, rounded once."""
    real = total.value.astype(float64)
    root = ir.sqrt(real)
    if float64.limits.covers(total.limits):
        if to is float64 and mode.is_nearest_even:
            return cast(root, to, mode)
        if has_spare_bits(float64, to):
            return cast(exact.sqrt_to_odd(real), to, mode)
    # A step of Newton's method gives twice the digits. The scale keeps the excess from underflow.
    scale = ir.where(real < 1, 2.0**200, 1.0)
    square = [Number.of(-root), Number.of(root * scale)]
    excess = round_sum([[total, Number.of(scale)], square], float64)
    # The step overshoots, and could land on a midpoint, which no true root does.
    step = excess / (2 * root * scale) * (1 - float64.eps)
    step = ir.where(is_finite(step), step, 0)
    return round_sum([[Number.of(root)], [Number.of(step)]], to, mode)


def power_of_two(exponent: Expr, dtype: DataType) -> Expr:
    """2^exponent as a native float, or the nearest power that is normal in it."""
    layout = NATIVE_LAYOUTS[dtype]
    field = ir.maximum(ir.minimum(exponent, layout.max_exponent), layout.min_exponent) + layout.bias
    return ir.reinterpret(field.astype(dtype.signed) << layout.mantissa_bits, dtype)
