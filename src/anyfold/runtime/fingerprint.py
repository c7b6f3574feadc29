"""Digests that mean the same in every process, of values that Anyfold's source fully explains.

Plain data, IR, and Anyfold's own records and functions have one. A user's function, class or
format does not: it could do something else tomorrow under the same name.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import re
import struct
from collections.abc import Callable, Iterable, Set
from types import CellType, FunctionType, NoneType
from typing import Any, TypeAlias

import attrs
import numpy as np

from anyfold import ir
from anyfold.datatype import registry
from anyfold.dtypes import DataType
from anyfold.ir.relations import RULES

_COMPOUND = re.compile(r"(custom|block)\[")
_TRUSTED_PACKAGES = ("anyfold", "builtins", "functools", "ml_dtypes", "numpy")


_Parts: TypeAlias = Callable[[Any], str | Iterable[object]]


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
        description = _Describer(set() if lowered else registry.users_names)(value)
    except (_Foreign, RecursionError):
        return None
    return hashlib.sha256(description.encode()).digest()


class _Describer:
    """Writes a value as text from which it could be rebuilt."""

    def __init__(self, users_names: Set[str]) -> None:
        self._users_names = users_names
        self._seen: dict[int, tuple[str, object]] = {}  # holds each, so that its id is not reused

    def __call__(self, value: Any) -> str:
        kind: Any = type(value)
        if kind is int:
            return hex(value)
        if kind is NoneType or kind is bool:
            return repr(value)
        # Where equality is identity, as for variables, it matters which objects are the same.
        if kind.__hash__ is object.__hash__:
            if id(value) in self._seen:
                return self._seen[id(value)][0]
            self._seen[id(value)] = f"#{len(self._seen)}", value
        name, take_apart = _reader(kind)
        parts = take_apart(value)
        if not isinstance(parts, str):
            return f"{name}({','.join([self(part) for part in parts])})"
        if self._users_names and self._may_spell_a_users_format(parts.lower()):
            raise _Foreign
        return name + ascii(parts)

    def _may_spell_a_users_format(self, text: str) -> bool:
        """By its name, a module's name for it, `custom[name]bits`, or as a part of a block."""
        if not _COMPOUND.search(text):
            return text.rpartition(".")[2] in self._users_names
        joined = text.replace("]", "")  # custom[top]16 is top16
        return any(name.replace("]", "") in joined for name in tuple(self._users_names))


@functools.lru_cache(maxsize=512)
def _reader(kind: Any) -> tuple[str, _Parts]:
    """The name of a class, and what gives the text or the parts of its instances."""
    for base, take_apart in _PARTS.items():
        if issubclass(kind, base):
            return _class_name(kind), take_apart
    # An Extern's address is this process's alone.
    if not attrs.has(kind) or kind is ir.Extern:
        raise _Foreign
    names = [field.name for field in attrs.fields(kind)]
    return _class_name(kind), lambda record: [getattr(record, name) for name in names]


def _class_name(kind: type) -> str:
    if str(kind.__module__).partition(".")[0] not in _TRUSTED_PACKAGES:
        raise _Foreign
    return f"{kind.__module__}.{kind.__qualname__}"


def _function_parts(function: FunctionType) -> Iterable[object]:
    # Not `__module__`, which decorators copy. The positions tell apart lambdas on one line.
    module, code = str(function.__globals__.get("__name__")), function.__code__
    if not module.startswith("anyfold."):
        raise _Foreign
    place = module, code.co_firstlineno, code.co_linetable, code.co_code
    return *place, function.__closure__, function.__defaults__, function.__kwdefaults__


_PARTS: dict[type, _Parts] = {
    ir.TypeRelation: lambda it: (*it.field_values(), RULES.get(it.name)),
    ir.Node: lambda node: node.field_values(),
    ir.Target: lambda it: repr((it.kind, it.triple, it.cpu, sorted(it.features))),
    DataType: lambda dtype: dtype.name,
    enum.Enum: lambda member: member.name,
    np.generic: lambda scalar: (scalar.dtype, scalar.tobytes()),
    np.dtype: lambda dtype: (dtype.str, dtype.name),
    str: str,
    type: _class_name,
    bytes: lambda data: hashlib.sha256(data).hexdigest(),
    float: lambda number: struct.pack("d", number).hex(),
    tuple: tuple,
    list: tuple,
    dict: dict.items,
    slice: lambda part: (part.start, part.stop, part.step),
    functools.partial: lambda call: (call.func, call.args, call.keywords),
    FunctionType: _function_parts,
    CellType: lambda cell: [cell.cell_contents],
}
