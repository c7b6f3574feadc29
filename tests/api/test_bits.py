import ml_dtypes
import numpy as np
import pytest

import anyfold as af
from anyfold.formats import Block, Table
from tests.ops.blocks import pack, spread

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(0, 16, (6, 64), "uint8")
SCALES = RANDOM.integers(120, 130, (6, 2), "uint8")
ELEMENTS = CODES.view(ml_dtypes.float4_e2m1fn)
VALUES = ELEMENTS.astype("float64") * spread(2.0 ** (SCALES - 127.0), (1, 32), CODES.shape)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "posit16", "int8"])
def test_a_round_trip_makes_no_copy(name):
    codes = np.arange(12, dtype=af.dtype(name).unsigned.name).reshape(3, 4)[:, ::-2]
    values = af.from_bits(codes, name)
    assert isinstance(values, af.Tensor if name == "posit16" else np.ndarray)
    assert af.dtype(values.dtype) is af.dtype(name)
    assert np.shares_memory(af.bits(values), codes)
    np.testing.assert_array_equal(af.bits(values), codes, strict=True)


@pytest.mark.parametrize(
    ("name", "one"), [("float16", 0x3C00), ("bfloat16", 0x3F80), ("posit16", 0x4000)]
)
def test_big_endian_codes(name, one):
    values = af.from_bits(np.full(5, one, ">u2"), name)
    assert af.sum(values) == 5 and af.bits(values).tolist() == [one] * 5


def test_a_checkpoint_opens_from_a_read_only_memory_map(tmp_path):
    np.concatenate([pack(CODES).ravel(), SCALES.ravel()]).tofile(tmp_path / "weights")
    memory = np.memmap(tmp_path / "weights", "uint8", "r")
    q = af.from_bits(memory[:192], "mxfp4", scales=memory[192:], shape=(6, 64))
    assert np.shares_memory(q.codes, memory) and np.shares_memory(q.scales, memory)
    np.testing.assert_array_equal(q, VALUES)


@pytest.mark.parametrize(
    ("codes", "options"),
    [
        (pack(CODES), {}),
        (pack(CODES).view("int8"), {"scales": SCALES.view(ml_dtypes.float8_e8m0fnu)}),
        (pack(CODES).reshape(6, 2, 16), {"shape": (6, 64)}),
        (pack(CODES, high_first=True), {"packing": "high_first"}),
        (CODES, {"packing": "none"}),
        (ELEMENTS, {}),
    ],
)
def test_ways_to_give_four_bit_codes(codes, options):
    q = af.from_bits(codes, "mxfp4", **{"scales": SCALES, **options})
    assert np.shares_memory(q.codes, codes)
    np.testing.assert_array_equal(q, VALUES)


def test_an_odd_length_ignores_the_spare_nibble():
    q = af.from_bits(pack(CODES), "mxfp4", scales=SCALES, shape=(6, 63))
    np.testing.assert_array_equal(q, VALUES[:, :63])


def test_scales_may_lack_their_axes_of_length_one():
    codes = np.array([[1, 2], [3, -4]], "int8")
    rows = af.from_bits(codes, Block("int8", "row"), scales=np.array([2, 3], "float32"))
    assert rows.tolist() == [[2, 4], [9, -12]]
    assert af.from_bits(codes, Block("int8"), scales=0.5).tolist() == [[0.5, 1], [1.5, -2]]


def test_python_integers_are_codes_and_floats_are_values():
    assert af.from_bits(0x40, "posit8") == 1
    for scales in ([128], [2.0]):
        assert af.from_bits([64, 32], "mxint8", scales=scales).tolist() == [2, 1]


def test_narrow_codes_may_carry_their_sign():
    assert af.from_bits(np.array([-3, 2], "int8"), "int3").tolist() == [-3, 2]


@pytest.mark.parametrize(
    ("codes", "name", "options", "error", "words"),
    [
        (CODES, "posit16", {}, TypeError, "uint16, not uint8"),
        (np.ones(3, "float16"), "posit16", {}, TypeError, "not float16"),
        (CODES + 5, Table("twenty", range(20)), {}, ValueError, "20 codes"),
        ([256], "posit8", {}, ValueError, "not codes of posit8"),
        (pack(CODES), "float4_e2m1fn", {}, ValueError, "packing="),
        (CODES, "posit8", {"scales": SCALES}, TypeError, "has no scales"),
        (CODES, "posit8", {"shape": (5, 64)}, ValueError, "do not fit"),
        (CODES, "mxint8", {}, TypeError, "needs scales"),
        (CODES, "mxint8", {"scales": SCALES[:, :1]}, ValueError, r"need \(6, 2\)"),
        (CODES, "mxint8", {"scales": SCALES.T}, ValueError, r"need \(6, 2\)"),
        (CODES, "mxint8", {"scales": SCALES.astype("float32")}, TypeError, "not float32"),
        (CODES, "mxint8", {"scales": SCALES, "tensor_scale": 1}, TypeError, "has no tensor_scale"),
        (pack(CODES), "nvfp4", {"scales": SCALES.repeat(2, 1)}, TypeError, "needs tensor_scale"),
        (pack(CODES), "mxfp4", {"scales": SCALES, "shape": (6, 65)}, ValueError, "do not fit"),
        (pack(CODES), "mxfp4", {"scales": SCALES, "shape": (12, 32)}, ValueError, "do not fit"),
        (pack(CODES), "mxfp4", {"scales": SCALES, "shape": (-6, 64)}, ValueError, "negative"),
    ],
)
def test_what_does_not_fit_is_refused(codes, name, options, error, words):
    with pytest.raises(error, match=words):
        af.from_bits(codes, name, **options)


def test_bytes_are_codes():
    assert af.from_bits(b"\x21\x0f", "int4", shape=3).tolist() == [1, 2, -1]
