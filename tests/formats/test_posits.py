from fractions import Fraction

import numpy as np
import pytest

from anyfold import datatype, dtypes, formats, ir
from tests.datatype.lowered import (
    ROUNDINGS,
    TARGETS,
    all_codes,
    assert_same,
    decode,
    encode,
    rounded,
    run,
)
from tests.formats.reference import posit_value, probes, round_among, round_to_posit

SMALL = [(2, 2), (3, 0), (4, 1), (5, 3), (8, 0), (8, 1), (8, 2), (8, 5), (12, 1), (16, 1), (16, 2)]
LARGE = [(23, 0), (23, 2), (24, 2), (28, 2), (32, 0), (32, 2), (32, 5)]


def values_of(codes, bits, es):
    return np.array([posit_value(int(code), bits, es) for code in codes])


@pytest.mark.parametrize(("bits", "es"), SMALL)
def test_every_code_decodes_and_every_tie_rounds_right(bits, es):
    posit = formats.Posit(bits, es).dtype
    codes = all_codes(posit)
    values = values_of(codes, bits, es)
    dirty = codes | ~codes.dtype.type(len(codes) - 1)
    for target in TARGETS:
        assert_same(decode(posit, dirty, target), values)
    assert posit.limits == datatype.limits_of_values(values)
    assert np.array_equal(encode(values, posit), codes)
    assert_same(decode(posit, run(abs, (posit, codes))), np.abs(values))
    assert_same(decode(posit, run(lambda x: -x, (posit, codes))), 0 - values)
    assert_same(run(ir.isnan, (posit, codes)), np.isnan(values))
    if bits == 2:
        return

    positive = np.arange(1, 1 << (bits - 1))
    levels, ties = values[positive], values_of(2 * positive[:-1] + 1, bits + 1, es)
    mirrored = {"up": "down", "down": "up"}
    for source in (np.float32, np.float64):
        x = probes(np.concatenate([levels, ties, [1e-300, 1e-44, 1e38, 1e300]]), source)
        x = x[np.isfinite(x) & (x > 0)]
        for rounding in ROUNDINGS:
            expected = round_among(x, levels, positive % 2 == 1, rounding, ties)
            assert_same(values[encode(x, posit, rounding)], expected, rounding)
            assert_same(values[encode(-x, posit, mirrored.get(rounding, rounding))], -expected)


@pytest.mark.parametrize(("bits", "es"), LARGE)
def test_wide_posits_by_sampling(bits, es):
    posit, rng = formats.Posit(bits, es).dtype, np.random.default_rng(bits + es)
    nar = 1 << (bits - 1)
    near_zero = np.maximum(rng.integers(1, nar - 1, 600) >> rng.integers(0, bits - 1, 600), 1)
    lower = np.concatenate([near_zero, nar - 1 - near_zero])
    codes = np.concatenate([lower, 2 * nar - lower, [0, nar, nar - 1, nar // 2]]).astype(np.uint32)
    assert_same(decode(posit, codes), values_of(codes, bits, es))
    assert np.array_equal(encode(values_of(codes, bits, es), posit), codes)

    ties = values_of(2 * lower + 1, bits + 1, es)
    expected = np.concatenate([lower + lower % 2, lower, lower + 1])
    assert np.array_equal(encode(probes(ties, np.float64), posit), expected)
    assert np.array_equal(encode(ties, posit, "toward_zero"), lower)
    assert np.array_equal(encode(ties, posit, "nearest_away"), lower + 1)
    assert np.array_equal(encode(-ties, posit, "odd"), 2 * nar - (lower | 1))
    x = probes(ties[::10], np.float32)
    x = x[np.isfinite(x)]
    assert list(encode(x, posit)) == [round_to_posit(Fraction(float(v)), bits, es) for v in x]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("posit8", "posit8"),
        ("posit8_es0", "posit8e0"),
        ("posit16", "posit16"),
        ("posit16_es1", "posit16e1"),
        ("posit32", "posit32"),
    ],
)
def test_agrees_with_universal(ours, theirs):
    rng = np.random.default_rng(3)
    x = np.ldexp(rng.standard_normal(5000), rng.integers(-70, 70, 5000))
    with np.errstate(over="ignore"):
        expected = x.astype(getattr(pytest.importorskip("universal_dtypes"), theirs)).astype(
            np.float64
        )
    assert_same(rounded(x, ours), expected)


def test_the_ends():
    x = np.float32([1e9, 1e-9, -1e9, 0, -0.0, np.inf, -np.inf, np.nan])
    top, nan = 2.0**24, np.nan
    assert_same(rounded(x, "posit8"), [top, 1 / top, -top, 0, 0, nan, nan, nan])
    assert_same(rounded(x, "posit8", None, "saturate"), [top, 1 / top, -top, 0, 0, top, -top, nan])
    assert_same(rounded(x, "posit8", None, "nan"), [nan, 1 / top, nan, 0, 0, nan, nan, nan])


def test_rounding_is_on_the_bit_string():
    assert_same(rounded(np.float32([2300]), "posit8_es1"), 4096)


def test_a_product_is_rounded_once():
    product = run(lambda a, b: a * b, ("posit32", [0x40000001]), ("posit32", [0x44000001]))
    assert product[0] == 0x44000003


def test_names():
    assert dtypes.dtype("posit16_es2") is dtypes.dtype("Posit16") is formats.Posit(16).dtype
    assert datatype.wide_type("posit16") is dtypes.float32
    assert datatype.wide_type("posit32") is dtypes.float64
    assert datatype.order_of("posit8") == "twos_complement"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("posit1", "2 to 32 bits"), ("posit64", "2 to 32 bits"), ("posit32_es6", "float64 cannot")],
)
def test_impossible_posits(name, cause):
    with pytest.raises(ValueError, match=cause):
        dtypes.dtype(name)
