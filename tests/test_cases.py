"""Small inputs of the kinds that other libraries get wrong."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan

import anyfold as af
from anyfold import datatype, ir


def cast(values, dtype):
    return np.asarray(af.cast(values, dtype)).astype(float).tolist()


def test_stalled_sum():
    x = np.ones(512, ml_dtypes.bfloat16)
    assert (af.sum(x), af.mean(x)) == (512, 1)


def test_outer_axis():
    x = np.ones((17, 2), "float32")
    x[0] = 2**24
    assert af.sum(x, axis=0).tolist() == [16777232] * 2


def test_requested_accumulator():
    assert af.sum(np.array([256, 1, 1], ml_dtypes.bfloat16), acc="bfloat16") == 256


def test_operand_rounded_early():
    assert af.dot(np.float32([2**20]), np.float32([2**-20]), acc="float16") == 1


def test_squares_overflow():
    assert af.var(np.float16([300, -300, 0, 0])) == 45000


@pytest.mark.parametrize("scale", [2.0**600, 2.0**-600])
def test_norm_range(scale):
    assert af.norm2(np.array([3, 4]) * scale) == 5 * scale


def test_compensation_meets_infinity():
    assert af.sum(np.array([inf, inf])) == inf


def test_partial_product():
    assert af.prod(np.float32([2**100, 2**100, 0])) == 0


def test_small_term_lost():
    assert af.logsumexp(np.array([0.0, -40])) == 4.248354255291589e-18


def test_integer_wrap():
    assert af.dot(np.int8([100, 100]), np.int8([2, 1])) == 300


def test_most_negative_integer():
    assert af.reduce(("absmax", "norm1"), np.int8([-128, 5])) == (128, 133)


def test_32_bit_counts():
    x = np.broadcast_to(np.float32(1), 2**31 + 8)
    assert (af.mean(x), af.sum(x, dtype="float64")) == (1, 2147483656)


def test_nan_and_index():
    assert af.argmax(np.array([3, nan, 1, nan])) == 1


def test_identity_not_in_the_format():
    x = np.array([0.21875, 0.8125], ml_dtypes.float8_e4m3fn)
    assert (af.min(x), af.max(x)) == (0.21875, 0.8125)


def test_finite_identity():
    assert af.reduce("min", np.float32([inf, inf]), indices=True) == (inf, 0)


def test_negative_stride():
    assert af.min(np.array([8, 10])[::-1], out=np.array(0)) == 8


def test_odd_stride():
    records = np.array([(0, 1), (0, 2), (0, 4)], [("tag", "uint8"), ("value", "float64")])
    assert records.itemsize == 9
    assert af.sum(records["value"]) == 7


def test_byte_order():
    assert af.sum(np.ones(10, ">f4")) == 10


def test_overlap():
    x = np.arange(1.0, 10).reshape(3, 3)
    af.sum(x, axis=1, out=x[-1])
    assert x[-1].tolist() == [6, 15, 24]


def test_double_rounding():
    assert cast(np.array([1 + 2**-4 + 2**-40]), "float8_e4m3fn") == [1.125]


def test_lost_sticky_bit():
    assert cast(np.float32([0.25000006, -1.25]), "float4_e2m1fn") == [0.5, -1]


def test_nan_lost():
    x = np.uint32([0x7F800001, 0x7FFFFFFF]).view("float32")
    assert all(map(math.isnan, cast(x, "bfloat16")))


def test_posit_ends():
    assert cast(np.array([1e9, 1e-9]), "posit8") == [2**24, 2**-24]


def test_posit_rounding():
    assert cast(np.array([2300.0]), "posit8_es1") == [4096]


def test_block_maximum():
    assert cast(np.float32([*range(1, 32), 127.99999]), "mxfp8_e5m2")[-1] == 112


def define_sign_magnitude(name, unit):
    datatype.register(name, bits=8, replace=True)

    @datatype.lowering(f"llvm.Cast.float32.{name}")
    def decode(code):
        size = (code & 0x7F).astype("float32") * unit
        return ir.where(code > 0x7F, -size, size)

    @datatype.lowering(f"llvm.Cast.{name}.float32")
    def encode(value):
        size = ir.minimum(ir.rint(abs(value) / unit), 0x7F).astype("uint8")
        return ir.where(value < 0, size | 0x80, size)


def test_raw_bit_comparison():
    define_sign_magnitude("signed_steps", 1)
    assert float(af.max(af.from_bits(np.uint8([0x82, 0x01]), "signed_steps"))) == 1


def test_stale_kernel():
    for unit in (1, 4):
        define_sign_magnitude("redefined_steps", unit)
        assert af.sum(af.from_bits(np.uint8([1, 2]), "redefined_steps")) == 3 * unit
