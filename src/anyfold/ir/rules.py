"""The typing rules that node constructors share."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from anyfold.dtypes import DataType, Kind
from anyfold.ir.node import IRTypeError
from anyfold.ir.types import Dim, PrimType, Shape, TensorType, Type, Unique, prim_type

if TYPE_CHECKING:
    from anyfold.ir.expr import Expr


def is_known(type_: Type) -> bool:
    """Whether a type's dtype and rank are known, so that operations on it can be built."""
    if isinstance(type_, PrimType):
        return isinstance(type_.dtype, DataType)
    if isinstance(type_, TensorType):
        return isinstance(type_.dtype, DataType) and isinstance(type_.shape, tuple)
    return not isinstance(type_, Unique)


def number(dtype: DataType, operation: str) -> DataType:
    if dtype.is_integer or dtype.is_float:
        return dtype
    if dtype.kind is Kind.STRING:
        raise IRTypeError(f"{operation} needs numbers, not {dtype}")
    if dtype.kind is Kind.BLOCK:
        raise IRTypeError(
            f"{operation} needs a format of single numbers, but {dtype} is block-scaled; "
            "af.cast quantises to it"
        )
    return dtype


def common_dtype(operation: str, first: Expr, *rest: Expr) -> DataType:
    """The one number format that the operands have."""
    dtype = first.dtype
    for other in rest:
        if other.dtype is not dtype:
            raise IRTypeError(
                f"{operation} needs operands of one dtype, not {first.type} and {other.type}"
            )
    return number(dtype, operation)


def expect(value: Expr, dtype: DataType, role: str) -> None:
    if value.dtype is not dtype:
        raise IRTypeError(f"{role} must be {dtype}, not {value.type}")


def elementwise(dtype: DataType, *operands: Expr) -> Type:
    """The type of a result with one element for each element of the broadcast operands."""
    lanes = 0
    for operand in operands:
        type_ = operand.type
        if type(type_) is not PrimType:
            return TensorType(broadcast_shapes(each.shape for each in operands), dtype)
        if lanes and type_.lanes != lanes:
            raise IRTypeError(f"operands of {lanes} and {type_.lanes} lanes do not match")
        lanes = type_.lanes
    return prim_type(dtype, lanes or 1)


def broadcast_shapes(shapes: Iterable[Shape]) -> Shape:
    """NumPy's rule. Named dimensions that meet must be equal, which is checked at the call."""
    shapes = list(shapes)
    result: list[Dim] = []
    for extents in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        stretched = [extent for extent in extents if extent != 1]
        numbers = {extent for extent in stretched if isinstance(extent, int)}
        if len(numbers) > 1:
            raise IRTypeError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.append(next(iter(numbers or stretched), 1))
    return tuple(result[::-1])
