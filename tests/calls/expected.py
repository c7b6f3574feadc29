"""What one result of a call may be, by the rules in the manual and in exact arithmetic."""

import math
from fractions import Fraction
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from attrs import evolve

import anyfold as af
from tests.formats.reference import round_among
from tests.ops import blocks
from tests.reducers import bounds
from tests.reducers.accumulators.reference import add, emulate, multiply, number, root, rounded

TOTALS = ("sum", "prod", "norm1", "absmax", "dot", "matmul")
REALS = ("mean", "var", "std", "norm2", "logsumexp")
EXTREMES = ("min", "max", "absmax")
POSITIONS = ("argmin", "argmax", "argabsmax")
LOGICAL = {"any": np.any, "all": np.all, "count_nonzero": np.count_nonzero}
FLOAT32, FLOAT64, INT64 = map(af.dtype, ("float32", "float64", "int64"))
# Only min and max give these formats, and they round nothing.
_UNROUNDED = ("bool", "nf4", "shuffled", "top16", "plain_top16", "float8_e8m0fnu")
_ANY_INTEGER = SimpleNamespace(is_float=False)
_TINY = Fraction(1, 2**2000)
_FAR_OUT = 5000  # an exponent beyond every format


class Between(NamedTuple):
    """Any value from `low` to `high`. If they are the same float, its sign counts too."""

    low: Fraction | float
    high: Fraction | float

    def admits(self, got):
        if got != got:
            return self.low != self.low
        if isinstance(self.low, float) and self.low is self.high:
            return repr(float(got)) == repr(self.low)
        return self.low <= got <= self.high

    def __repr__(self):
        ends = (x if abs(x) > 1e308 or x % 1 == 0 else float(x) for x in (self.low, self.high))
        return " to ".join(map(str, ends))


class _Anything:
    """Where an overflow may or may not come about, so may any value, or a refusal of NaN."""

    def admits(self, got):
        return True


ANYTHING = _Anything()


def exactly(value):
    return Between(value, value)


def _column(formats):
    return bounds.column(*[each for each in formats if not isinstance(each, af.formats.Block)])


def default_type(name, formats):
    if name in (*POSITIONS, *LOGICAL):
        return af.dtype("bool") if name in ("any", "all") else INT64
    if name in ("min", "max") and not isinstance(formats[0], af.formats.Block):
        return formats[0]
    if name in TOTALS and all(each.is_integer or each.is_bool for each in formats):
        is_unsigned = all(each.is_integer and each.min == 0 for each in formats)
        return af.dtype("uint64") if is_unsigned else INT64
    return FLOAT64 if _column(formats) == 2 else FLOAT32


def result_type(name, formats, options):
    if name in (*POSITIONS, *LOGICAL):
        return default_type(name, formats)
    accumulated = getattr(options.get("acc"), "result", None)
    return options.get("dtype") or accumulated or default_type(name, formats)


def can_blend(name, formats, options):
    """Whether there is a reference for this call with alpha and beta."""
    dtype = result_type(name, formats, options)
    if name in (*POSITIONS, *LOGICAL) or dtype.name in _UNROUNDED:
        return False
    return dtype.is_float or (name in ("sum", "norm1", "dot", "matmul") and "acc" not in options)


def _in_format(value, dtype, **mode):
    """A number rounded to `dtype`, or the error that it must raise."""
    if value != value and not dtype.limits.has_nan:
        raise ValueError
    near = rounded(value, dtype, **mode)
    return 0.0 if near == 0 and "fnuz" in dtype.name else near


def _result(value, dtype, slack=0):
    if dtype is _ANY_INTEGER:
        return exactly(value)
    if not dtype.is_float and not dtype.min <= value <= dtype.max:
        raise OverflowError
    if not slack:
        return exactly(_in_format(number(value), dtype))
    slack += Fraction((FLOAT64 if dtype.is_custom else dtype).limits.quantum)
    return Between(*(_in_format(number(value + gap), dtype) for gap in (-slack, slack)))


def _scaled(row):
    """Finite values as Python integers, and the power of two that they were multiplied by."""
    if row.dtype.kind != "f":
        return row.astype(object), 1
    fractions, exponents = np.frexp(row)
    least = min(exponents.min(initial=0), 0)
    whole = np.ldexp(fractions, 53).astype(np.int64).astype(object)
    return whole << (exponents - least).astype(object), 2 ** (53 - int(least))


def _total(name, rows, initial, column, dtype, is_exact):
    """sum, mean, norm1, dot and matmul."""
    rows = [abs(row) if name == "norm1" and row.dtype.kind == "f" else row for row in rows]
    signs = math.prod(np.where(np.isfinite(row), np.sign(row), row) for row in rows)
    special = float(signs.sum()) + (initial if isinstance(initial, float) else 0)
    if not math.isfinite(special) or (name == "mean" and not len(signs)):
        return _result(special if len(signs) or initial else math.nan, dtype)
    factors, units = zip(*map(_scaled, rows), strict=True)
    terms, unit, start = math.prod(factors[1:], start=factors[0]), math.prod(units), initial or 0
    size = Fraction(abs(terms).sum(), unit)
    value = size if name == "norm1" else Fraction(terms.sum(), unit)
    value, size = value + Fraction(start), size + abs(Fraction(start))
    value, size = (value / len(terms), size / len(terms)) if name == "mean" else (value, size)
    if is_exact or not dtype.is_float:
        return _result(value, dtype)
    return _result(value, dtype, size * Fraction(bounds.SUM_BOUNDS[column]))


def _product(row, initial, dtype):
    if initial is not None:
        row = np.append(row, np.array(initial, row.dtype))
    if not dtype.is_float:
        large = row[abs(row.astype(float)) != 1]
        sign = (-1) ** int(np.count_nonzero(row.astype(float) == -1))
        return _result(sign * math.prod(large[:65].tolist()) * bool(row.all()), dtype)
    if abs(special := float(np.where(np.isfinite(row), np.sign(row) * 1.0, row).prod())) != 1:
        return _result(math.copysign(special, np.copysign(1, row).prod()), dtype)
    product, exponent = row.astype(np.longdouble), 0
    while product.size > 1:
        fractions, exponents = np.frexp(product)
        exponent += int(exponents.sum())
        product = np.multiply.reduceat(fractions, range(0, product.size, 512))
    scale = Fraction(2) ** min(max(exponent, -_FAR_OUT), _FAR_OUT)
    value = Fraction(*product.prod().as_integer_ratio()) * scale
    return _result(value, dtype, abs(value) * len(row) / 2**52)


def _spread(name, row, ddof, column, dtype, default):
    """var, std and norm2."""
    count = len(row)
    if name == "norm2" and not (count and np.isfinite(row).all()):
        return _result(float(np.abs(row[~np.isfinite(row)]).sum()), dtype)
    if name != "norm2" and not (count > ddof and np.isfinite(row).all()):
        return _result(math.nan, dtype)
    whole, unit = _scaled(row)
    value, slack = bounds.truth(name, whole.tolist(), column, default, unit)
    factor = Fraction(count, count - ddof) if name != "norm2" else 1
    factor = bounds.root(factor) if name == "std" else factor
    return _strictly(value * factor, dtype, default, slack * factor)


def _strictly(value, dtype, default, slack):
    """For a bound that includes the rounding to the default type."""
    if dtype is not default or not slack or abs(value) + slack > dtype.max:
        return _result(value, dtype, slack)
    slack += Fraction(dtype.limits.quantum)
    return Between(value - slack, value + slack)


def _logsumexp(row, dtype, default):
    """Long doubles have 11 bits to spare, where the bound gives away 6."""
    row = row.astype(np.longdouble)
    if not np.isfinite(peak := row.max(initial=-np.inf)):
        return _result(float(peak), dtype)
    rest = np.exp(np.delete(row, row.argmax()) - peak).sum()
    value, top = (Fraction(*x.as_integer_ratio()) for x in (peak + np.log1p(rest), peak))
    return _strictly(value, dtype, default, 64 * bounds.ulp(max(abs(value), abs(top)), default))


def _position(goal, row):
    if not len(row):
        raise ValueError
    if goal == "absmax":
        row = abs(row).view(np.uint64) if row.dtype.kind == "i" else abs(row)
    return row.argmin() if goal == "min" else row.argmax()


def _extreme(name, row, initial, dtype, *, indices, left_out):
    values = [] if initial is None else [initial]
    if len(row) or indices:
        value = number(row[_position(name, row)].item())
        ties = [
            number(x) for x in (0.0, -0.0) if (np.signbit(row[row == 0]) == np.signbit(x)).any()
        ]
        candidates = ties if value == 0 and not indices else [value]
        values += [abs(x) if name == "absmax" else x for x in candidates]
    if not values and not left_out:
        raise ValueError
    best = math.nan
    if values and all(x == x for x in values):
        best = (min if name == "min" else max)(values, key=lambda x: (x, math.copysign(1, x)))
    if best != best and not dtype.limits.has_nan:
        raise ValueError
    return exactly(best) if dtype.name in _UNROUNDED else _result(best, dtype)


def _emulated(name, acc, dtype, rows, formats, keep, initial):
    if acc.rounding == "stochastic":  # each step is monotonic, and goes one way or the other
        ways = (evolve(acc, rounding=way, seed=None) for way in ("down", "up"))
        low, high = (_emulated(name, way, dtype, rows, formats, keep, initial).low for way in ways)
        return Between(Fraction(low), Fraction(high)) if math.isfinite(low - high) else ANYTHING
    rows = [[number(x) for x in row.tolist()] for row in rows]
    if dtype is acc.result or name not in ("mean", "norm2"):
        total = emulate(name, acc, rows, formats, keep.tolist(), initial)
    elif name == "norm2":  # the last step rounds straight to `dtype`
        total = root(emulate("dot", acc, rows * 2, formats * 2, keep.tolist()))
    else:
        share = Fraction(1, int(keep.sum())) if keep.any() else math.inf
        total = multiply(emulate("sum", acc, rows, formats, keep.tolist()), share)
    if total != total and not acc.result.limits.has_nan:
        raise ValueError
    total = total if dtype is acc.result else _in_format(number(total), dtype)
    has_signed_zeros = any("float" in each.name for each in formats)
    return exactly(total if total or has_signed_zeros else 0)


def expected(name, formats, options, dtype, rows, keep, initial):
    """The result of `name` on one row of each operand. It raises what the call must raise."""
    acc, column, default = options.get("acc"), _column(formats), default_type(name, formats)
    if options.get("nan") == "omit":
        keep = keep & ~np.isnan(rows[0]) & ~np.isnan(rows[-1])
    if isinstance(acc, af.Accumulator):
        return _emulated(name, acc, dtype, rows, formats, keep, initial)
    rows = [row[keep] for row in rows]
    row = rows[0]
    if name in POSITIONS:
        position = _position(name.removeprefix("arg"), row)
        return exactly(np.flatnonzero(keep)[position])
    if name in LOGICAL:
        return exactly(int(LOGICAL[name](row)))
    if name in EXTREMES:
        return _extreme(name, row, initial, dtype, indices="indices" in options, left_out=len(keep))
    if name == "prod":
        return _product(row, initial, dtype)
    if name == "logsumexp":
        return _logsumexp(row, dtype, default)
    if name in ("var", "std", "norm2"):
        return _spread(name, row, options.get("ddof", 0), column, dtype, default)
    return _total(name, rows, initial, column, dtype, acc == "exact")


def expected_blend(name, formats, options, dtype, previous, *data):
    """`alpha * result + beta * previous`, of a result that is a float64 or an exact integer."""
    unblended = expected(name, formats, options, FLOAT64 if dtype.is_float else _ANY_INTEGER, *data)
    if unblended is ANYTHING:
        return ANYTHING
    alpha, beta = number(options["alpha"]), number(options.get("beta", 0))
    kept = multiply(beta, previous) if beta else -0.0
    ends = [add(multiply(alpha, number(end)), kept) for end in unblended]
    if not all(abs(end) < math.inf for end in ends):
        return _result(ends[0], dtype) if repr(ends[0]) == repr(ends[1]) else ANYTHING
    low, high = sorted(map(Fraction, ends))
    if not dtype.is_float:
        return _result(low, dtype)
    return _result((low + high) / 2, dtype, (high - low) / 2 + abs(Fraction(kept)) / 2**53 + _TINY)


def expected_cast(value, dtype, rounding=None, overflow=None):
    if dtype.name == "nf4":
        if value != value:
            raise ValueError
        levels, x = af.datatype.decode_all(dtype), np.array([float(value)])
        is_odd = np.arange(len(levels)) % 2 == 1
        return exactly(Fraction(round_among(x, levels, is_odd, rounding or "nearest_even")[0]))
    if rounding == "stochastic":
        return Between(*(_in_format(value, dtype, rounding=way) for way in ("down", "up")))
    return exactly(_in_format(value, dtype, rounding=rounding, overflow=overflow))


def expected_blocks(x, dtype):
    """The values of `x` in an MX format or nvfp4."""
    runs = dtype.extents(x.ndim)
    with np.errstate(all="ignore"):
        largest = blocks.spread(blocks.block_absmax(x, runs), runs, x.shape)
        x = np.where(np.isfinite(largest), x, 0)
        if dtype.name == "nvfp4":
            values = np.nan_to_num(blocks.nvfp4(x)[0])
        else:
            exponents = np.frexp(largest)[1] - math.frexp(dtype.element.max)[1]
            scales = np.ldexp(1.0, np.clip(exponents, -127, 127))
            values = blocks.nearest(x / scales, blocks.ELEMENTS[dtype.name]) * scales
    return np.where(np.isfinite(largest), values, np.nan)
