"""Derived operations against exact rational arithmetic, rounded once."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from anyfold import datatype, dtypes, ir
from anyfold.datatype import Mode, exact
from tests.datatype.lowered import (
    AVX2,
    GENERIC,
    ROUNDINGS,
    all_codes,
    assert_same,
    decode,
    encode,
    run,
)
from tests.formats.reference import round_to_float, round_to_posit


def exact_root(value):
    """The square root, or where that is irrational a rational that rounds as it does."""
    scaled = abs(value) * 4**1200
    root = math.isqrt(int(scaled))
    return Fraction(2 * root + (root * root != scaled), 2**1201)


OPERATIONS = {
    "add": (lambda a, b, c: a + b,) * 2,
    "subtract": (lambda a, b, c: a - b,) * 2,
    "multiply": (lambda a, b, c: a * b,) * 2,
    "divide": (lambda a, b, c: a / b,) * 2,
    "remainder": (lambda a, b, c: a % b,) * 2,
    "sqrt": (lambda a, b, c: ir.sqrt(abs(a)), lambda a, b, c: exact_root(a)),
    "fma": (ir.fma, lambda a, b, c: a * b + c),
}


def operands(dtype, count=120):
    """Finite values other than zero, some with few bits set so that ties are common."""
    rng = np.random.default_rng(dtype.bits)
    codes = rng.integers(0, 2**dtype.bits, (3, count), np.uint64)
    sparse = rng.integers(0, 2**dtype.bits, (4, 3, count), np.uint64)
    near_one = np.bitwise_and.reduce(sparse) | np.uint64(datatype.encode_scalar(dtype, 1))
    codes = np.hstack([codes, near_one]).astype(dtype.unsigned.numpy).view(dtype.numpy)
    values = decode(dtype, codes)
    usable = (np.isfinite(values) & (values != 0)).all(axis=0)
    rationals = [[Fraction(v) for v in row] for row in values[:, usable].T]
    return [(dtype, row) for row in codes[:, usable]], rationals


def check_float(dtype, rounding, twin=None):
    limits = (twin or dtype).limits
    min_exponent = int(math.log2(limits.smallest_normal))
    codes, rationals = operands(dtype)
    for name, (build, plain) in OPERATIONS.items():
        results = [plain(*row) for row in rationals]
        nearest = [round_to_float(r, limits.precision, min_exponent, rounding) for r in results]
        beyond = math.inf if limits.has_infinity and rounding == "nearest_even" else limits.max
        expected = [float(r) if abs(r) <= limits.max else beyond * (1, -1)[r < 0] for r in nearest]
        assert_same(decode(dtype, run(build, *codes)) + 0, np.add(expected, 0), name)


@pytest.mark.parametrize(
    "name",
    [
        *("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "float_e8m10", "float_e8m13"),
        *("float_e8m22", "float_e6m30", "float_e11m20", "float_e11m40", "float_e9m50"),
    ],
)
def test_floats_round_once(name):
    check_float(dtypes.dtype(name), "nearest_even")


@pytest.mark.parametrize(("bits", "twin"), [(16, "bfloat16"), (24, "float_e8m15")])
def test_a_format_that_truncates_rounds_once(top_bits, bits, twin):
    check_float(top_bits(bits), "toward_zero", dtypes.dtype(twin))


@pytest.mark.parametrize("name", ["posit8", "posit16", "posit32"])
def test_posits_round_once(name):
    dtype = dtypes.dtype(name)
    codes, rationals = operands(dtype, 40)
    for operation, (build, plain) in OPERATIONS.items():
        expected = [round_to_posit(plain(*row), dtype.bits, 2) for row in rationals]
        assert run(build, *codes).tolist() == expected, operation


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3", "float16", "float32"])
def test_special_values_behave_as_in_numpy(name):
    if dtypes.dtype(name).bits == 8:
        values = all_codes(name).view(getattr(ml_dtypes, name))
    else:
        values = np.array([0, -0.0, 1, -1, 2.5, -7, 1e-7, 6e4, np.inf, -np.inf, np.nan], name)
    a, b = values[:, None], values[None, :]
    pair = [(name, each.view(dtypes.dtype(name).numpy)) for each in (a, b)]
    with np.errstate(all="ignore"):
        wide = a.astype(np.float32), b.astype(np.float32)
        for symbol in ("add", "sub", "mul", "truediv", "mod"):
            function = getattr(operator, symbol)
            expected = function(*wide).astype(values.dtype).astype(np.float64)
            assert_same(decode(name, run(function, *pair, target=GENERIC)), expected, symbol)
        for function in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt):
            assert np.array_equal(run(function, *pair), function(*wide))
    for function in (ir.minimum, ir.maximum, ir.copysign, lambda x, y: -ir.floor(abs(x))):
        assert_same(decode(name, run(function, *pair)), run(function, *wide))


def test_elementary_functions_work_in_every_format():
    x = np.array([0.5, 1, 2])
    for name in ("float16", "float8_e4m3fn", "posit16", "fixed_i4f4"):
        actual = run(ir.exp, (name, encode(x, name)))
        assert np.array_equal(actual, encode(np.exp(x), name))


def test_a_bfloat16_sum_is_one_float_operation():
    x = ir.Var("x", "bfloat16")
    nodes = list(ir.walk(datatype.lower(x + ir.Var("y", "bfloat16"), AVX2)))
    assert sum(isinstance(n, ir.Arithmetic) and n.dtype.is_float for n in nodes) == 1


@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float64], ids=str)
def test_the_exact_operations_over_the_whole_range(dtype):
    limits, rng = dtype.limits, np.random.default_rng(6)
    min_exponent = int(math.log2(limits.smallest_normal))
    exponents = rng.integers(min_exponent - limits.precision + 2, 2 - min_exponent, (2, 200))
    exponents[1, :50] = min_exponent - 10 - exponents[0, :50] // 2 * 2 * (exponents[0, :50] < 0)
    exponents[:, 50:70] = 1 - min_exponent
    a, b = np.ldexp(rng.uniform(1, 2, (2, 200)) * rng.choice([-1, 1], (2, 200)), exponents)
    a, b = a.astype(dtype.numpy), b.astype(dtype.numpy)
    cases = [
        (exact.multiply_to_odd, operator.mul, "odd"),
        (exact.divide_to_odd, operator.truediv, "odd"),
        (lambda x, y: exact.sqrt_to_odd(abs(x)), lambda x, y: exact_root(x), "odd"),
        *(
            (lambda x, y, r=r: exact.add_rounded(x, y, Mode(ir.Rounding(r))), operator.add, r)
            for r in ROUNDINGS
        ),
    ]
    for build, plain, rounding in cases:
        for x, y, actual in zip(a.tolist(), b.tolist(), run(build, a, b).tolist(), strict=True):
            result = plain(Fraction(x), Fraction(y))
            expected = round_to_float(result, limits.precision, min_exponent, rounding)
            if abs(expected) > limits.max:
                inward = rounding in ("odd", "toward_zero", "down" if result > 0 else "up")
                expected = (limits.max if inward else math.inf) * (1 if result > 0 else -1)
            assert actual == expected, (x, y, rounding)
