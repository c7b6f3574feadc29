"""What a format does not declare is found by running its decode: its limits and its order."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from anyfold import dtypes
from anyfold.datatype import keys, registry
from anyfold.datatype.lower import decode_all
from anyfold.datatype.registry import CodeOrder
from anyfold.datatype.revisions import cached_until_change
from anyfold.datatype.tabulate import MAX_ENUMERATED_BITS
from anyfold.dtypes import DataType, DTypeLike, Kind, Limits
from anyfold.dtypes.float_mode import standard_float_mode

_Values: TypeAlias = "np.typing.NDArray[np.float64]"

_PRECISION = dtypes.float64.limits.precision
_RANKING_OPERATIONS = ("Min", "Max", *keys.COMPARISONS)


@cached_until_change(None)
@standard_float_mode()
def measure_limits(dtype: DataType) -> Limits:
    """Exact limits where every code can be decoded, and else the widest that could hold."""
    if dtype.bits > MAX_ENUMERATED_BITS:
        if dtype.is_integer:
            return Limits.of_integers(dtype.bits, signed=dtype.kind is Kind.INT)
        return registry.wide_type(dtype).limits
    return limits_of_values(decode_all(dtype), whole=dtype.is_integer)


@standard_float_mode()
def limits_of_values(values: _Values, *, whole: bool = False) -> Limits:
    """The tightest limits on these values. With `whole`, the bounds are Python integers."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise ValueError("a format needs at least one finite value")
    magnitudes = np.abs(finite[finite != 0]) if finite.any() else np.ones(1)
    fractions, exponents = np.frexp(magnitudes)
    significands = (fractions * 2.0**_PRECISION).astype(np.int64)
    trailing_zeros = np.bitwise_count((significands & -significands) - 1)
    number = int if whole else float
    return Limits(
        min=number(finite.min()),
        max=number(finite.max()),
        precision=_PRECISION - int(trailing_zeros.min()),
        quantum=2.0 ** (int((exponents + trailing_zeros).min()) - _PRECISION),
        smallest_normal=float(magnitudes.min()),
        has_infinity=bool(np.isinf(values).any()),
        has_nan=bool(np.isnan(values).any()),
    )


def order_of(dtype: DTypeLike) -> CodeOrder | None:
    """How the low `bits` bits of a custom format's codes sort, if that is known."""
    of = dtypes.dtype(dtype)
    return _order_of_custom(of) if of.is_custom else None


@cached_until_change(None)
@standard_float_mode()
def _order_of_custom(dtype: DataType) -> CodeOrder | None:
    declared = registry.declaration_of(dtype)
    if dtype.bits > MAX_ENUMERATED_BITS or declared.limits is not None:
        return declared.order
    if any(registry.has_rule(keys.Operation(name, (dtype,))) for name in _RANKING_OPERATIONS):
        return declared.order  # only its author knows that these rank as its values do
    return order_of_values(decode_all(dtype))


def order_of_values(values: _Values) -> CodeOrder | None:
    """How the codes sort, given the value of each. The signed orders need a symmetric format."""
    positive, negative = values.reshape(2, -1)
    if positive[0] == 0 and not np.signbit(positive[0]) and _rises(positive):
        # The code with only its sign set may be NaN. Otherwise it is -0, or the least value.
        odd_one, others = negative[0], negative[1:]
        is_minus_zero = odd_one == 0 and np.signbit(odd_one)
        if (is_minus_zero or np.isnan(odd_one)) and _are_opposite(others, positive[1:]):
            return CodeOrder.SIGN_MAGNITUDE
        if not odd_one >= -positive[-1] and np.array_equal(others[::-1], -positive[1:]):
            return CodeOrder.TWOS_COMPLEMENT
    return CodeOrder.UNSIGNED if _rises(values) else None


def _rises(values: _Values) -> bool:
    """Whether each value is greater than the last, up to any NaNs at the end."""
    numbers = values[: len(values) - np.isnan(values).sum()]
    return not np.isnan(numbers).any() and bool(np.all(numbers[:-1] < numbers[1:]))


def _are_opposite(a: _Values, b: _Values) -> bool:
    return np.array_equal(a, -b, equal_nan=True)
