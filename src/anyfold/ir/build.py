"""The functions that programs are written with. They promote operands, then make nodes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from anyfold import dtypes
from anyfold.dtypes import DTypeLike
from anyfold.ir import binary, expr
from anyfold.ir.expr import Expr
from anyfold.ir.node import IRTypeError
from anyfold.ir.operands import (
    MAX_TABLE_LENGTH,
    Operand,
    as_expr,
    astype,
    generic,
    is_python_number,
    promote,
    python_type,
)
from anyfold.ir.tensor import Number

_Operation: TypeAlias = Callable[[Operand, Operand], Expr]


def _operation(
    build: Callable[..., Expr], name: str = "", doc: str | None = None
) -> Callable[..., Expr]:
    """Make `build` generic. Arithmetic among Numbers gives a Number, as it would in Python."""

    @functools.wraps(build)
    def operation(*operands: Operand) -> Expr:
        result = build(*operands)
        if all(map(python_type, operands)) and not all(map(is_python_number, operands)):
            return Number(as_expr(result))
        return result

    operation.__name__, operation.__doc__ = name or build.__name__, doc or build.__doc__
    return generic(operation)


def _real(*operands: Operand) -> list[Expr]:
    promoted = promote(*operands)
    return [x if x.dtype.is_float else astype(x, dtypes.float64) for x in promoted]


def _binary(make: type[binary.Binary], on_bools: type[binary.Binary] | None = None) -> _Operation:
    def build(a: Operand, b: Operand) -> Expr:
        a, b = promote(a, b)
        return (on_bools if on_bools and a.dtype.is_bool else make)(a, b)

    return _operation(build, make.__name__, make.__doc__)


def _bitwise(make: type[binary.Bitwise]) -> _Operation:
    def build(a: Operand, b: Operand) -> Expr:
        a, b = promote(a, b)
        if not (a.dtype.is_custom and a.dtype.is_integer):
            return make(a, b)
        native = a.dtype.signed if a.dtype.min < 0 else a.dtype.unsigned
        return astype(make(astype(a, native), astype(b, native)), a.dtype)

    return _operation(build, make.__name__, make.__doc__)


def _is_native_integer(value: Operand) -> bool:
    return isinstance(value, Expr) and value.dtype.is_integer and not value.dtype.is_custom


def _compare_integers(make: type[binary.Comparison], a: Expr, b: Expr) -> Expr:
    left, right = promote(a, b)
    if not left.dtype.is_float:
        return make(left, right)
    unsigned = make(astype(a, dtypes.uint64), astype(b, dtypes.uint64))
    return where((left < 0) | (right < 0), make(left, right), unsigned)


def _comparison(make: type[binary.Comparison], compare: Callable[[Any, Any], Any]) -> _Operation:
    """Integers compare by value, as in NumPy, even where no one format holds both."""

    def build(a: Operand, b: Operand) -> Expr:
        if _is_native_integer(a) and _is_native_integer(b):
            return _compare_integers(make, as_expr(a), as_expr(b))
        try:
            return make(*promote(a, b))
        except OverflowError:  # a Python int lies beyond all the values of the other operand
            x = as_expr(b if is_python_number(a) else a)
            # So any of those values, such as 0, gives the answer for them all.
            holds = compare(*(n if is_python_number(n) else 0 for n in (a, b)))
            return x == x if holds else x != x  # a constant in the shape of x

    return _operation(build, make.__name__, make.__doc__)


add, multiply = _binary(binary.Add, binary.BitOr), _binary(binary.Mul, binary.BitAnd)
subtract, remainder = _binary(binary.Sub), _binary(binary.Mod)
minimum, maximum = _binary(binary.Min), _binary(binary.Max)
equal, not_equal = _comparison(binary.EQ, operator.eq), _comparison(binary.NE, operator.ne)
less, less_equal = _comparison(binary.LT, operator.lt), _comparison(binary.LE, operator.le)
greater, greater_equal = _comparison(binary.GT, operator.gt), _comparison(binary.GE, operator.ge)
bitwise_and, bitwise_or = _bitwise(binary.BitAnd), _bitwise(binary.BitOr)
bitwise_xor = _bitwise(binary.BitXor)
left_shift, right_shift = _bitwise(binary.ShiftLeft), _bitwise(binary.ShiftRight)


@_operation
def divide(a: Operand, b: Operand) -> Expr:
    """True division: integers give float64."""
    return binary.Div(*_real(a, b))


@_operation
def floor_divide(a: Operand, b: Operand) -> Expr:
    a, b = promote(a, b)
    if not a.dtype.is_float:
        return binary.Div(a, b)
    if a.dtype not in (dtypes.float32, dtypes.float64):  # so that only the result is rounded
        return astype(floor_divide(astype(a, dtypes.float64), astype(b, dtypes.float64)), a.dtype)
    # The remainder is exact, where a / b may round up to a whole number.
    rest = expr.Intrinsic("fmod", [a, b])
    whole = rint((a - rest) / b) - astype((rest != 0) & ((rest < 0) != (b < 0)), a.dtype)
    return where(b == 0, a / b, copysign(whole, a / b))


@generic
def where(condition: Operand, if_true: Operand, if_false: Operand) -> Expr:
    """`if_true` where `condition` holds, else `if_false`, field by field. Both are computed."""
    if isinstance(if_true, tuple) and isinstance(if_false, tuple):
        if len(if_true) != len(if_false):
            raise IRTypeError(f"where got tuples of {len(if_true)} and {len(if_false)} fields")
        fields = tuple(map(functools.partial(where, condition), if_true, if_false))
        return cast(Expr, fields)
    return expr.Select(as_expr(condition), *promote(if_true, if_false))


@_operation
def invert(value: Operand) -> Expr:
    """Every bit flipped; for a bool, `not`."""
    x = as_expr(value)
    if x.dtype.is_float:
        raise IRTypeError(f"~ needs an integer or a bool, not {x.dtype}")
    if x.dtype.is_bool:
        return x ^ True
    all_ones = -1 if x.dtype.min < 0 else int(x.dtype.max)
    return x ^ all_ones


def _intrinsic(
    name: str, doc: str, prepare: Callable[..., list[Expr]] = _real
) -> Callable[..., Expr]:
    return _operation(lambda *operands: expr.Intrinsic(name, prepare(*operands)), name, doc)


def _to_whole(name: str, doc: str) -> Callable[..., Expr]:
    def build(value: Operand) -> Expr:
        x = as_expr(value)
        return expr.Intrinsic(name, [x]) if x.dtype.is_float else x

    return _operation(build, name, doc)


@_operation
def absolute(value: Operand) -> Expr:
    """The magnitude. The least signed integer wraps to itself."""
    x = as_expr(value)
    return x if x.dtype.is_bool else expr.Intrinsic("abs", [x])


negative = _intrinsic("neg", "The value with its sign flipped.", promote)
isnan = _intrinsic("isnan", "Whether the value is NaN, or a posit's NaR.", promote)
clz = _intrinsic("clz", "The count of leading zero bits; of 0, the width.", promote)
byteswap = _intrinsic("byteswap", "The integer with its bytes reversed.", promote)
copysign = _intrinsic("copysign", "The magnitude of the first with the sign of the second.")
fma = _intrinsic("fma", "a * b + c, rounded once.")
multiply_add = _intrinsic("multiply_add", "a * b + c, rounded once or twice, whichever is faster.")
sqrt = _intrinsic("sqrt", "The square root, correctly rounded.")
rsqrt = _intrinsic("rsqrt", "1 / sqrt(x).")
floor = _to_whole("floor", "The whole number at or below the value.")
ceil = _to_whole("ceil", "The whole number at or above the value.")
trunc = _to_whole("trunc", "The whole number toward zero.")
rint = _to_whole("rint", "The nearest whole number, ties to even.")
exp = _intrinsic("exp", "e to the power of the value.")
log = _intrinsic("log", "The natural logarithm.")
log1p = _intrinsic("log1p", "log(1 + x), accurate near 0.")
tanh = _intrinsic("tanh", "The hyperbolic tangent.")
sigmoid = _intrinsic("sigmoid", "1 / (1 + exp(-x)).")
erf = _intrinsic("erf", "The error function.")


@_operation
def power(base: Operand, exponent: Operand) -> Expr:
    """`base` to the power `exponent`. Integers give an integer, except for a negative constant."""
    if type(exponent) is int:
        x = as_expr(base)
        if exponent in (1, 2):
            return x * x if exponent == 2 else x
        if x.dtype.is_integer and exponent >= 0:
            bits = [(exponent >> k) & 1 for k in range(exponent.bit_length())]
            factors = [x if bit else None for bit in bits] or [x * 0 + 1]
            return _square_and_multiply(factors)
    elif (operands := promote(base, exponent))[0].dtype.is_integer:
        x, n = operands[0], astype(operands[1], dtypes.int64)
        factors = [where(((n >> k) & 1) != 0, x, 1) for k in range(x.dtype.bits)]
        truncates_to_zero = (operands[1] < 0) & (abs(x) != 1)
        return where(truncates_to_zero, 0, _square_and_multiply(factors))
    return expr.Intrinsic("pow", _real(base, exponent))


def _square_and_multiply(factors: Sequence[Expr | None]) -> Expr:
    """The product of each factor that is there, to the power 2 ** its position. The last is."""
    *lower, result = factors
    assert result is not None
    for factor in reversed(lower):
        result = result * result if factor is None else result * result * factor
    return result


def lookup(table: Iterable[Any], index: Operand, dtype: DTypeLike = None) -> Expr:
    """`table[index]` for a constant table of native numbers. An index past its end gives the last.

    Small tables are held in registers.
    """
    entries = np.asarray(table, None if dtype is None else dtypes.dtype(dtype).numpy)
    of = dtypes.dtype(entries.dtype)
    if entries.ndim != 1 or len(entries) > MAX_TABLE_LENGTH or of not in dtypes.NATIVE:
        raise ValueError(f"a table is a flat list of at most {MAX_TABLE_LENGTH} native numbers")
    return _lookup(expr.LookupTable(of, entries.astype(of.numpy).tobytes()), index)


@generic
def _lookup(table: expr.LookupTable, index: Operand) -> Expr:
    position = as_expr(index)
    if position.dtype.is_float or position.dtype.is_custom:
        raise IRTypeError(f"a table's index must be a native integer, not {position.dtype}")
    return expr.Lookup(table, astype(position, position.dtype.unsigned))


@generic
def check(condition: Operand, exception: type[Exception], message: str, value: Operand) -> Expr:
    """`value`; but the call raises `exception(message)` unless `condition` holds everywhere."""
    return expr.Check(as_expr(condition), expr.Failure(exception, message), as_expr(value))


@generic
def min_value(dtype: DTypeLike) -> Expr:
    """The least value of a format, which is -inf where it has one."""
    return expr.MinValue(dtypes.dtype(dtype))


@generic
def max_value(dtype: DTypeLike) -> Expr:
    """The greatest value of a format, which is +inf where it has one."""
    return expr.MaxValue(dtypes.dtype(dtype))
