"""Digests that mean the same in every process, of values that Anyfold's source fully explains.

Plain data, IR, and Anyfold's own records and functions have one. A user's function, class or
format does not: it could do something else tomorrow under the same name.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import struct
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, NoneType
from typing import Any

import numpy as np

from anyfold import ir
from anyfold.datatype import registry
from anyfold.dtypes import DataType

_PLAIN = frozenset({NoneType, bool, int})
_TRUSTED_PACKAGES = ("anyfold", "builtins", "ml_dtypes", "numpy")


class _Foreign(Exception):
    """The value depends on something that the digest cannot cover."""


def fingerprint(value: object, *, lowered: bool = False) -> bytes | None:
    """A digest of `value`, or None if it has none.

    A format's name stands for its lowerings only while users have changed none of Anyfold's.
    What is `lowered` has had them inlined, so that the registry no longer matters.
    """
    if not lowered and registry.altered:
        return None
    try:
        description = _Describer(() if lowered else tuple(registry.users_names))(value)
    except (_Foreign, RecursionError):
        return None
    return hashlib.sha256(description.encode()).digest()


class _Describer:
    """Writes a value as text from which it could be rebuilt."""

    def __init__(self, users_names: tuple[str, ...]) -> None:
        self._users_names = users_names
        self._seen: dict[int, tuple[str, object]] = {}  # holds each, so that its id is not reused

    def __call__(self, value: Any) -> str:
        kind = type(value)
        if kind in _PLAIN:
            return hex(value) if kind is int else repr(value)
        if kind is tuple:
            return self._all(value)
        if kind.__hash__ is not object.__hash__:
            return _class_name(kind) + self._contents(value)
        # Where equality is identity, as for variables, it matters which objects are the same.
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = f"#{len(self._seen)}", value
        return _class_name(kind) + self._contents(value)

    def _all(self, values: Iterable[object]) -> str:
        return f"({','.join([self(value) for value in values])})"

    def _contents(self, value: Any) -> str:
        if isinstance(value, ir.Node):
            return self._all(value.field_values())
        if isinstance(value, enum.Enum | DataType):
            return self._text(value.name)
        if isinstance(value, np.generic):
            return self._all([value.dtype, value.tobytes()])
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self, value)))
        if isinstance(value, ir.Extern):  # its address is this process's alone
            raise _Foreign
        if hasattr(type(value), "__attrs_attrs__"):
            return self._all(getattr(value, name) for name in _attribute_names(type(value)))
        for kind, parts in _PARTS.items():
            if isinstance(value, kind):
                found = parts(value)
                return self._text(found) if isinstance(found, str) else self._all(found)
        raise _Foreign

    def _text(self, text: str) -> str:
        if any(name in text.lower() for name in self._users_names):
            raise _Foreign
        return ascii(text)


@functools.lru_cache(maxsize=512)
def _class_name(kind: type) -> str:
    if str(kind.__module__).partition(".")[0] not in _TRUSTED_PACKAGES:
        raise _Foreign
    return f"{kind.__module__}.{kind.__qualname__}"


def _attribute_names(kind: Any) -> list[str]:
    return [field.name for field in kind.__attrs_attrs__]


def _function_parts(function: FunctionType) -> Iterable[object]:
    # Not `__module__`, which decorators copy. The positions tell apart lambdas on one line.
    module, code = str(function.__globals__.get("__name__")), function.__code__
    if not module.startswith("anyfold."):
        raise _Foreign
    place = module, code.co_firstlineno, code.co_linetable, code.co_code
    return *place, function.__closure__, function.__defaults__, function.__kwdefaults__


_PARTS: dict[type, Callable[[Any], str | Iterable[object]]] = {
    str: str,
    type: _class_name,
    bytes: lambda value: hashlib.sha256(value).hexdigest(),
    float: lambda value: struct.pack("d", value).hex(),
    tuple: tuple,
    list: tuple,
    dict: dict.items,
    slice: lambda value: (value.start, value.stop, value.step),
    np.dtype: lambda value: (value.str, value.name),
    functools.partial: lambda value: (value.func, value.args, value.keywords),
    FunctionType: _function_parts,
    CellType: lambda cell: [cell.cell_contents],
}
