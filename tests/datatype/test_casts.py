import itertools
from fractions import Fraction

import numpy as np
import pytest

from anyfold import dtypes, ir
from tests.datatype.lowered import (
    GENERIC,
    ROUNDINGS,
    TARGETS,
    all_codes,
    assert_same,
    decode,
    encode,
    rounded,
    run,
)
from tests.formats.reference import probes, round_to_float, round_to_posit, round_to_whole

INTEGERS = [dtype for dtype in dtypes.NATIVE if dtype.is_integer]


def hard_integers(source):
    """Ties for each precision in use, and their neighbours."""
    tops = range(1, 8 * np.dtype(source).itemsize)
    ties = [
        2**top + k * 2 ** (top - p)
        for top in tops
        for p in (8, 11, 24, 53)
        if top >= p
        for k in (1, 3)
    ]
    info = np.iinfo(source)
    near = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    return np.array([0, info.min, info.max, *(n for n in near if info.min < n < info.max)], source)


@pytest.mark.parametrize("source", ["int32", "int64", "uint64"])
@pytest.mark.parametrize("name", ["bfloat16", "float16", "float32", "float64", "float_e9m40"])
def test_integers_round_once(source, name):
    of, x = dtypes.dtype(name), hard_integers(source)
    for rounding in ROUNDINGS:
        exact = [round_to_float(n, of.limits.precision, 0, rounding) for n in x.tolist()]
        expected = np.clip(np.array(exact, np.float64), of.min, of.max)
        assert_same(rounded(x, name, rounding, "saturate"), expected, rounding)


def test_integers_round_once_to_posits_and_float16():
    x = hard_integers("int64")
    assert encode(x, "posit16").tolist() == [round_to_posit(n, 16, 2) for n in x.tolist()]
    with np.errstate(over="ignore"):
        for target in TARGETS:
            assert_same(encode(x, "float16", target=target), x.astype(np.float16))


@pytest.mark.parametrize("target", TARGETS[:2])
def test_float16_on_any_processor(target):
    halves = all_codes("float16").view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float64)
        assert_same(decode("float16", halves, target), wide)
        for source in (np.float32, np.float64):
            x = probes(wide[:0x7C00] / 2 + wide[1:0x7C01] / 2, source)
            assert_same(encode(-x, "float16", target=target), -x.astype(np.float16))
    x = np.float16([-1.9, 300, np.nan])
    assert encode(x, "int8", target=target).tolist() == [-1, 127, 0]
    assert encode(x - x, "bool", target=target).tolist() == [False, False, True]
    assert encode(np.array([True]), "float16", target=target) == 1


@pytest.mark.parametrize("bits", [16, 24, 32])
def test_an_encode_of_float32_rounds_wider_sources_once(top_bits, bits):
    dtype = top_bits(bits)
    x = np.array([1 - 2.0**-40, 1 + 2.0**-40, 2.0**-140, 3])
    # The encode truncates, except where it keeps every bit of a float32 and cannot tell.
    below_one = 1 if bits == 32 else 1 - 2.0 ** (8 - bits)
    assert_same(rounded(x, dtype), [below_one, 1, 2.0**-140 * (bits > 16), 3])
    assert_same(rounded(np.array([2**60 - 1]), dtype), below_one * 2.0**60)


FORMATS = ["float8_e4m3fn", "float8_e5m2fnuz", "posit8", "fixed_i3f5", "int4", "nf4", "float16"]


@pytest.mark.parametrize(("source", "to"), [*itertools.product(FORMATS[:-1], FORMATS)])
def test_a_cast_between_formats_is_the_cast_of_the_exact_value(source, to):
    codes = all_codes(source)
    codes = codes[~np.isnan(decode(source, codes))]
    for target in TARGETS:
        expected = rounded(decode(source, codes), to, "up", "saturate")
        assert_same(rounded((source, codes), to, "up", "saturate", target=target), expected)


@pytest.mark.parametrize("to", INTEGERS, ids=str)
def test_modes_of_native_integers(to):
    points = [0.5, 1.5, 2.5, 2, 1e-40, to.max, to.max + 0.5, to.max + 2, 2.0**40 + 2**20, 1e30]
    floats = [probes([*points, *(-p for p in points)], t) for t in (np.float32, np.float64)]
    for x in (*floats, hard_integers("int64"), hard_integers("uint64")[:9]):
        for rounding in ROUNDINGS if x.dtype.kind == "f" else ["up"]:
            whole = [round_to_whole(Fraction(v), rounding) for v in x.tolist()]
            saturated = [min(max(n, to.min), to.max) for n in whole]
            wrapped = [(n - to.min) % 2**to.bits + to.min for n in whole]
            assert encode(x, to, rounding, "saturate").tolist() == saturated
            assert encode(x, to, rounding, "wrap").tolist() == wrapped
    with pytest.raises(ValueError, match=f"NaN to {to}"):
        encode(np.array([np.nan]), to, "nearest_even")


@pytest.mark.parametrize(
    ("to", "overflow", "cause"),
    [
        ("float32", "wrap", "integers and fixed point"),
        ("posit8", "wrap", "integers and fixed point"),
        ("bfloat16", "wrap", "integers and fixed point"),
        ("int8", "nan", "has none"),
        ("float4_e2m1fn", "nan", "has none"),
    ],
)
def test_overflow_modes_that_a_format_lacks(to, overflow, cause):
    with pytest.raises(ValueError, match=cause):
        encode(np.array([1.0]), to, overflow=overflow)


def test_widening_casts_take_modes_too():
    x = np.float32([np.inf, -1.5])
    assert_same(encode(x, "float32", "up", "saturate"), [dtypes.float32.max, -1.5])
    assert_same(encode(x, "float64", None, "nan"), [np.nan, -1.5])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("bfloat16", [1.001, -3.3, 1e-40]),
        ("float16", [1.0001, -1e-8, 1e-11]),
        ("float32", [1 + 2.0**-26]),
        ("float8_e4m3fn", [1.01, -250, 0.003, -1e-4, 1e-12]),
        ("float8_e8m0fnu", [1.3, 100]),
        ("posit8", [1.01, -0.3, 3e6, -1e-7, 4]),
        ("posit32", [1 + 2.0**-29, 1e34]),
        ("fixed_i4f4", [1.01, -0.001]),
        ("int8", [1.25, -0.001]),
        ("nf4", [0.1, -0.9, 1]),
    ],
)
def test_stochastic_rounding_is_unbiased(name, values):
    draws = 4096
    random = np.arange(draws, dtype=np.uint32) * np.uint32(2**32 // draws)
    for x in (np.float32(values), np.float64(values)):
        lower, upper = rounded(x, name, "down"), rounded(x, name, "up")
        results = rounded(x, name, "stochastic", random=random[:, None], target=GENERIC)
        assert ((results == lower) | (results == upper)).all()
        assert (np.abs((results - x).mean(axis=0)) <= (upper - lower) / draws).all()


def test_stochastic_rounding_of_a_long_integer():
    random = np.arange(64, dtype=np.uint32) << 26
    results = run(
        lambda n, r: ir.Cast("float64", n, "stochastic", None, r), np.array([2**60 + 64]), random
    )
    assert sum(map(int, results)) == 64 * (2**60 + 64)
