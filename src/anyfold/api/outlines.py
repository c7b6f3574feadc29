"""Parts a traced function's arguments into operands, and an outline that it is specialised on."""

from __future__ import annotations

import enum
import functools
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anyfold import ir

_MARKS_OF_ARRAYS = ("__array__", "__cuda_array_interface__")
_MARKS_OF_DATA = (*_MARKS_OF_ARRAYS, "__len__", "__float__", "__complex__")
_SETTINGS = (bool, str, tuple, dict, set, type, enum.Enum, np.dtype, ir.Expr)


class _Static(NamedTuple):
    value: Any
    identity: Hashable


class _Group(NamedTuple):
    """A tuple or a named tuple that holds arrays."""

    kind: type
    items: tuple[Outline, ...]


Outline: TypeAlias = _Static | _Group | None
"""None stands for an operand."""


def outline_of(value: Any, operands: list[Any], *, static: bool = False) -> Outline:
    """The outline of an argument. Its operands are added to the list."""
    if not static and isinstance(value, tuple) and holds_arrays(value):
        return _Group(type(value), tuple([outline_of(item, operands) for item in value]))
    if static or is_setting(value.__class__):
        return _Static(value, _identity(value))
    operands.append(value)
    return None


def filled(outline: Outline, operands: Iterator[Any]) -> Any:
    """The argument again, with the next of `operands` in the place of each of its own."""
    if isinstance(outline, _Group):
        make = getattr(outline.kind, "_make", tuple)
        return make([filled(item, operands) for item in outline.items])
    return next(operands) if outline is None else outline.value


def operand_names(outline: Outline, name: str) -> list[str]:
    if isinstance(outline, _Group):
        items = enumerate(outline.items)
        return [each for k, item in items for each in operand_names(item, f"{name}[{k}]")]
    return [name] if outline is None else []


def is_ir(value: Any) -> bool:
    return isinstance(value, ir.Expr) or (isinstance(value, tuple) and any(map(is_ir, value)))


@functools.lru_cache(maxsize=256)
def is_setting(kind: Any) -> bool:
    """Whether the values of a class are neither numbers nor arrays."""
    return issubclass(kind, _SETTINGS) or not any(hasattr(kind, mark) for mark in _MARKS_OF_DATA)


def holds_arrays(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(holds_arrays, value))
    is_array = any(hasattr(type(value), mark) for mark in _MARKS_OF_ARRAYS)
    return is_array and not isinstance(value, np.generic)


def _identity(value: Any) -> Hashable:
    """What tells apart static values that are equal, as 1 and 1.0 are, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(_identity, value)
    if not isinstance(value, Hashable):
        raise TypeError(
            f"a static argument must be hashable, and this is or holds a {type(value).__name__}; "
            "pass arrays one by one, or in a tuple"
        )
    return type(value), float(value).hex() if isinstance(value, float | np.floating) else None
