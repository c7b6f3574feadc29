"""Code books: formats that are given as the list of their values."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from attrs import field, frozen

from anyfold import datatype, dtypes, ir
from anyfold.datatype import Limits, Mode, wide_type_for
from anyfold.datatype.exact import two_sum
from anyfold.datatype.rounding import chance, refuse_nan
from anyfold.dtypes import DataType, names
from anyfold.dtypes.float_mode import standard_float_mode
from anyfold.formats.family import Format
from anyfold.ir import Expr, Overflow, Rounding
from anyfold.ir.operands import MAX_TABLE_LENGTH

_Array: TypeAlias = np.ndarray[Any, Any]

NF4_VALUES = np.array(
    [
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
        *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
        *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
        *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ],
    np.float32,
)
"""QLoRA's NormalFloat: quantiles of the normal distribution, scaled to [-1, 1]."""


@frozen(init=False)
class Table(Format):
    """The format in which code i has the value `values[i]`. They may come in any order.

    Rounding picks one of the two values around its input. "Even" and "odd" are said of their
    codes. Finite input never becomes infinite. Reading a code past the last value raises.
    """

    name: str
    _data: bytes = field(repr=False)

    def __init__(self, name: str, values: Iterable[float], *, replace: bool = False) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a table's name must be a string, not {name!r:.60}")
        self._set(name, _as_float64(values).tobytes())
        self._enter(replace=replace)

    @property
    def values(self) -> _Array:
        return np.frombuffer(self._data, np.float64)

    @property
    def bits(self) -> int:
        return max((len(self.values) - 1).bit_length(), 1)

    @property
    def limits(self) -> Limits:
        return datatype.limits_of_values(self.values)

    @property
    def _is_full(self) -> bool:
        return len(self.values) == (1 << self.bits)

    def _register(self, *, replace: bool) -> DataType:
        limits = self.limits
        order = datatype.order_of_values(self.values) if self._is_full else None
        dtype = datatype.register(self.name, self.bits, order=order, limits=limits, replace=replace)
        self._lower(f"Cast.{wide_type_for(limits)}.{{}}", self.decode)
        self._lower("Cast.{}.float32", self.encode)
        self._lower("Cast.{}.float64", self.encode)
        return dtype

    def decode(self, code: Expr) -> Expr:
        value = ir.lookup(self.values, code, wide_type_for(self.limits))
        if self._is_full:
            return value
        message = f"a code is outside the table {self.name}, which has {len(self.values)} values"
        return ir.check(code < len(self.values), ValueError, message, value)

    def encode(self, value: Expr, mode: Mode) -> Expr:
        limits, storage = self.limits, dtypes.uint8 if self.bits <= 8 else dtypes.uint16
        mode.check_overflow(self.name, has_nan=limits.has_nan)
        finite = np.flatnonzero(np.isfinite(self.values))
        levels, first = np.unique(self.values[finite], return_index=True)
        codes = finite[first]
        rank = _round_to_rank(value, levels, codes, mode).astype(storage)
        is_identity = np.array_equal(codes, np.arange(len(codes)))
        code = rank if is_identity else ir.lookup(codes, rank, storage)

        zeros = np.flatnonzero(self.values == 0)
        signs = np.signbit(self.values[zeros])
        if signs.any() and not signs.all():  # the first zero stood for both
            negative = ir.reinterpret(value, value.dtype.signed) < 0
            minus, plus = (ir.const(zeros[which][0], storage) for which in (signs, ~signs))
            code = ir.where(code == int(zeros[0]), ir.where(negative, minus, plus), code)
        for infinity in (-np.inf, np.inf) if mode.overflow is None else ():
            for place in np.flatnonzero(self.values == infinity)[:1]:
                code = ir.where(value == infinity, int(place), code)
        if not limits.has_nan:
            return refuse_nan(value, self.name, code)
        is_number = value == value
        if mode.overflow == Overflow.NAN:
            precise = value.astype(dtypes.float64)
            is_number = (precise >= limits.min) & (precise <= limits.max)
        return ir.where(is_number, code, int(np.isnan(self.values).argmax()))


@standard_float_mode()
def _as_float64(values: Iterable[Any]) -> _Array:
    listed = values.tolist() if isinstance(values, np.ndarray) else values
    given = list(itertools.islice(listed, MAX_TABLE_LENGTH + 1))
    try:
        floats = [float(value) for value in given]
    except (TypeError, ValueError, OverflowError):
        floats = []
    if not 0 < len(floats) <= MAX_TABLE_LENGTH:
        raise ValueError(f"a table is a flat list of 1 to {MAX_TABLE_LENGTH} real numbers")
    for value, held in zip(given, floats, strict=True):
        if value != held and value == value:
            raise ValueError(f"a table's values are float64s, and {value!r:.60} is not one")
    return np.array(floats)


def _round_to_rank(value: Expr, levels: _Array, codes: _Array, mode: Mode) -> Expr:
    """The position among the rising `levels` that `value` rounds to, as a uint32."""
    if mode.rounding != Rounding.STOCHASTIC:
        return _count_reached(value, _thresholds(levels, codes, mode.rounding))
    rank = _round_to_rank(value, levels, codes, Mode(Rounding.DOWN))
    below, above = ir.lookup(levels, rank), ir.lookup(levels, rank + 1)
    rises = chance((value - below) / (above - below), mode) & (above > below)
    return rank + rises.astype(rank.dtype)


def _thresholds(levels: _Array, codes: _Array, rounding: Rounding | None) -> _Array:
    """For each two neighbouring levels, the least float64 that rounds to the upper one."""
    lower, upper = levels[:-1], levels[1:]
    upper_is_inner = np.abs(upper) < np.abs(lower)
    lower_is_odd, upper_is_odd = codes[:-1] % 2 == 1, codes[1:] % 2 == 1
    alike = lower_is_odd == upper_is_odd
    prefers_upper = {
        Rounding.UP: np.full(len(upper), True),
        Rounding.DOWN: np.full(len(upper), False),
        Rounding.TOWARD_ZERO: upper_is_inner,
        Rounding.ODD: np.where(alike, upper_is_inner, upper_is_odd),
        Rounding.NEAREST_AWAY: ~upper_is_inner,
        Rounding.NEAREST_EVEN: np.where(alike, upper_is_inner, lower_is_odd),
    }[rounding or Rounding.NEAREST_EVEN]
    if rounding not in (None, Rounding.NEAREST_EVEN, Rounding.NEAREST_AWAY):
        return np.where(prefers_upper, np.nextafter(lower, np.inf), upper)
    middle, error = two_sum(lower / 2, upper / 2)
    reaches = np.where(error == 0, prefers_upper, error < 0)
    return np.where(reaches, middle, np.nextafter(middle, np.inf))


def _count_reached(value: Expr, thresholds: _Array) -> Expr:
    """How many of the rising `thresholds` are at most `value`, as a uint32."""
    with np.errstate(over="ignore", under="ignore"):  # round each up to the type of `value`
        nearest = thresholds.astype(value.dtype.numpy)
        bounds = np.where(nearest < thresholds, np.nextafter(nearest, np.inf), nearest)
    depth = len(bounds).bit_length()
    padded = np.full((1 << depth) - 1, np.nan, bounds.dtype)  # nothing reaches the padding
    padded[: len(bounds)] = bounds
    # A binary search. Each level has a table of its own, so the first few fit in registers.
    count = ir.const(0, dtypes.uint32)
    for level in range(depth):
        spacing = 1 << (depth - level)
        probes = padded[spacing // 2 - 1 :: spacing]
        probe = ir.lookup(probes, count) if level else probes[0]
        count = 2 * count + (value >= probe).astype(count.dtype)
    return count


names.add_family("nf4", lambda match: Table("nf4", NF4_VALUES), ["nf4"])
