"""What the families of formats share: a definition registers itself, once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from anyfold import datatype, dtypes
from anyfold.dtypes import DataType, names

_definitions: dict[DataType, Format] = {}


class Format:
    """The definition of a format. It can stand wherever a dtype can.

    Making one registers it. Making an equal one again gives the same dtype.
    """

    __slots__ = ()
    name: str

    @property
    def dtype(self) -> DataType:
        return dtypes.dtype(self.name)

    @classmethod
    def of(cls, dtype: dtypes.DTypeLike) -> Self | None:
        """The definition of `dtype`, if this family made it."""
        definition = _definitions.get(dtypes.dtype(dtype))
        return definition if isinstance(definition, cls) else None

    def _enter(self, *, replace: bool = False) -> None:
        with names.table_lock:
            existing = names.find(self.name)
            if existing is None or _definitions.get(existing) != self or replace:
                _definitions[self._register(replace=replace)] = self

    def _register(self, *, replace: bool) -> DataType:
        """Declare the format to the registry, with its lowerings."""
        raise NotImplementedError

    def _lower(self, operation: str, rule: Callable[..., Any]) -> None:
        """Register `rule` for a key in which `{}` stands for this format."""
        datatype.lowering("llvm." + operation.format(self.name))(rule)
