"""Kinds are the types of types: they keep a shape from standing where a dtype is needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anyfold.ir import types
from anyfold.ir.node import IRTypeError, Node, walk
from anyfold.ir.types import TypeKind

_CONVERTERS: dict[TypeKind, Callable[[Any], Any]] = {
    TypeKind.TYPE: types.as_type,
    TypeKind.DTYPE: types.as_element_type,
    TypeKind.SHAPE: types.as_shape,
    TypeKind.DIM: types.as_dim,
}


def kind_of(value: Any) -> TypeKind:
    """The kind of variable that can stand for `value`."""
    match value:
        case types.Unique():
            return value.kind
        case types.DimExpr() | int() | str():
            return TypeKind.DIM
        case types.TypeData():
            return TypeKind.ADT
        case types.TypeConstraint():
            return TypeKind.CONSTRAINT
        case types.Type():
            return TypeKind.TYPE
        case tuple():
            return TypeKind.SHAPE
    return TypeKind.DTYPE


def as_kind(kind: TypeKind, value: Any) -> Any:
    """What a variable of this kind stands for, from any of its spellings."""
    if kind is TypeKind.DTYPE and isinstance(value, types.PrimType) and value.lanes == 1:
        value = value.dtype
    is_spelling = kind in _CONVERTERS and (kind is TypeKind.TYPE or not isinstance(value, Node))
    converted = _CONVERTERS[kind](value) if is_spelling else value
    require_kind(kind, converted)
    return converted


def require_kind(kind: TypeKind, *values: Any) -> None:
    for value in values:
        if kind_of(value) is not kind:
            raise IRTypeError(f"{value} has kind {kind_of(value)}, where a {kind} is needed")


def check_kinds(type_: Any, kind: TypeKind = TypeKind.TYPE) -> None:
    """Raise IRTypeError unless `type_` has this kind, and each of its parts the kind it needs."""
    require_kind(kind, type_)
    for part in walk(type_) if isinstance(type_, Node) else ():
        match part:
            case types.TupleType() | types.RefType() | types.PointerType():
                fields = part.field_values()[0]
                require_kind(TypeKind.TYPE, *(fields if type(fields) is tuple else [fields]))
            case types.FuncType():
                require_kind(TypeKind.TYPE, *part.arg_types, part.ret_type)
                require_kind(TypeKind.CONSTRAINT, *part.type_constraints)
            case types.TypeCall() if isinstance(part.func, types.TypeData):
                _check_arguments(part, part.func)
            case types.TypeCall():
                require_kind(TypeKind.ADT, part.func)
            case types.TypeData():
                _check_definition(part)


def _check_definition(data: types.TypeData) -> None:
    require_kind(TypeKind.ADT, data.header)
    for _, fields in data.constructors:
        require_kind(TypeKind.TYPE, *fields)
    for part in walk(data):
        if isinstance(part, types.TypeCall) and part.func is data.header:
            _check_arguments(part, data)


def _check_arguments(call: types.TypeCall, data: types.TypeData) -> None:
    if len(call.args) != len(data.type_vars):
        raise IRTypeError(f"{data.header} takes {len(data.type_vars)} type arguments, not {call}")
    for variable, argument in zip(data.type_vars, call.args, strict=True):
        require_kind(variable.kind, argument)
