"""The functions that programs are written with. They promote operands, then make nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from anyfold import dtypes
from anyfold.dtypes import DataType, DTypeLike
from anyfold.ir import binary, expr, rules
from anyfold.ir.expr import Expr
from anyfold.ir.node import IRTypeError
from anyfold.ir.tensor import Deferred
from anyfold.ir.types import Type

Operand: TypeAlias = Any
"""An expression, a Python number or a NumPy scalar."""

MAX_TABLE_LENGTH = 1 << 16

_Builder = TypeVar("_Builder", bound=Callable[..., Any])


def generic(build: _Builder) -> _Builder:
    """Put `build` off until inference, if the type of one of its arguments is still unknown."""

    @functools.wraps(build)
    def build_or_defer(*args: Any, **options: Any) -> Any:
        for value in (*args, *options.values()):
            type_ = value.type if isinstance(value, Expr) else value
            if isinstance(type_, Type) and not rules.is_known(type_):
                return Deferred(build_or_defer, args, tuple(options.items()))
        return build(*args, **options)

    return cast(_Builder, build_or_defer)


def is_python_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, np.generic)


@generic
def const(value: Operand, dtype: DTypeLike = None) -> Expr:
    """A constant. Without `dtype`, a Python int is an int64 and a float a float64."""
    if not isinstance(value, int | float | np.generic):
        raise IRTypeError(f"expected an expression or a number, not {value!r:.60}")
    if dtype is None:
        dtype = type(value)
    of = rules.number(dtypes.dtype(dtype), "a constant")
    if of.is_float or of.is_custom:
        if isinstance(value, int | np.integer) and 2**53 < abs(int(value)) < 2**63:
            return expr.Cast(of, const(int(value)))  # a float would round it twice
        return expr.FloatImm(of, float(value))
    if value != int(value):
        raise IRTypeError(f"the constant {value} is not a value of {of}")
    return expr.IntImm(of, int(value))


def as_expr(value: Operand) -> Expr:
    """An expression as it is, a number as a constant, and a Python tuple as a Tuple."""
    if isinstance(value, tuple | list):
        return expr.Tuple([as_expr(field) for field in value])
    return value if isinstance(value, Expr) else const(value)


@generic
def astype(value: Operand, dtype: DTypeLike) -> Expr:
    """`value` in another format, by that format's own rounding."""
    converted, to = as_expr(value), dtypes.dtype(dtype)
    return converted if converted.dtype is to else expr.Cast(to, converted)


@generic
def reinterpret(value: Operand, dtype: DTypeLike) -> Expr:
    """The bits of `value`, read as another format of the same size."""
    converted, to = as_expr(value), dtypes.dtype(dtype)
    return converted if converted.dtype is to else expr.Reinterpret(to, converted)


def promote_types(a: DataType, b: DataType) -> DataType:
    """The format in which values of `a` and `b` meet."""
    if a is b:
        return a
    rules.number(a, "arithmetic")
    rules.number(b, "arithmetic")
    if not (a.is_custom or b.is_custom):
        return dtypes.dtype(np.promote_types(a.numpy, b.numpy))
    for native, custom in ((a, b), (b, a)):
        if native.is_float and not native.is_custom and native.limits.covers(custom.limits):
            return native
    narrow, wide = sorted((a, b), key=lambda each: each.bits)
    raise IRTypeError(
        f"{a} and {b} have no common format; cast one, as in .astype({wide.name!r}) on the "
        f"{narrow} operand, or both with .astype('float64')"
    )


def promote(*operands: Operand) -> list[Expr]:
    """The operands in one format. Python numbers adopt that of the others."""
    first = operands[0]
    if all(isinstance(each, Expr) and each.dtype is first.dtype for each in operands):
        return list(operands)
    typed = [as_expr(each).dtype for each in operands if not is_python_number(each)]
    dtype = functools.reduce(promote_types, typed) if typed else dtypes.bool_
    for each in operands:
        if type(each) is float and not dtype.is_float:
            dtype = dtypes.float64
        elif type(each) is int and dtype.is_bool:
            dtype = dtypes.int64
    return [const(x, dtype) if is_python_number(x) else astype(x, dtype) for x in operands]


def _real(*operands: Operand) -> list[Expr]:
    promoted = promote(*operands)
    return [x if x.dtype.is_float else astype(x, dtypes.float64) for x in promoted]


def _binary(
    make: type[binary.Binary], on_bools: type[binary.Binary] | None = None
) -> Callable[[Operand, Operand], Expr]:
    def build(a: Operand, b: Operand) -> Expr:
        a, b = promote(a, b)
        return (on_bools if on_bools and a.dtype.is_bool else make)(a, b)

    build.__name__, build.__doc__ = make.__name__, make.__doc__
    return generic(build)


add, multiply = _binary(binary.Add, binary.BitOr), _binary(binary.Mul, binary.BitAnd)
subtract, remainder = _binary(binary.Sub), _binary(binary.Mod)
minimum, maximum = _binary(binary.Min), _binary(binary.Max)
equal, not_equal = _binary(binary.EQ), _binary(binary.NE)
less, less_equal = _binary(binary.LT), _binary(binary.LE)
greater, greater_equal = _binary(binary.GT), _binary(binary.GE)
bitwise_and, bitwise_or = _binary(binary.BitAnd), _binary(binary.BitOr)
bitwise_xor = _binary(binary.BitXor)
shift_left, shift_right = _binary(binary.ShiftLeft), _binary(binary.ShiftRight)


@generic
def divide(a: Operand, b: Operand) -> Expr:
    """True division: integers give float64."""
    return binary.Div(*_real(a, b))


@generic
def floor_divide(a: Operand, b: Operand) -> Expr:
    a, b = promote(a, b)
    if not a.dtype.is_float:
        return binary.Div(a, b)
    # The remainder is exact, where a / b may round up to a whole number.
    whole = rint((a - a % b) / b)
    return where((b == 0) | (abs(b) == expr.MaxValue(b.dtype)), floor(a / b), whole)


@generic
def where(condition: Operand, if_true: Operand, if_false: Operand) -> Expr:
    """`if_true` where `condition` holds, else `if_false`. Both are computed."""
    return expr.Select(as_expr(condition), *promote(if_true, if_false))


@generic
def invert(value: Operand) -> Expr:
    """Every bit flipped; for a bool, `not`."""
    x = as_expr(value)
    if x.dtype.is_float or x.dtype.is_custom:
        raise IRTypeError(f"~ needs a native integer or a bool, not {x.dtype}")
    return binary.BitXor(x, expr.IntImm(x.dtype, -1 if x.dtype.min else int(x.dtype.max)))


def _intrinsic(
    name: str, doc: str, prepare: Callable[..., list[Expr]] = _real
) -> Callable[..., Expr]:
    def build(*operands: Operand) -> Expr:
        return expr.Intrinsic(name, prepare(*operands))

    build.__name__, build.__doc__ = name, doc
    return generic(build)


negative = _intrinsic("neg", "The value with its sign flipped.", promote)
absolute = _intrinsic("abs", "The magnitude. The least signed integer wraps to itself.", promote)
isnan = _intrinsic("isnan", "Whether the value is NaN, or a posit's NaR.", promote)
clz = _intrinsic("clz", "The count of leading zero bits; of 0, the width.", promote)
byteswap = _intrinsic("byteswap", "The integer with its bytes reversed.", promote)
copysign = _intrinsic("copysign", "The magnitude of the first with the sign of the second.")
fma = _intrinsic("fma", "a * b + c, rounded once.")
multiply_add = _intrinsic("multiply_add", "a * b + c, rounded once or twice, whichever is faster.")
sqrt = _intrinsic("sqrt", "The square root, correctly rounded.")
rsqrt = _intrinsic("rsqrt", "1 / sqrt(x).")
floor = _intrinsic("floor", "The whole number at or below the value.")
ceil = _intrinsic("ceil", "The whole number at or above the value.")
trunc = _intrinsic("trunc", "The whole number toward zero.")
rint = _intrinsic("rint", "The nearest whole number, ties to even.")
exp = _intrinsic("exp", "e to the power of the value.")
log = _intrinsic("log", "The natural logarithm.")
log1p = _intrinsic("log1p", "log(1 + x), accurate near 0.")
tanh = _intrinsic("tanh", "The hyperbolic tangent.")
sigmoid = _intrinsic("sigmoid", "1 / (1 + exp(-x)).")
erf = _intrinsic("erf", "The error function.")


@generic
def power(base: Operand, exponent: Operand) -> Expr:
    """`base` to the power `exponent`. Integers stay integers under a constant natural exponent."""
    if type(exponent) is int and exponent >= 0:
        x = as_expr(base)
        if x.dtype.is_integer and exponent > 2:
            half = power(x, exponent // 2)
            return half * half * x if exponent % 2 else half * half
        if exponent in (1, 2):
            return x * x if exponent == 2 else x
        if x.dtype.is_integer:
            return x * 0 + 1
    return expr.Intrinsic("pow", _real(base, exponent))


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
