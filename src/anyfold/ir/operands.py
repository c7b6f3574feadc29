"""Turns what programs are written with into expressions, and brings those to one format."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from anyfold import dtypes
from anyfold.dtypes import DataType, DTypeLike
from anyfold.ir import expr, rules
from anyfold.ir.expr import Expr
from anyfold.ir.node import IRTypeError
from anyfold.ir.operators import DimOperators
from anyfold.ir.tensor import Deferred, Extent, Iota, Number
from anyfold.ir.types import Type, as_dim

Operand: TypeAlias = Any
"""An expression, a Python number, a dimension, or a NumPy scalar or array."""

MAX_TABLE_LENGTH = 1 << 16

_Builder = TypeVar("_Builder", bound=Callable[..., Any])
_PYTHON_TYPES = {dtypes.bool_: bool, dtypes.int64: int, dtypes.float64: float}
_DEFAULT_DTYPES = {python: dtype for dtype, python in _PYTHON_TYPES.items()}

_integer = functools.lru_cache(maxsize=1024)(expr.IntImm)  # shared, so that passes meet fewer


def generic(build: _Builder) -> _Builder:
    """Put `build` off until inference, if the type of one of its arguments is still unknown."""

    @functools.wraps(build)
    def build_or_defer(*args: Any, **options: Any) -> Any:
        for value in (*args, *options.values()) if options else args:
            type_ = value.type if isinstance(value, Expr) else value
            if isinstance(type_, Type) and not rules.is_known(type_):
                return Deferred(build_or_defer, args, tuple(options.items()))
        return build(*args, **options)

    return cast(_Builder, build_or_defer)


def is_python_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, np.generic)


def python_type(value: Operand) -> type | None:
    """bool, int or float, for an operand that has no format of its own."""
    if isinstance(value, Expr):
        return _PYTHON_TYPES[value.dtype] if type(value) is Number else None
    if is_python_number(value):
        return float if isinstance(value, float) else bool if isinstance(value, bool) else int
    return int if isinstance(value, DimOperators) else None


@generic
def const(value: Operand, dtype: DTypeLike = None) -> Expr:
    """A constant. Without `dtype`, a Python int is an int64 and a float a float64."""
    if isinstance(value, np.ndarray):
        return _array(value) if dtype is None else astype(_array(value), dtype)
    if not isinstance(value, (int, float, np.generic)):
        advice = "; pass it as an argument" if hasattr(value, "__array__") else ""
        raise IRTypeError(f"expected an expression or a number, not {value!r:.60}{advice}")
    if dtype is None:
        dtype = _DEFAULT_DTYPES.get(python_type(value), type(value))  # type: ignore[arg-type]
    of = rules.number(dtypes.dtype(dtype), "a constant")
    if not of.is_float:
        if not isinstance(value, int) and not float(value).is_integer():
            raise IRTypeError(f"the constant {value} is not a value of {of}")
        if not of.is_custom:
            return _integer(of, int(value))
        if not of.min <= int(value) <= of.max:
            raise OverflowError(f"the constant {value} does not fit {of}")
    if isinstance(value, (int, np.integer)) and 2**53 < abs(int(value)) < 2**63:
        return expr.Cast(of, const(int(value)))  # a float would round it twice
    return expr.FloatImm(of, float(value))


def _array(values: np.ndarray[Any, Any]) -> Expr:
    """A tensor of constants, as a table. Later changes to the array do not reach it."""
    of = dtypes.dtype(values.dtype)
    if not values.ndim:
        return const(values[()])
    if values.size > MAX_TABLE_LENGTH or isinstance(values, np.ma.MaskedArray):
        raise IRTypeError(
            f"an array in a program may have at most {MAX_TABLE_LENGTH:,} elements, and no mask; "
            "pass this one as an argument"
        )
    data = values.astype(values.dtype.newbyteorder("=")).tobytes() or bytes(of.itemsize)
    positions = expr.Cast(dtypes.uint32, Iota(values.shape))
    return reinterpret(expr.Lookup(expr.LookupTable(of.storage, data), positions), of)


def as_expr(value: Operand) -> Expr:
    """An expression as it is, a number as a constant, and a Python tuple as a Tuple."""
    if isinstance(value, Expr):
        return value.value if type(value) is Number else value
    if isinstance(value, tuple | list):
        return expr.Tuple([as_expr(field) for field in value])
    return Extent(as_dim(value)) if isinstance(value, DimOperators) else const(value)


def in_format(value: Operand, dtype: DataType) -> Expr:
    """`astype`, except that a Python int must fit an integer format."""
    if is_python_number(value):
        return const(value, dtype)
    converted = astype(value, dtype)
    if python_type(value) is not int or not dtype.is_integer or dtype is dtypes.int64:
        return converted
    number = as_expr(value)
    fits = (number >= int(dtype.min)) & (number <= min(int(dtype.max), 2**63 - 1))
    failure = expr.Failure(OverflowError, f"a Python integer does not fit {dtype}")
    return expr.Check(fits, failure, converted)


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


def bits_of(value: Expr) -> Expr:
    """The bits of `value`, as the unsigned integer of its size."""
    return reinterpret(value, value.dtype.unsigned)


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
    narrow, wide = sorted((a, b), key=lambda each: (each.is_float, each.bits))
    raise IRTypeError(
        f"{a} and {b} have no common format; cast one, as in .astype({wide.name!r}) on the "
        f"{narrow} operand, or both with .astype('float64')"
    )


def promote(*operands: Operand) -> list[Expr]:
    """The operands in one format. Python numbers adopt that of the others."""
    kinds = list(map(python_type, operands))
    if len(operands) == 2 and isinstance(first := operands[0], Expr) and not kinds[0]:
        second = operands[1]  # the two cases that lowerings meet thousands of times
        if type(second) is int and not first.dtype.is_bool:
            return [first, const(second, first.dtype)]
        if isinstance(second, Expr) and not kinds[1] and second.dtype is first.dtype:
            return [first, second]
    values = [x if kind else as_expr(x) for x, kind in zip(operands, kinds, strict=True)]
    typed = [x.dtype for x, kind in zip(values, kinds, strict=True) if not kind]
    dtype = functools.reduce(promote_types, typed) if typed else dtypes.bool_
    if float in kinds and not dtype.is_float:
        dtype = dtypes.float64
    elif int in kinds and dtype.is_bool:
        dtype = dtypes.int64
    return [
        x if not kind and x.dtype is dtype else in_format(x, dtype)
        for x, kind in zip(values, kinds, strict=True)
    ]
