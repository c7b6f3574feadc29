"""How the values of a data type are held in tuples: a tag, then each constructor's fields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyfold import dtypes
from anyfold.ir import patterns
from anyfold.ir.algebraic import Clause, Constructor, Match
from anyfold.ir.control import adopt
from anyfold.ir.expr import Expr, Let, Tuple, Var
from anyfold.ir.language import If
from anyfold.ir.node import IRTypeError, walk
from anyfold.ir.operands import const
from anyfold.ir.types import (
    IncompleteType,
    PrimType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeData,
    TypeKind,
    prim_type,
)

TAG = dtypes.int32  # as wide as a float32, so that the two share a vector's lanes


def _definition(instance: TypeCall) -> TypeData:
    if not isinstance(instance.func, TypeData):
        raise IRTypeError(f"the data type {instance} has no definition")
    return instance.func


def constructors(instance: TypeCall) -> dict[str, tuple[Type, ...]]:
    """The types of each constructor's fields, for a data type that is not recursive."""
    data = _definition(instance)
    if any(isinstance(part, TypeCall) and part.func is data.header for part in walk(data)):
        raise IRTypeError(
            f"cannot compile the recursive data type {data.header}: its values have no fixed size"
        )
    return {name: patterns.field_types(data, name, instance.args) for name, _ in data.constructors}


def flat_type(type_: Any) -> Any:
    """`type_` with tuples for its data types."""
    if isinstance(type_, TypeCall):
        cases = [flat_type(TupleType(fields)) for fields in constructors(type_).values()]
        return TupleType([prim_type(TAG), *cases])
    if isinstance(type_, IncompleteType):  # no value of this type is ever made, so anything serves
        return _UNUSED[type_.kind]
    return type_.map_children(flat_type)


_UNUSED = {
    TypeKind.TYPE: TupleType(()),
    TypeKind.DTYPE: dtypes.bool_,
    TypeKind.SHAPE: (),
    TypeKind.DIM: 1,
}


def flat_value(instance: TypeCall, name: str, fields: Sequence[Expr]) -> Tuple:
    """The tuple for the constructor `name` of flat `fields`."""
    cases = constructors(instance)
    slots = [
        Tuple(fields) if case == name else _zeros(flat_type(TupleType(types)))
        for case, types in cases.items()
    ]
    return Tuple([const(list(cases).index(name), TAG), *slots])


def _zeros(type_: Type) -> Expr:
    if isinstance(type_, TupleType):
        return Tuple([_zeros(each) for each in type_.fields])
    if not isinstance(type_, PrimType | TensorType):
        raise IRTypeError(f"cannot compile a data type that may or may not hold a {type_}")
    return adopt(0, type_)


def flatten(value: Expr, type_: Type) -> Expr:
    """The IR that turns `value`, of this type, into tuples."""
    whole = Var("value", type_)
    return Let(whole, value, _flatten(whole))


def _flatten(value: Expr) -> Expr:
    if isinstance(value.type, TupleType):
        return Tuple([_flatten(field) for field in value])
    if not isinstance(value.type, TypeCall):
        return value
    clauses = []
    for name, types in constructors(value.type).items():
        fields = [Var("field", each) for each in types]
        names = [patterns.PatternVar(field) for field in fields]
        pattern = patterns.PatternConstructor(_definition(value.type), name, names)
        clauses.append(Clause(pattern, flat_value(value.type, name, list(map(_flatten, fields)))))
    return Match(value, clauses)


def unflatten(flat: Expr, type_: Type) -> Expr:
    """The reverse of `flatten`."""
    if isinstance(type_, TupleType):
        return Tuple(list(map(unflatten, flat, type_.fields)))
    if not isinstance(type_, TypeCall):
        return flat
    tag, *slots = flat
    values: list[Expr] = [
        Constructor(_definition(type_), name, list(map(unflatten, slot, types)), tuple(type_.args))
        for (name, types), slot in zip(constructors(type_).items(), slots, strict=True)
    ]
    result = values.pop()
    for number, value in enumerate(values):
        result = If(tag == number, value, result)
    return result
