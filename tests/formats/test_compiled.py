"""Machine code gives what the evaluator gives, which the other tests compare with references."""

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype
from tests.datatype.lowered import ROUNDINGS, assert_same, decode, rounded

FORMATS = [
    *("bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn"),
    *("float_e9m20", "posit8", "posit16", "posit32", "fixed_i4f12", "int4", "nf4"),
]


def unchecked(codes, dtype):
    """A tensor whose codes were written after `from_bits` had looked at them."""
    memory = np.zeros_like(codes)
    tensor = af.from_bits(memory, dtype)
    memory[:] = codes
    return tensor


@pytest.mark.parametrize("name", FORMATS)
def test_decoding(name):
    of = af.dtype(name)
    words = np.random.default_rng(7).integers(0, 2**32, 5001, np.uint32)
    codes = np.append(words, [0, 1 << of.bits - 1]).astype(of.numpy)
    assert_same(af.cast(unchecked(codes, of), "float64"), decode(of, codes))


@pytest.mark.parametrize("position", range(len(FORMATS)), ids=FORMATS)
def test_encoding(position):
    of, rng = af.dtype(FORMATS[position]), np.random.default_rng(8)
    x = np.ldexp(rng.integers(-999, 999, 5001), rng.integers(-40, 20, 5001)).astype(np.float32)
    x[:4] = np.inf, -0.0, 1e-42, np.nan if of.limits.has_nan else -np.inf
    for rounding in ("nearest_even", ROUNDINGS[1 + position % 5]):
        codes = af.bits(af.cast(x, of, rounding=rounding))
        assert_same(decode(of, codes), rounded(x, of, rounding), rounding)


def test_a_code_outside_a_table_raises_and_nothing_else_does():
    table = af.formats.Table("three", [1, 2, 4])
    assert af.sum(af.from_bits(np.uint8([0, 1, 2, 3])[:3], table)) == 7
    with pytest.raises(ValueError, match="outside the table"):
        af.sum(unchecked(np.uint8([0, 1, 3]), table))


def test_no_stale_kernel_runs():
    def define(bits, scale):
        datatype.register("restless", bits, replace=True)
        datatype.lowering("llvm.Cast.float32.restless")(lambda c: c.astype("float32") * scale)
        return af.from_bits(np.array([1, 2], f"uint{bits}"), "restless")

    first = define(8, 1)
    assert af.sum(first) == 3
    assert af.sum(define(8, 10)) == af.sum(first) == 30
    assert (af.sum(define(16, 100)), af.sum(first)) == (300, 30)


def test_a_sign_magnitude_format_is_not_compared_by_its_bits():
    book = af.formats.Table("signed_book", [0, 1, 2, 3, -0.0, -1, -2, -3])
    assert float(af.max(af.cast(np.array([-2, 1]), book))) == 1
