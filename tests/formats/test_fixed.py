import operator
from fractions import Fraction

import ml_dtypes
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
from tests.formats.reference import probes, round_among, round_to_whole

SMALL = [(4, 12, True), (8, 8, False), (1, 7, True), (0, 3, False), (5, 6, True), (4, 0, True)]
SMALL += [(1, 0, True), (2, 0, False), (12, 0, True)]


def wrap(count, bits, signed):
    offset = 2 ** (bits - 1) * signed
    return (count + offset) % 2**bits - offset


@pytest.mark.parametrize(("whole", "fraction", "signed"), SMALL)
def test_every_code_decodes_and_every_midpoint_rounds_right(whole, fraction, signed):
    fixed = formats.Fixed(whole, fraction, signed=signed).dtype
    codes = all_codes(fixed)
    values = wrap(codes.astype(np.int64), fixed.bits, signed) / 2**fraction
    for target in TARGETS:
        assert_same(decode(fixed, codes | ~codes.dtype.type(len(codes) - 1), target), values)
    assert (fixed.min, fixed.max) == (values.min(), values.max())
    assert np.array_equal(encode(values, fixed), codes)
    order = np.argsort(values)
    levels = values[order]
    for source in (np.float32, np.float64):
        ends = [-1e300, -1e10, 1e10, 1e300]
        x = probes(np.concatenate([levels, levels + 0.5 / 2**fraction, ends]), source)
        for rounding in ROUNDINGS:
            expected = round_among(x, levels, codes[order] % 2 == 1, rounding)
            assert_same(values[encode(x, fixed, rounding)], expected, rounding)


@pytest.mark.parametrize("name", [n for n in ml_dtypes.__all__ if n.startswith(("int", "uint"))])
def test_narrow_integers_agree_with_ml_dtypes(name):
    codes = np.arange(256, dtype=np.uint8)
    assert dtypes.dtype(getattr(ml_dtypes, name)).name == name
    assert_same(decode(name, codes), codes.view(name).astype(np.float64))
    assert np.array_equal(encode(codes, name), codes.astype(name).view(np.uint8))


@pytest.mark.parametrize("name", ["fixed_i4f12", "ufixed_i20f12", "fixed_i30f24", "int24"])
def test_wrapping_keeps_the_low_bits_of_any_source(name):
    fixed, rng = dtypes.dtype(name), np.random.default_rng(4)
    unit = Fraction(fixed.limits.quantum)
    reals = np.ldexp(rng.standard_normal(300), rng.integers(-20, 90, 300))
    for x in (reals, reals.astype(np.float32), rng.integers(-(2**63), 2**63, 300)):
        counts = [round_to_whole(Fraction(v) / unit, "down") for v in x.tolist()]
        expected = [float(wrap(count, fixed.bits, fixed.min < 0) * unit) for count in counts]
        assert_same(rounded(x, name, "down", "wrap"), expected)


@pytest.mark.parametrize("name", ["int4", "uint3", "int24", "uint40", "int63"])
def test_integers_of_any_width_behave_as_native_ones(name):
    of, rng = dtypes.dtype(name), np.random.default_rng(5)
    a, b = (rng.integers(of.min, of.max, 200, endpoint=True).tolist() for _ in range(2))
    a, b = [*a, of.min, of.max, 1], [*b, -1 if of.min else 1, of.max, 0]
    operands = [(of, [value % 2**of.bits for value in values]) for values in (a, b)]
    for build, plain in (
        *((f, f) for f in (operator.add, operator.sub, operator.mul, operator.lt)),
        (operator.floordiv, lambda x, y: x // y if y else 0),
        (operator.mod, lambda x, y: x % y if y else 0),
        (ir.minimum, min),
        (lambda x, y: abs(x), lambda x, y: abs(x)),
        (lambda x, y: ir.clz(x), lambda x, y: of.bits - (x % 2**of.bits).bit_length()),
        (lambda x, y: ir.max_value(of) - y, lambda x, y: of.max - y),
    ):
        actual = run(lambda x, y, build=build: build(x, y).astype("int64"), *operands)
        expected = [wrap(plain(x, y), of.bits, of.min < 0) for x, y in zip(a, b, strict=True)]
        assert actual.tolist() == expected
    x = np.array([1.9, -1e30, 1e30, np.nan])
    assert run(lambda v: v.astype(of).astype("int64"), x).tolist() == [1, of.min, of.max, 0]


def test_fixed_point_saturates_and_refuses_nan():
    big = ("fixed_i4f4", encode(np.array([7.0, -7.0]), "fixed_i4f4"))
    assert_same(decode("fixed_i4f4", run(operator.add, big, big)), [7.9375, -8])
    assert_same(rounded(np.array([2**62, -3]), "fixed_i4f4"), [7.9375, -3])
    with pytest.raises(ValueError, match="NaN to fixed_i4f4"):
        encode(np.array([np.nan]), "fixed_i4f4")
    with pytest.raises(ValueError, match="has none"):
        encode(np.array([1.0]), "fixed_i4f4", overflow="nan")


def test_names():
    assert formats.Fixed(8).dtype is dtypes.dtype("fixed_i8f0") is dtypes.int8
    assert formats.Fixed(24, signed=False).dtype is dtypes.dtype("UINT24")
    assert datatype.wide_type("int24") is dtypes.float32
    assert datatype.wide_type("fixed_i16f16") is dtypes.float64


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("int0", "at least one bit"),
        ("fixed_i0f8", "sign"),
        ("int65", "at most 64"),
        ("fixed_i32f32", "float64 cannot hold"),
    ],
)
def test_impossible_formats(name, cause):
    with pytest.raises(ValueError, match=cause):
        dtypes.dtype(name)
