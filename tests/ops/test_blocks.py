"""Quantising to block formats."""

import gfloat
import gfloat.formats
import ml_dtypes
import numpy as np
import pytest

import anyfold as af
from anyfold import ir
from anyfold.formats import Block, Table
from anyfold.formats.tables import NF4_VALUES
from anyfold.interpreter import interpret
from tests.ops.blocks import ELEMENTS, block_absmax, nearest, nvfp4, pack, sample, spread

X = sample(6, 71)


@pytest.mark.parametrize("name", [*ELEMENTS, "mxint8"])
def test_mx_agrees_with_gfloat(name):
    spelling = "mxfp4_e2m1" if name == "mxfp4" else name
    reference = getattr(gfloat.formats, f"format_info_{spelling}")
    x = sample(6, 96)
    expected = np.array(
        [
            gfloat.quantize_block(reference, run, gfloat.compute_scale_amax)
            for run in x.reshape(-1, 32)
        ]
    ).reshape(x.shape)
    q = af.cast(x, name)
    if name == "mxint8":  # gfloat goes down to -2
        expected = np.maximum(expected, spread(q.scales, (1, 32), x.shape) * -127 / 64)
    assert q.dtype is af.dtype(name) and q.shape == x.shape
    assert np.asarray(q).dtype == np.float64
    np.testing.assert_array_equal(q, expected)


def test_the_largest_value_of_a_block_saturates():
    x = np.array([*range(1, 32), 127.99999], "float32")
    assert np.asarray(af.cast(x, "mxfp8_e5m2"))[-1] == 112
    assert np.asarray(af.cast(-x, "mxint8"))[-1] == -127


def test_mx_scales_at_the_ends():
    x = np.zeros((6, 33))
    x[1:, 0] = np.nan, np.inf, 1e300, 1e-300, 2.0**-126
    x[:, 32] = 3
    q = af.cast(x, "mxfp4")
    assert af.bits(q.scales).tolist() == [[code, 126] for code in (0, 255, 255, 254, 0, 0)]
    np.testing.assert_array_equal(
        np.asarray(q)[:, [0, 1, 32]].T,
        [[0, np.nan, np.nan, 6 * 2.0**127, 0, 2.0**-126], [0, np.nan, np.nan, 0, 0, 0], [3] * 6],
    )


@pytest.mark.parametrize("x", [X, X.T.copy().T, X[:, :64]], ids=["ragged", "columns", "whole"])
def test_nvfp4(x):
    q, (values, scales, tensor_scale) = af.cast(x, "nvfp4"), nvfp4(x)
    assert type(q.tensor_scale) is np.float32 and q.tensor_scale == tensor_scale
    assert q.scales.dtype == ml_dtypes.float8_e4m3fn
    np.testing.assert_array_equal(q.scales.astype("float64"), scales)
    np.testing.assert_array_equal(q, values)


def test_nvfp4_keeps_zeros_and_confines_nan():
    x = np.zeros_like(X)
    assert not np.asarray(af.cast(x, "nvfp4")).any()
    x[0, 0], x[1, 0] = np.nan, 2688
    values = np.asarray(af.cast(x, "nvfp4"))
    assert np.isnan(values).sum() == 16 and values[1, 0] == 2688 and not values[2:].any()


@pytest.mark.parametrize(
    ("block", "extents"),
    [("tensor", (None, None)), ("row", (1, None)), ((None, 1), (None, 1)), ((4, 9), (4, 9))],
)
def test_a_scale_is_the_largest_magnitude_over_the_largest_element(block, extents):
    x = X.copy()
    x[:4, :9] = 0
    q = af.cast(x, Block("float4_e2m1fn", block))
    scales = (block_absmax(x, extents) / 6).astype("float32")
    np.testing.assert_array_equal(q.scales, scales)
    factor = spread(scales, extents, x.shape)
    expected = nearest(x / np.where(factor, factor, 1), ml_dtypes.float4_e2m1fn) * factor
    np.testing.assert_array_equal(q, expected)


def test_integer_elements_and_given_scales():
    per_row = Block("int8", "row")
    x = np.array([[0.5, 1.5, -2.5, 400, -400], [1, 2, 3, 4, 5]], "float32")
    q = af.cast(x, per_row, scales=np.array([1, 0], "float32"))
    assert np.asarray(q).tolist() == [[0, 2, -2, 127, -128], [0] * 5]
    assert q.scales.shape == (2, 1)
    with pytest.raises(ValueError, match="one entry for each block"):
        af.cast(x, per_row, scales=np.ones(3, "float32"))


def test_given_scales_may_be_codes():
    q = af.cast(X, "mxfp8_e4m3")
    again = af.cast(X, "mxfp8_e4m3", scales=af.bits(q.scales))
    np.testing.assert_array_equal(again.codes, q.codes)
    with pytest.raises(ValueError, match="one entry for each block"):
        af.cast(X, "mxfp8_e4m3", scales=af.bits(q.scales)[:, :2])


def test_code_books_as_elements():
    q = af.cast(X, Block("nf4", 64))
    factor = spread(block_absmax(X, (1, 64)), (1, 64), X.shape)
    codes = np.abs((X / factor)[..., None] - NF4_VALUES).argmin(-1).astype("uint8")
    np.testing.assert_array_equal(q.codes, pack(codes))
    np.testing.assert_array_equal(q, NF4_VALUES[codes] * factor)


def test_the_quotient_is_rounded_once():
    scale = np.float32(1 + 2**-23)
    x = np.array([5.5 + 2**-21], "float32")  # just under 5.5 * scale
    assert np.rint(x / scale) == 6
    assert af.bits(af.cast(x, Block("int8"), scales=scale)) == 5


def test_packing():
    low = af.cast(X, "mxfp4")
    plain, high = (af.cast(X, "mxfp4", packing=packing) for packing in ("none", "high_first"))
    assert (low.packing, low.nbytes) == ("low_first", 6 * (36 + 3))
    np.testing.assert_array_equal(low.codes, pack(plain.codes))
    np.testing.assert_array_equal(high.codes, pack(plain.codes, high_first=True))
    assert (low == plain).all() and (high == plain).all()


def test_rounding_modes():
    fmt, x = Block("int8"), np.full(4096, 0.25, "float32")
    assert np.all(af.cast(x, fmt, scales=1, rounding="up") == 1)
    first, same, other = (
        np.asarray(af.cast(x, fmt, scales=1, rounding="stochastic", seed=k)) for k in (1, 1, 2)
    )
    traced = af.jit(lambda x: af.cast(x, fmt, scales=1, rounding="stochastic", seed=1))(x)
    assert abs(first.mean() - 0.25) < 0.03 and np.array_equal(first, traced)
    assert np.array_equal(first, same) and not np.array_equal(first, other)


@pytest.mark.parametrize("block", [16, 5])
def test_from_one_block_format_to_another(block):
    q, fmt = af.cast(X, "mxfp4"), Block("float6_e2m3fn", block)
    np.testing.assert_array_equal(af.cast(q, fmt), af.cast(np.asarray(q), fmt))


def test_a_cast_from_blocks_rounds_once():
    codes, scale = np.array([3], "int8"), np.float32((1 + 2**-8 + 2**-24) / 3)
    q = af.from_bits(codes, Block("int8"), scales=scale)
    assert float(q) > 1 + 2**-8 == af.cast(q, "float32")[0]
    assert af.cast(q, "bfloat16")[0] == 1 + 2**-7


@pytest.mark.parametrize("shape", [(0, 40), (3, 0), (1, 1)])
def test_tiny_shapes(shape):
    q = af.cast(np.full(shape, 3, "float32"), "mxfp4")
    assert q.scales.shape == (shape[0], -(-shape[1] // 32))
    np.testing.assert_array_equal(q, np.full(shape, 3))


def test_a_round_trip_inside_a_program():
    x = ir.Var("x", ir.TensorType(("rows", "columns"), "float32"))
    error = ir.Function([x], af.absmax(x - af.cast(x, "mxfp4"), axis=1))
    expected = np.abs(X - np.asarray(af.cast(X, "mxfp4"))).max(1).astype("float32")
    np.testing.assert_array_equal(af.compile(error)(X), expected)
    np.testing.assert_array_equal(interpret(error, X), expected)


@pytest.mark.parametrize(
    ("dtype", "options", "error", "words"),
    [
        ("mxfp4", {"overflow": "nan"}, ValueError, "saturate"),
        ("mxfp4", {"packing": "middle"}, ValueError, "low_first"),
        ("mxint8", {"packing": "low_first"}, ValueError, "four-bit"),
        ("mxfp4", {"tensor_scale": 2.0}, TypeError, "no tensor scale"),
        ("nvfp4", {"scales": np.ones((6, 5))}, TypeError, "tensor_scale"),
        ("bfloat16", {"scales": 2.0}, TypeError, "block formats"),
        (Block("int8", (2, 2, 2)), {}, ValueError, "3 axes"),
    ],
)
def test_bad_options(dtype, options, error, words):
    with pytest.raises(error, match=words):
        af.cast(X, dtype, **options)


def test_a_block_format_is_no_scalar_format():
    for call in (
        lambda: af.sum(X, dtype="mxfp4"),
        lambda: af.sum(X, acc="mxfp4"),
        lambda: af.sum(X, 1, out=af.cast(X[:, 0], "mxint8")),
        lambda: af.jit(lambda x: x.astype("mxfp4"))(X),
    ):
        with pytest.raises(TypeError, match="block"):
            call()


def test_each_format_is_one_object():
    assert Block("F4", 32, "e8m0") is af.dtype("MXFP4")
    assert Block("float4_e2m1fn", 16, "F8_E4M3", tensor_scale=True).name == "nvfp4"
    for block in ("tensor", "row", 7, (None, 1), (128, 128)):
        fmt = Block("posit8", block=block, scale="bfloat16")
        assert af.dtype(fmt.name) is af.dtype(fmt) is fmt
    assert af.dtype("block[int8,1x4,fp16]") is Block("int8", 4, "float16")
    assert (af.dtype("mxfp4").bits, af.dtype("mxfp4").max) == (4, 6 * 2.0**127)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("int8", 0), "from 1"),
        (("int8", "diagonal"), "'row'"),
        (("mxfp4", 32), "scalar format"),
        (("int64", 32), "float64"),
        (("int8", 32, "int8"), "real numbers"),
        ((Table("negatives", [-1, -2]), 32), "positive"),
    ],
)
def test_impossible_formats(args, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Block(*args)
