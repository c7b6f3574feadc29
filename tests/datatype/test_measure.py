import math

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype, formats, ir
from tests.datatype.lowered import AVX2, all_codes, decode, run

NAN = math.nan


@pytest.mark.parametrize(
    ("values", "order"),
    [
        ([0, 1, 2, NAN, -0.0, -1, -2, NAN], "sign_magnitude"),
        ([0, 1, 2, 3, NAN, -1, -2, -3], "sign_magnitude"),
        ([0, 1, 2, 3, NAN, -3, -2, -1], "twos_complement"),
        ([0, 1, -2, -1], "twos_complement"),
        ([-5, 1, 2, NAN], "unsigned"),
        ([1, 2, -1, -2], None),  # the codes of 1 and -1 would tie, as those of the zeros do
        ([0, 1, 0, -1], None),  # the second zero would be less than the first
        ([0, 1, -9, -2], None),  # the magnitudes of the codes would not sort
        ([0, NAN, 1, 2], None),
        ([0, 1, 1, 2], None),
    ],
)
def test_the_order_of_codes_is_measured(name, values, order):
    dtype = datatype.register(name, len(values).bit_length() - 1)
    datatype.lowering(f"llvm.Cast.float32.{name}")(lambda code: ir.lookup(values, code, "float32"))
    assert datatype.order_of(dtype) == order


@pytest.mark.parametrize(
    "dtype", ["float8_e5m2fnuz", "float8_e8m0fnu", "float_e3m2_ftz", "float_e3m2_nozero", "int4"]
)
def test_built_in_formats_declare_the_order_that_they_have(dtype):
    assert datatype.order_of(dtype) == datatype.order_of_values(decode(dtype, all_codes(dtype)))


def test_no_order_is_assumed_of_a_format_with_its_own_comparisons(top_bits):
    dtype = top_bits()
    assert datatype.order_of(dtype) == "sign_magnitude"
    datatype.lowering(f"llvm.Max.{dtype}")(lambda a, b: ir.maximum(a, b))
    assert datatype.order_of(dtype) is None


@pytest.mark.parametrize("dtype", ["float8_e4m3fnuz", "float_e3m2finite_nozero"])
def test_extremes_of_every_pair_of_codes(dtype):
    codes = all_codes(dtype)
    pairs = np.stack(np.broadcast_arrays(codes[:, None], codes), axis=-1).reshape(-1, 2)
    x, values = af.from_bits(pairs, dtype), decode(dtype, pairs)
    assert np.array_equal(af.argmax(x, axis=1), values.argmax(axis=1))
    np.testing.assert_array_equal(np.asarray(af.min(x, axis=1), np.float64), values.min(axis=1))


def test_isnan_reads_the_code_without_decoding_it(top_bits, name):
    book = formats.Table(f"{name}_book", [1, NAN, 2, 3, 4, 5, NAN, 6])
    for dtype in (top_bits(), af.dtype("float8_e4m3fnuz"), af.dtype("nf4"), book.dtype):
        test = datatype.lower(ir.isnan(ir.Var("x", dtype)), AVX2)
        assert not any(node.dtype.is_float for node in ir.walk(test) if isinstance(node, ir.Expr))
        codes = all_codes(dtype)
        assert np.all(run(ir.isnan, (dtype, codes)) == np.isnan(decode(dtype, codes)))
