"""Calling a registered lowering: codes go in, and what comes out is checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyfold import ir
from anyfold.datatype import registry
from anyfold.datatype.extern import CFunction
from anyfold.datatype.keys import Operation
from anyfold.datatype.rounding import DEFAULT_MODE, Mode
from anyfold.ir import Expr


def code_of(value: Expr) -> Expr:
    """The code of a value of a custom format, with the unused high bits cleared."""
    of = value.dtype
    code = ir.reinterpret(value, of.storage)
    return code if of.bits == of.storage.bits else code & ((1 << of.bits) - 1)


def invoke(
    rule: registry.Rule, operation: Operation, operands: Sequence[Any], mode: Mode = DEFAULT_MODE
) -> Expr:
    """What `rule` makes of `operands`, as a value of the operation's result type."""
    arguments = [
        code_of(operand) if isinstance(operand, Expr) and operand.dtype.is_custom else operand
        for operand in operands
    ]
    expected = operation.result
    result: Any
    try:
        if isinstance(rule, CFunction):
            result = rule.call(arguments, expected.storage)
        else:
            result = rule(*arguments, **({"mode": mode} if registry.takes_mode(rule) else {}))
    except Exception as error:
        error.add_note(f"in the lowering of {operation}")
        raise
    result = result.item() if isinstance(result, np.integer | np.bool_) else result
    if type(result) is int and expected.is_custom and 0 <= result < (1 << expected.bits):
        result = ir.const(result, expected.storage)
    elif type(result) is bool and expected.is_bool:
        result = ir.const(result)
    allowed = (ir.PrimType(expected), ir.PrimType(expected.storage))
    if not isinstance(result, Expr) or result.type not in allowed:
        wanted = f"a {expected.storage} code" if expected.is_custom else f"a {expected}"
        given = result.type if isinstance(result, Expr) else f"{result!r:.60}"
        raise ir.IRTypeError(f"the lowering of {operation} must return {wanted}, not {given}")
    return ir.reinterpret(result, expected)
