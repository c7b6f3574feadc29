"""Declaring a format: its name, width and type code, and what is known about its values."""

from __future__ import annotations

import itertools
import operator
import re

from anyfold import ir
from anyfold.datatype import registry
from anyfold.datatype.measure import measure_limits
from anyfold.datatype.registry import CodeOrder, Declaration
from anyfold.datatype.revisions import announce_change
from anyfold.dtypes import DataType, Kind, Limits, names
from anyfold.dtypes.core import FIRST_CUSTOM_CODE

MAX_BITS = 64

# Dots part the keys of lowerings, and lone surrogates are not text.
_NAME = re.compile(rf"[^.\0\ud800-\udfff]{{1,{names.MAX_NAME_LENGTH}}}")
_NUMBER_KINDS = (Kind.FLOAT, Kind.INT, Kind.UINT)
_fresh_codes = itertools.count(FIRST_CUSTOM_CODE)
# Built-in formats are defined on first use. Their codes lie far from those that users pick, so that
# whether `code=131` is free does not depend on what has run before.
_built_in_codes = itertools.count(1 << 20)


def register(
    name: str,
    bits: int,
    *,
    code: int | None = None,
    kind: str = "float",
    order: str | None = None,
    rounding: str | None = None,
    limits: Limits | None = None,
    kserve_name: str | None = None,
    replace: bool = False,
) -> DataType:
    """Declare a format whose codes have `bits` bits. Lowerings then give it meaning.

    `kind` is "float" for any format of real numbers, or "int" or "uint". The rest are promises
    that make programs faster. `order` says how the codes sort. `rounding="nearest_even"` says that
    the encode rounds as IEEE floats do, down to zero. `limits` bounds the values. Without it,
    a format of up to 16 bits has its limits and its order measured, and a wider one is taken to
    have the limits of its wide type.

    With `replace`, the name starts again with no lowerings. Tensors of the old format take on the
    new meaning if the width, kind and type code stay the same, and else keep the old one.
    """
    bits, code = operator.index(bits), None if code is None else operator.index(code)
    _check_arguments(name, bits, code, kind, limits)
    declaration = Declaration(
        None if order is None else CodeOrder(order),
        None if rounding is None else ir.Rounding(rounding),
        limits,
    )
    with names.table_lock:
        try:
            namesake = names.find(name)
        except ValueError:  # such as posit64: its family cannot define it, so the name is free
            namesake = None
        displaced = _displaced(name, namesake, code, replace)
        if not names.is_defining():
            registry.altered.update(old for old in displaced if not registry.is_users(old))
            registry.users_names.add(name.lower())
        if code is None:
            fresh = _built_in_codes if names.is_defining() else _fresh_codes
            unused = (each for each in fresh if each not in registry.by_code)
            code = namesake.code if namesake else next(unused)
        for old in displaced:
            del registry.by_code[old.code]
            names.remove_type(old)
        if namesake and (namesake.code, namesake.bits, namesake.kind) == (code, bits, kind):
            dtype = namesake
            registry.forget_lowerings(dtype)
        else:
            dtype = _new_type(name, code, bits, Kind(kind), kserve_name)
        for old in displaced - {dtype}:
            names.remove_blocks_of(old)
        registry.by_code[code] = dtype
        registry.declarations[dtype] = declaration
        names.add_type(dtype)
    if displaced:
        announce_change()
    return dtype


def _new_type(name: str, code: int, bits: int, kind: Kind, kserve_name: str | None) -> DataType:
    def limits() -> Limits:
        return registry.declaration_of(dtype).limits or measure_limits(dtype)

    dtype = DataType(name, code, bits, kind, measure=limits, kserve_name=kserve_name)
    return dtype


def _check_arguments(name: str, bits: int, code: int | None, kind: str, limits: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(
            f"a format's name is text of 1 to {names.MAX_NAME_LENGTH} characters, with no dots; "
            f"{name!r:.60} is not"
        )
    if not 1 <= bits <= MAX_BITS:
        raise ValueError(f"a format has from 1 to {MAX_BITS} bits, not {bits}")
    if code is not None and code < FIRST_CUSTOM_CODE:
        raise ValueError(f"custom type codes start at {FIRST_CUSTOM_CODE}, so {code} is not one")
    if kind not in _NUMBER_KINDS:
        raise ValueError(f"unknown kind {kind!r}; choose from {', '.join(_NUMBER_KINDS)}")
    if not isinstance(limits, Limits | None):
        raise TypeError(f"limits must be a datatype.Limits, not {limits!r:.60}")


def _displaced(
    name: str, namesake: DataType | None, code: int | None, replace: bool
) -> set[DataType]:
    """The formats that must give up their name or code."""
    if names.is_reserved(name) or (namesake and not namesake.is_custom):
        raise ValueError(f"the name {name!r} is taken by a native type or another spelling")
    holder = None if code is None else registry.by_code.get(code)
    if namesake and not replace:
        raise ValueError(f"{namesake} is already registered; pass replace=True to replace it")
    if holder and not replace:
        raise ValueError(f"the type code {code} belongs to {holder}; pass replace=True to take it")
    return {each for each in (namesake, holder) if each}
