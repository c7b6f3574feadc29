"""Hard data for any format, true results in exact arithmetic, and the promised error bounds."""

import math
from fractions import Fraction

import mpmath
import numpy as np

import anyfold as af

UNIT = 2**1074  # every float64 is a whole number of 1 / UNIT

# For a float32 result from 16 bits or fewer, any other float32 result, and a float64 result.
SUM_BOUNDS = 2**-20, 2**-36, 2**-49
RELATIVE_BOUNDS = 2**-19, 2**-23, 2**-45


def hard_floats(dtype, length, seed=0):
    """One row for each way that a reduction can go wrong."""
    rng, limits = np.random.default_rng(seed), dtype.limits
    top, bottom, step = limits.max, limits.quantum, dtype.eps
    normal, uniform = rng.normal(size=length), rng.uniform(-1, 1, length)
    first = np.arange(length) == 0
    cancelling = rng.permutation(np.resize([1, -1], length) * np.repeat(normal, 2)[:length])
    rows = [
        normal,
        cancelling * min(top / 8, 1e6) + first,
        1.5 + step * rng.integers(0, 3, length),
        1.7 + step * first,
        np.full(length, 0.1),
        np.where(first, 1, step / 3),
        np.where(first, min(top, 1e8), normal),
        np.where(first, 0, 1.3),
        np.linspace(-2, 3, length),
        np.zeros(length),
        top * np.resize([1, 1, -1, -1], length),
        top * uniform / length,
        np.full(length, top),
        math.sqrt(top) * uniform,
        bottom * rng.integers(-9, 9, length),
        math.sqrt(bottom) * uniform,
        np.exp2(rng.uniform(math.log2(bottom), math.log2(top) - 1, length)) * np.sign(normal),
        np.where(first, 0, max(math.log(bottom) * 0.95, -top)),
        -math.log(length) + normal / 100,
    ]
    return af.cast(np.clip(rows, limits.min, top), dtype)


def hard_integers(dtype, length, seed=0):
    rng, least, greatest = np.random.default_rng(seed), int(dtype.min), int(dtype.max)
    held = np.int64 if least else np.uint64

    def between(low, high):
        return rng.integers(max(low, least), min(high, greatest), length, held, endpoint=True)

    first = (np.arange(length) == 0).astype(held)
    rows = [
        between(least, greatest),
        between(least // length, greatest // length),
        between(greatest - 1, greatest),
        between(least, least + 2),
        between(greatest, greatest) - first,
        between(greatest, greatest) * first,
        between(least, least),
        between(-3, 3),
        between(0, 0),
        np.resize(np.array([greatest, greatest, least, least], held), length),
    ]
    return af.cast(np.array(rows), dtype)


def hard_rows(name, length, seed=0):
    dtype = af.dtype(name)
    return (hard_floats if dtype.is_float else hard_integers)(dtype, length, seed)


def exact_rows(x):
    """Each element times UNIT, as a Python integer."""
    dtype = af.dtype(x.dtype)
    wide = "float64" if dtype.is_float else "int64" if dtype.min else "uint64"
    values = np.asarray(x).astype(wide).tolist()
    return [[n * (UNIT // d) for n, d in (v.as_integer_ratio() for v in row)] for row in values]


def column(*dtypes):
    if not all(t.is_float and af.dtypes.float32.limits.covers(t.limits) for t in dtypes):
        return 2
    return int(any(t.bits > 16 for t in dtypes))


def ulp(value, result):
    if not value:
        return Fraction(result.limits.quantum)
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    spacing = Fraction(2) ** (exponent + 1 - result.limits.precision)
    return max(spacing, Fraction(result.limits.quantum))


def root(value):
    return Fraction(math.isqrt(value.numerator * UNIT**4 // value.denominator), UNIT**2)


def true_logsumexp(row):
    peak, *others = sorted(row, reverse=True)
    with mpmath.workprec(100):
        gaps = [mpmath.mpf(x - peak) / UNIT for x in others if peak - x < 800 * UNIT]
        logarithm = mpmath.log1p(mpmath.fsum(map(mpmath.exp, gaps)))
        return Fraction(peak * UNIT + int(logarithm * UNIT**2), UNIT**2)


def truth(name, row, bounds_column, result, unit=UNIT):
    """The true result, and the error that is allowed."""
    count = len(row)
    if name == "logsumexp":
        value = true_logsumexp(row)
        return value, 64 * ulp(max(abs(value), abs(Fraction(max(row), unit))), result)
    if name in ("sum", "mean", "norm1"):
        size = Fraction(sum(map(abs, row)), unit)
        value = size if name == "norm1" else Fraction(sum(row), unit)
        value, size = (value / count, size / count) if name == "mean" else (value, size)
        if not result.is_float:
            return value, 0
        return value, ulp(value, result) / 2 + size * Fraction(SUM_BOUNDS[bounds_column])
    squares = Fraction(sum(x * x for x in row), unit**2)
    variance = squares / count - Fraction(sum(row), unit * count) ** 2
    value = variance if name == "var" else root(variance if name == "std" else squares)
    return value, value * Fraction(RELATIVE_BOUNDS[bounds_column])


def assert_within(got, value, allowed, result, context):
    allowed += Fraction(result.limits.quantum) if result.is_float else 0
    if math.isinf(got):
        assert (value if got > 0 else -value) + allowed >= result.max, context
    else:
        assert not math.isnan(got), context
        excess = abs(Fraction(got) - value) / allowed if allowed else abs(got - value) * 2
        assert excess <= 1, (*context, got, f"{float(min(excess, 1e300)):.3g} times the bound")


def assert_bounds(name, results, rows, *dtypes, unit=UNIT):
    """`results` are those of the reduction called `name`, on `rows` from `exact_rows`."""
    result = af.dtype(results.dtype)
    for number, (got, row) in enumerate(zip(results.tolist(), rows, strict=True)):
        value, allowed = truth(name, row, column(*dtypes), result, unit)
        assert_within(got, value, allowed, result, (name, f"row {number}"))


def rearranged(x, change):
    return af.from_bits(change(af.bits(x)), af.dtype(x.dtype))


def by_columns(x):
    """The same matrix, stored so that a row's elements are far apart."""
    return rearranged(x, np.asfortranarray)
