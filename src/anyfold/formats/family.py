"""What the families of formats share. A definition registers itself, once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anyfold import datatype, dtypes, ir
from anyfold.datatype.registry import declarations
from anyfold.dtypes import DataType, names
from anyfold.dtypes.float_mode import standard_float_mode
from anyfold.ir import Expr


class Format:
    """The definition of a format, as a frozen record. It can stand wherever a dtype can.

    Making one registers it. Making an equal one again gives the same dtype.
    """

    __slots__ = ()
    name: str

    @property
    def dtype(self) -> DataType:
        return dtypes.dtype(self.name)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def min(self) -> float:
        return self.dtype.min

    @property
    def max(self) -> float:
        return self.dtype.max

    @property
    def eps(self) -> float:
        return self.dtype.eps

    def answer_to(self, spelling: str) -> None:
        """Let another name stand for this format."""
        if spelling.lower() != self.name.lower():
            names.add_aliases(self.name, spelling)

    def _set(self, *fields: Any) -> None:
        self.__attrs_init__(*fields)  # type: ignore[attr-defined]

    def _enter(self, *, replace: bool = False) -> None:
        with names.table_lock, standard_float_mode():
            existing = names.find(self.name)
            if existing is None or definition_of(existing) != self or replace:
                declarations[self._register(replace=replace)].definition = self

    def _register(self, *, replace: bool) -> DataType:
        """Declare the format to the registry, with its lowerings."""
        raise NotImplementedError

    def _lower(self, operation: str, rule: Callable[..., Any]) -> None:
        """Register `rule` for a key in which `{}` stands for this format."""
        datatype.lowering("llvm." + operation.format(self.name))(rule)


def definition_of(dtype: DataType) -> Format | None:
    """The record that a format was made from, unless it was registered by hand."""
    definition = declarations[dtype].definition if dtype in declarations else None
    return definition if isinstance(definition, Format) else None


def sign_extend(code: Expr, bits: int, to: DataType) -> Expr:
    """The two's complement number in the low `bits` bits of `code`, as the signed integer `to`."""
    if bits == code.dtype.bits:
        return ir.reinterpret(code, code.dtype.signed).astype(to)
    return (code.astype(to) << (to.bits - bits)) >> (to.bits - bits)
