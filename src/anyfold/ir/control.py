"""The functions that write calls, branches and effects."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from anyfold.dtypes import DataType
from anyfold.ir import language, rules
from anyfold.ir.expr import Expr, Let, Select, Tuple, Var
from anyfold.ir.node import IRTypeError
from anyfold.ir.operands import Operand, as_expr, in_format, is_python_number, python_type
from anyfold.ir.tensor import Function, Iota
from anyfold.ir.types import (
    FuncType,
    IncompleteType,
    PrimType,
    RefType,
    TensorType,
    TupleType,
    Type,
)


def variables_for(body: Callable[..., Any], types: Sequence[Any]) -> list[Var]:
    """A variable of each type, named after the parameters of the Python function `body`."""
    names = list(inspect.signature(body).parameters)
    return [Var(names[k] if k < len(names) else "value", type_) for k, type_ in enumerate(types)]


def function(body: Callable[..., Operand], *types: Any) -> Function:
    """A Python function, traced. Without `types`, it is generic in all its parameters."""
    params = variables_for(body, types or [None] * len(inspect.signature(body).parameters))
    return Function(params, as_expr(body(*params)))


def call(callee: Expr, *args: Operand) -> Expr:
    """`callee(*args)`. A Python number adopts its parameter's dtype, where that is known."""
    expected = callee.type.arg_types if isinstance(callee.type, FuncType) else ()
    known = {k: each for k, each in enumerate(expected) if isinstance(each, PrimType)}
    values = [
        adopt(arg, known[k]) if k in known and rules.is_known(known[k]) else as_expr(arg)
        for k, arg in enumerate(args)
    ]
    return language.Call(callee, values)


def let(value: Operand, body: Callable[[Var], Operand]) -> Expr:
    """`body(name)`, where `name` stands for `value`. The effects of `value` come first."""
    bound = as_expr(value)
    (var,) = variables_for(body, [bound.type])
    return Let(var, bound, as_expr(body(var)))


def sequence(*steps: Operand) -> Expr:
    """The last of `steps`, after the effects of each in turn."""
    *effects, result = map(as_expr, steps)
    for effect in reversed(effects):
        result = Let(Var("_", effect.type), effect, result)
    return result


def if_else(condition: Operand, if_true: Operand, if_false: Operand) -> Expr:
    """One of two values of any one type, chosen by a scalar. Only its Checks and effects count."""
    return language.If(as_expr(condition), *alternatives(if_true, if_false))


def ref(value: Operand, body: Callable[[Var], Operand]) -> Expr:
    """`body(cell)`, for a new mutable cell that holds `value` at first."""
    return let(language.RefCreate(as_expr(value)), body)


def read(cell: Expr) -> Expr:
    """What `cell` holds at this point of the program."""
    return language.RefRead(cell)


def write(cell: Expr, value: Operand) -> Expr:
    """The effect of putting `value` in `cell`. It happens where a `let` or `sequence` has it."""
    held = cell.type.value if isinstance(cell.type, RefType) else IncompleteType()
    return language.RefWrite(cell, adopt(value, held))


def alternatives(*values: Operand) -> list[Expr]:
    """The arms of a branch, with Python numbers in the type that the other arms have."""
    sizes = {len(value) if isinstance(value, tuple) else None for value in values}
    if len(sizes) == 1 and sizes - {None, 0}:
        fields = [alternatives(*column) for column in zip(*values, strict=True)]
        return [Tuple(row) for row in zip(*fields, strict=True)]
    models = [value for value in values if isinstance(value, Expr) and not python_type(value)]
    models = models or [as_expr(max(values, key=lambda value: python_type(value) is float))]
    return [adopt(value, models[0].type) for value in values]


def adopt(value: Operand, type_: Type) -> Expr:
    """`as_expr`, except that Python numbers take the type that is wanted."""
    if isinstance(value, tuple):
        wanted = type_.fields if isinstance(type_, TupleType) else ()
        if len(wanted) != len(value):
            wanted = [IncompleteType() for _ in value]
        return Tuple(list(map(adopt, value, wanted)))
    if not python_type(value):
        return as_expr(value)
    if not rules.is_known(type_):
        is_constant = is_python_number(value)
        return language.Literal(value, IncompleteType()) if is_constant else as_expr(value)
    if not isinstance(type_, PrimType | TensorType):
        raise IRTypeError(f"expected {type_}, but got the number {value}")
    assert isinstance(type_.dtype, DataType)
    number = in_format(value, type_.dtype)
    shape = getattr(type_, "shape", ())
    return Select(Iota(shape) < 0, number, number) if shape else number  # Iota lends its shape
