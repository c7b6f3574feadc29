"""The description of an accumulator, as a value."""

from __future__ import annotations

import operator
from typing import Any, Final, Literal

from attrs import field, fields, frozen
from attrs.converters import optional

from anyfold import dtypes
from anyfold.dtypes import DataType, DTypeLike
from anyfold.ir import Order, Overflow, Rounding, rules
from anyfold.ir.limits import MAX_RUN

EXACT: Final = "exact"
_RANGES = {"group": (1, MAX_RUN), "align": (0, 8192), "block": (1, MAX_RUN)}


def _format(name: DTypeLike) -> DataType:
    dtype = rules.number(dtypes.dtype(name), "an accumulator")
    if dtype.is_bool:
        raise TypeError("an accumulator cannot hold bool; use an integer format such as uint1")
    return dtype


def _term(name: DTypeLike) -> DataType | Literal["exact"]:
    return EXACT if isinstance(name, str) and name == EXACT else _format(name)


def _order(name: str) -> Order:
    if name not in (Order.SEQUENTIAL, Order.PAIRWISE):
        raise ValueError(f"an accumulator's order is 'sequential' or 'pairwise', not {name!r}")
    return Order(name)


def _whole(number: Any) -> int | None:
    return None if number is None else operator.index(number)


@frozen(repr=False, cache_hash=True)
class Accumulator:
    """A running total in the format `dtype`, which is rounded at every step.

    Each term is computed exactly and rounded to the format `term`: by default `dtype`, and not at
    all if it is "exact". `rounding` and `overflow` govern the terms and the steps, and `seed` picks
    the bits of stochastic rounding. The `order` is "sequential" or "pairwise".

    With `group` and `align`, a step takes that many exact terms and the total together, and
    truncates each to `align` fraction bits below the largest exponent among them. With `block`,
    runs of that many terms are folded apart, and their results added up in the format `outer`.
    """

    dtype: DataType = field(converter=_format)
    order: Order = field(kw_only=True, default=Order.SEQUENTIAL, converter=_order)
    rounding: Rounding | None = field(kw_only=True, default=None, converter=optional(Rounding))
    overflow: Overflow | None = field(kw_only=True, default=None, converter=optional(Overflow))
    term: DataType | Literal["exact"] | None = field(
        kw_only=True, default=None, converter=optional(_term)
    )
    group: int | None = field(kw_only=True, default=None, converter=_whole)
    align: int | None = field(kw_only=True, default=None, converter=_whole)
    block: int | None = field(kw_only=True, default=None, converter=_whole)
    outer: DataType | None = field(kw_only=True, default=None, converter=optional(_format))
    seed: int | None = field(kw_only=True, default=None, converter=_whole)

    def __attrs_post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            if (number := getattr(self, name)) is not None and not least <= number <= most:
                raise ValueError(
                    f"{name}= must be at least {least} and at most {most}, not {number}"
                )
        if (self.group is None) != (self.align is None):
            raise ValueError("group= and align= go together: give both or neither")
        if self.group is not None and self.order is not Order.SEQUENTIAL:
            raise ValueError("each group takes in the running sum, so groups cannot be pairwise")
        if self.group is not None and self.term not in (None, EXACT):
            raise ValueError(f"the terms of a group are exact, and cannot be {self.term}")
        if self.outer is not None and self.block is None:
            raise ValueError("outer= is the format that blocks are added in; give block= too")

    @property
    def result(self) -> DataType:
        """The format of the result."""
        return self.outer or self.dtype

    @property
    def rounded_to(self) -> list[DataType]:
        """The formats that `rounding` and `overflow` govern."""
        return [each for each in (self.dtype, self.term) if isinstance(each, DataType)]

    def __repr__(self) -> str:
        shown = [repr(self.dtype.name)]
        for option in fields(Accumulator)[1:]:
            if (value := getattr(self, option.name)) != option.default:
                written = value if isinstance(value, int) else str(value)
                shown.append(f"{option.name}={written!r}")
        return f"Accumulator({', '.join(shown)})"
