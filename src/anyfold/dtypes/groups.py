"""Named sets of formats, for dispatch tables and their error messages."""

from __future__ import annotations

from collections.abc import Callable

from attrs import frozen

from anyfold.dtypes.core import DataType, Kind


@frozen
class Group:
    """The formats that pass a test. It takes in formats that are registered later."""

    name: str
    test: Callable[[DataType], bool]

    def __contains__(self, value: object) -> bool:
        return isinstance(value, DataType) and self.test(value)

    def __or__(self, other: Group) -> Group:
        return Group(f"{self} or {other}", lambda t: t in self or t in other)

    def __and__(self, other: Group) -> Group:
        return Group(f"{self} that are {other}", lambda t: t in self and t in other)

    def __str__(self) -> str:
        return self.name


ALL = Group("all dtypes", lambda t: True)
NUMBERS = Group("number formats", lambda t: t.kind not in (Kind.STRING, Kind.BLOCK))
FLOATS = Group("real formats", lambda t: t.is_float)
INTEGERS = Group("integers", lambda t: t.is_integer)
SIGNED_INTEGERS = Group("signed integers", lambda t: t.kind is Kind.INT)
UNSIGNED_INTEGERS = Group("unsigned integers", lambda t: t.kind is Kind.UINT)
NATIVE_TYPES = Group("native types", lambda t: not t.is_custom and t.kind is not Kind.BLOCK)
CUSTOM_TYPES = Group("custom formats", lambda t: t.is_custom)
