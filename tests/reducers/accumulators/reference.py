"""What an accumulator computes, in exact rationals.

A number is a Fraction, or a float if it is zero, infinite or NaN.
"""

import functools
import math
from fractions import Fraction

import numpy as np

import anyfold as af
from tests.formats.reference import posit_value, round_to_float, round_to_posit, round_to_whole


def number(value):
    return Fraction(value) if value and abs(value) < math.inf else float(value)


def numbers(array):
    """The elements of an array or Tensor, as nested lists of numbers."""
    array = np.asarray(array)
    exact = array if array.dtype.kind in "iu" else array.astype(np.float64)
    return [numbers(row) for row in exact] if exact.ndim else number(exact.item())


def sign(x):
    return x if isinstance(x, float) else 1.0 if x > 0 else -1.0


def add(a, b, rounding=None):
    special = sign(a) + sign(b)
    if math.isfinite(special) and (total := Fraction(a) + Fraction(b)):
        return total
    return -(-sign(a) - sign(b)) if rounding == "down" else special


def multiply(*factors):
    special = math.prod(map(sign, factors))
    return math.prod(factors) if abs(special) == 1 else special


def exponent(x):
    size = abs(x)
    guess = size.numerator.bit_length() - size.denominator.bit_length()
    return guess - (size < Fraction(2) ** guess)


def lowest_exponent(dtype):
    return exponent(Fraction(dtype.limits.smallest_normal))


def rounded(x, dtype, rounding=None, overflow=None):
    rounding, limits = rounding or "nearest_even", dtype.limits
    if dtype.name.startswith("posit"):
        if isinstance(x, float):
            return 0.0 if x == 0 else math.nan
        es = int(dtype.name.partition("_es")[2] or 2)
        return number(posit_value(round_to_posit(x, dtype.bits, es), dtype.bits, es))
    if x != x:
        if not limits.has_nan:
            raise ValueError
        return x
    if "float" not in dtype.name:
        unit, least = Fraction(limits.quantum), Fraction(limits.min)
        whole = x if abs(x) == math.inf else round_to_whole(Fraction(x) / unit, rounding) * unit
        if overflow == "wrap":
            whole = whole if abs(x) < math.inf else 0
            return number((whole - least) % (unit * 2**dtype.bits) + least)
        return number(min(max(whole, least), limits.max))
    near = x
    if isinstance(x, Fraction):
        near = round_to_float(x, limits.precision, lowest_exponent(dtype), rounding) or 0 * sign(x)
    if abs(near) <= limits.max:
        return near
    if overflow == "nan":
        return math.nan
    inward = rounding in ("toward_zero", "odd", "down" if x > 0 else "up") and abs(x) < math.inf
    stops = inward or overflow == "saturate" or not limits.has_infinity
    return multiply(number(1 if x > 0 else -1), number(limits.max if stops else math.inf))


def root(x):
    """A number that rounds as the square root does."""
    if x < 0:  # a sum of squares that wrapped
        return math.nan
    if isinstance(x, float):
        return math.sqrt(x)
    scaled = int(x * 4**1200)
    whole = math.isqrt(scaled)
    return Fraction(2 * whole + (whole * whole != scaled), 2**1201)


def group_step(total, lowest, terms, formats, align):
    """`total` and some tuples of factors, aligned, truncated and added."""
    aligned = [((total,), [lowest]), *((t, map(lowest_exponent, formats)) for t in terms)]
    values = [multiply(*factors) for factors, _ in aligned]
    exponents = [
        sum(max(exponent(x), least) for x, least in zip(*each, strict=True))
        for each, value in zip(aligned, values, strict=True)
        if isinstance(value, Fraction)
    ]
    if not math.isfinite(special := sum(map(sign, values))):
        return special
    unit = Fraction(2) ** (max(exponents, default=0) - align)
    return number(sum(int(Fraction(value) / unit) for value in values) * unit)


def fold(acc, terms, formats, initial, multiplies):
    """The total of tuples of factors. None stands for one that is left out, or for no total."""

    def to_acc(x):
        return rounded(x, acc.dtype, acc.rounding, acc.overflow)

    def step(a, b):
        if a is None or b is None:
            return b if a is None else a
        return to_acc(multiply(a, b) if multiplies else add(a, b, acc.rounding))

    def term(factors):
        exact = multiply(*factors)
        if acc.term == "exact":
            return exact
        return rounded(exact, acc.term or acc.dtype, acc.rounding, acc.overflow)

    if acc.group:
        total = initial
        for start in range(0, len(terms), acc.group):
            if group := [each for each in terms[start : start + acc.group] if each]:
                lowest = lowest_exponent(acc.dtype)
                total = to_acc(group_step(total or 0.0, lowest, group, formats, acc.align))
        return None if total is None else to_acc(total)
    level = [factors and term(factors) for factors in terms]
    while acc.order == "pairwise" and len(level) > 1:
        level = list(map(step, level[::2], [*level[1::2], None]))
    values = [each for each in (initial, *level) if each is not None]
    return functools.reduce(step, values[1:], to_acc(values[0])) if values else None


def emulate(name, acc, rows, formats, keep=None, initial=None):
    """The operation `name` on one row of each operand, with the accumulator `acc` or "exact"."""
    if name == "norm2":
        rows, formats = rows * 2, formats * 2
    terms = [tuple(map(abs, t)) if name == "norm1" else t for t in zip(*rows, strict=True)]
    if keep is not None:
        terms = [term if kept else None for term, kept in zip(terms, keep, strict=True)]
    count, multiplies = sum(map(bool, terms)), name == "prod"
    if acc == "exact":
        total = functools.reduce(add, [multiply(*t) for t in terms if t], add(initial or 0.0, 0.0))
    else:
        if acc.block:
            runs = [terms[k : k + acc.block] for k in range(0, len(terms), acc.block)]
            totals = [fold(acc, run, formats, None, multiplies) for run in runs]
            acc, terms = af.Accumulator(acc.result), [None if t is None else (t,) for t in totals]
        total = fold(acc, terms, formats, initial, multiplies)
        total = number(multiplies) if total is None else total
    if name == "mean":
        total = multiply(total, Fraction(1, count) if count else math.inf)
    total = root(total) if name == "norm2" else total
    return total if acc == "exact" else rounded(total, acc.dtype, acc.rounding, acc.overflow)


def spelled(values):
    """Numbers in a form that tells the zeros apart, and makes NaN equal to itself."""
    return [repr(x) if isinstance(x, float) else x for x in values]


def check(name, acc, *operands, where=None, initial=None, dtype=None):
    """Compare a reduction over the last axis of matrices with the reference, bit for bit."""
    acc = acc if acc == "exact" or isinstance(acc, af.Accumulator) else af.Accumulator(acc)
    options = {"acc": acc, "where": where, "initial": initial, "dtype": dtype}
    got = getattr(af, name)(*operands, axis=-1, **options)
    formats, count = [af.dtype(x.dtype) for x in operands], operands[0].shape[0]
    initials = [None] * count if initial is None else numbers(initial)
    keeps = [None] * count if where is None else where
    wanted = [
        emulate(name, acc, rows, formats, keep, first)
        for keep, first, *rows in zip(keeps, initials, *map(numbers, operands), strict=True)
    ]
    if acc == "exact" or dtype:
        wanted = [rounded(each, af.dtype(got.dtype)) for each in wanted]
    else:
        assert af.dtype(got.dtype) is acc.result
    assert spelled(numbers(got)) == spelled(wanted)


def sample(dtype, shape=(40, 21), seed=0, specials=False):
    """Rows of several kinds: ordinary, with few bits, far apart, and at each end of the range."""
    rng, dtype = np.random.default_rng(seed), af.dtype(dtype)
    limits, kinds = dtype.limits, np.arange(shape[0])[:, None] % 8
    if dtype.is_integer and dtype.bits == 64:
        whole = rng.integers(limits.min, limits.max, shape, dtype.numpy, endpoint=True)
        return whole >> rng.integers(0, 64, (shape[0], 1)).astype(dtype.numpy)
    low, high = math.log2(limits.quantum), math.log2(limits.magnitude) - 1
    spans = [(0, 1), (0, 4), (-12, 6), (low, high), (low, low + 14), (high - 3, high)]
    spans += [(low / 2 - 4, low / 2 + 12), (high / 2 - 3, high / 2)]
    exponents = np.choose(kinds, [rng.uniform(*span, shape) for span in spans])
    fractions = np.where(kinds == 1, rng.integers(-4, 5, shape) / 4, rng.uniform(-2, 2, shape))
    values = np.ldexp(fractions, np.floor(exponents).astype(int))
    values[0], values[8 % shape[0]] = -0.0, np.resize([1.0, -1.0], shape[1]) * (shape[1] > 1)
    if specials and limits.has_nan:
        values[-3:, :2] = [[np.inf, 1], [np.inf, -np.inf], [1, np.nan]]
    return af.cast(values if limits.min < 0 else abs(values), dtype)
