"""Lowerings that call a C function."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from anyfold import dtypes, ir
from anyfold.dtypes import DataType, DTypeLike
from anyfold.ir import Expr


@frozen
class CFunction:
    """A C function as a lowering. Calling it on IR builds a call of the function."""

    function: ir.Extern
    args: tuple[DataType, ...] | None
    returns: DataType | None

    def __call__(self, *operands: Any) -> Expr:
        if self.returns is None:
            raise TypeError(f"to call {self.function.name} inside a lowering, give it returns=")
        return self.call(operands, self.returns)

    def call(self, operands: Sequence[Any], result: DataType) -> Expr:
        """The call on `operands`, each converted to the declared type, and its result converted."""
        values = [ir.as_expr(operand) for operand in operands]
        if self.args is not None:
            if len(self.args) != len(values):
                raise TypeError(
                    f"{self.function.name} is declared with {len(self.args)} argument(s), "
                    f"but is given {len(values)}"
                )
            values = [value.astype(dtype) for value, dtype in zip(values, self.args, strict=True)]
        return ir.ExternCall(self.function, self.returns or result, values).astype(result)


def extern(
    function: Any, *, args: Sequence[DTypeLike] | None = None, returns: DTypeLike = None
) -> CFunction:
    """A lowering that calls a ctypes function once for each element.

    The C signature is the operation's, with custom formats as their unsigned codes, unless `args`
    and `returns` give other native types. The function must be pure and thread-safe.
    """
    if not isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        raise TypeError(f"extern needs a ctypes function such as lib.name, not {function!r:.60}")
    address = ctypes.cast(function, ctypes.c_void_p).value
    if not address:
        raise ValueError("extern was given a null function pointer")
    return CFunction(
        ir.Extern(address, getattr(function, "__name__", "callback"), function),
        None if args is None else tuple(map(_c_type, args)),
        None if returns is None else _c_type(returns),
    )


def _c_type(spec: DTypeLike) -> DataType:
    dtype = dtypes.dtype(spec).storage
    if dtype not in dtypes.NATIVE or dtype is dtypes.float16:
        raise TypeError(f"C has no portable type for {dtype}")
    return dtype
