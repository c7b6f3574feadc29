"""The limits of a format that declares none, found by running its decode."""

from __future__ import annotations

import functools

import numpy as np

from anyfold import dtypes
from anyfold.datatype import registry
from anyfold.datatype.lower import decode_all
from anyfold.datatype.tabulate import MAX_ENUMERATED_BITS
from anyfold.dtypes import DataType, Kind, Limits

_PRECISION = dtypes.float64.limits.precision


@functools.cache
def measure_limits(dtype: DataType) -> Limits:
    """Exact limits where every code can be decoded, and else the widest that could hold."""
    if dtype.bits > MAX_ENUMERATED_BITS:
        if dtype.is_integer:
            return Limits.of_integers(dtype.bits, signed=dtype.kind is Kind.INT)
        return registry.wide_type(dtype).limits
    return limits_of_values(decode_all(dtype), whole=dtype.is_integer)


registry.on_change(measure_limits.cache_clear)


def limits_of_values(values: np.typing.NDArray[np.float64], *, whole: bool = False) -> Limits:
    """The tightest limits on these values. With `whole`, the bounds are Python integers."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise ValueError("a format needs at least one finite value")
    magnitudes = np.abs(finite[finite != 0]) if finite.any() else np.ones(1)
    fractions, exponents = np.frexp(magnitudes)
    significands = np.ldexp(fractions, _PRECISION).astype(np.int64)
    trailing_zeros = np.bitwise_count((significands & -significands) - 1).astype(np.int64)
    number = int if whole else float
    return Limits(
        min=number(finite.min()),
        max=number(finite.max()),
        precision=_PRECISION - int(trailing_zeros.min()),
        quantum=2.0 ** int((exponents - _PRECISION + trailing_zeros).min()),
        smallest_normal=float(magnitudes.min()),
        has_infinity=bool(np.isinf(values).any()),
        has_nan=bool(np.isnan(values).any()),
    )
