"""Emulated accumulators against exact rationals, bit for bit."""

import math

import ml_dtypes
import numpy as np
import pytest

import anyfold as af
from anyfold import Accumulator, datatype, ir
from tests.reducers.accumulators.reference import check, sample

ROUNDINGS = ["nearest_even", "nearest_away", "toward_zero", "up", "down", "odd"]


def operands(name, *formats, **options):
    formats = formats * 2 if name == "dot" and len(formats) == 1 else formats
    return [sample(dtype, seed=k, **options) for k, dtype in enumerate(formats)]


@pytest.mark.parametrize(
    "dtype",
    [
        *("bfloat16", "float16", "float32", "float64", "float8_e4m3fn", "float_e8m20"),
        *("posit16", "fixed_i8f8", "int24", "uint8"),
    ],
)
def test_a_dot_product_in_each_kind_of_format(dtype):
    check("dot", dtype, *operands("dot", dtype, specials=True))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_each_rounding(rounding):
    native = {"nearest_away": ["float64"], "down": ["float64"], "toward_zero": ["float32"]}
    for dtype in ("bfloat16", *native.get(rounding, [])):
        check("dot", Accumulator(dtype, rounding=rounding), *operands("dot", dtype, specials=True))


@pytest.mark.parametrize(
    ("name", "acc", "formats"),
    [
        ("dot", Accumulator("float16"), ["float64", "float32"]),
        ("dot", Accumulator("float_e5m7", term="exact"), ["float64"]),
        ("dot", Accumulator("float64", term="exact", rounding="down"), ["float64"]),
        ("dot", Accumulator("float32", term="bfloat16", rounding="up"), ["float16", "int8"]),
        ("dot", Accumulator("float_e11m51"), ["float64"]),
        ("dot", Accumulator("float32"), ["int64", "uint64"]),
        ("dot", Accumulator("int64"), ["int64"]),
        ("dot", Accumulator("int12", overflow="wrap"), ["int8", "uint8"]),
        ("dot", Accumulator("fixed_i16f16", term="exact", overflow="wrap"), ["float64"]),
        ("sum", Accumulator("float8_e4m3fn", overflow="nan"), ["float16"]),
        ("sum", Accumulator("float32", overflow="nan", rounding="toward_zero"), ["float32"]),
        ("sum", Accumulator("float16", overflow="saturate"), ["float32"]),
        ("norm1", Accumulator("int8"), ["int8"]),
        ("norm1", Accumulator("posit8"), ["bfloat16"]),
        ("prod", Accumulator("bfloat16"), ["float32"]),
        ("prod", Accumulator("int64", order="pairwise"), ["int8"]),
        ("mean", Accumulator("float16", rounding="up"), ["float16"]),
        ("mean", Accumulator("int64"), ["int64"]),
        ("mean", Accumulator("float64", rounding="odd"), ["float64"]),
        ("norm2", Accumulator("bfloat16"), ["bfloat16"]),
        ("norm2", Accumulator("float64", rounding="nearest_away"), ["float32"]),
        ("sum", Accumulator("float16", order="pairwise"), ["float32"]),
        ("dot", Accumulator("bfloat16", order="pairwise", term="exact"), ["float16"]),
        ("dot", Accumulator("float16", block=4, outer="float32", rounding="down"), ["float16"]),
        ("mean", Accumulator("posit8", block=8, order="pairwise"), ["float16"]),
        ("prod", Accumulator("bfloat16", block=1, outer="float64"), ["bfloat16"]),
    ],
    ids=str,
)
def test_terms_orders_and_operations(name, acc, formats):
    check(name, acc, *operands(name, *formats))


@pytest.mark.parametrize(
    "acc",
    [
        Accumulator("float32", rounding="up"),
        Accumulator("fixed_i8f8", order="pairwise"),
        Accumulator("float16", block=4, outer="float32", order="pairwise", term="exact"),
    ],
    ids=str,
)
def test_elements_left_out_keep_their_positions(acc):
    x, keep = sample("float32"), np.random.default_rng(0).random((40, 21)) < 0.5
    keep[3] = False
    check("sum", acc, np.where(keep, x, np.nan), where=keep, initial=x[:, 0] / 3)


@pytest.mark.parametrize(
    "acc",
    [Accumulator("bfloat16", order="pairwise"), Accumulator("float16", block=50, outer="posit16")],
    ids=str,
)
def test_a_single_result_is_spread_over_its_runs(acc):
    rng = np.random.default_rng(0)
    x, keep = rng.standard_normal((1, 1400)), rng.random((1, 1400)) < 0.9
    keep[:, 250:600] = False
    check("mean", acc, x, where=keep)


def test_pairwise_leaves_stay_exact_where_no_float_holds_them():
    x = np.array([2**62 + 1, -(2**62), 5])
    assert af.sum(x, acc=Accumulator("float32", order="pairwise", term="exact")) == 6


@pytest.mark.parametrize(
    ("dtype", "acc"),
    [
        ("mxfp4", Accumulator("bfloat16", block=24)),
        ("block[int4,6,float16]", Accumulator("bfloat16", order="pairwise")),
    ],
    ids=str,
)
def test_runs_need_not_line_up_with_an_operands_blocks(dtype, acc):
    check("sum", acc, af.cast(np.random.default_rng(0).standard_normal((1, 300)), dtype))


def test_omitted_nans_are_not_counted():
    x = np.array([[1, np.nan, 2], [np.nan] * 3], np.float32)
    np.testing.assert_array_equal(af.mean(x, 1, acc="float16", nan="omit"), [1.5, np.nan])


def test_an_empty_axis():
    x = np.empty((2, 0), np.float32)
    assert af.sum(x, 1, acc="float16").tobytes() == bytes(4)
    assert af.prod(x, 1, acc="float16").tolist() == [1, 1]
    assert np.isnan(af.mean(x, 1, acc="float16")).all()


def test_the_requested_accumulator_stalls():
    assert af.sum(np.array([256, 1, 1], ml_dtypes.bfloat16), acc="bfloat16") == 256


def test_operands_are_not_rounded_before_they_are_multiplied():
    assert af.dot(np.float32([2**20]), np.float32([2**-20]), acc="float16") == 1


def test_a_format_with_one_zero_passes_no_sign_on():
    acc = Accumulator("float8_e4m3fnuz", block=2, outer="float32")
    assert not np.signbit(af.sum(np.float32([-1e-9, -1e-9]), acc=acc))


def test_a_root_just_short_of_a_tie():
    x = np.array([1, 2.0**-26])  # the squares add up to the float after 1
    assert af.norm2(x, acc=Accumulator("float64", rounding="nearest_away")) == 1


def test_a_mean_is_rounded_straight_to_the_result():
    assert af.mean(np.float16([1, 0, 0]), acc="bfloat16", dtype="float32") == np.float32(1 / 3)


def test_several_axes_go_in_index_order_whatever_the_layout():
    x = np.random.default_rng(0).standard_normal((6, 5, 7)).astype(np.float16)
    initial = np.arange(5, dtype=np.float16)
    terms = np.c_[initial, x.transpose(1, 0, 2).reshape(5, -1)]
    got = af.sum(np.asfortranarray(x), (0, 2), acc="float16", initial=initial)
    np.testing.assert_array_equal(got, np.add.accumulate(terms, axis=1)[:, -1])


@pytest.mark.parametrize(("dtype", "rounding"), [("bfloat16", None), ("float_e5m7", "down")])
def test_matmul_agrees_with_apytypes(dtype, rounding):
    apytypes = pytest.importorskip("apytypes")
    rng, mantissa = np.random.default_rng(0), af.dtype(dtype).limits.precision - 1
    a, b = (af.cast(rng.standard_normal(shape), dtype) for shape in ((9, 130), (130, 70)))
    widths = {"exp_bits": af.dtype(dtype).bits - 1 - mantissa, "man_bits": mantissa}
    x, y = (apytypes.APyFloatArray.from_float(np.asarray(m, float), **widths) for m in (a, b))
    modes = apytypes.QuantizationMode
    with apytypes.APyFloatQuantizationContext(modes.TO_NEG if rounding else modes.TIES_EVEN):
        wanted = (x @ y).to_numpy()
    got = af.matmul(a, b, acc=Accumulator(dtype, rounding=rounding))
    np.testing.assert_array_equal(np.asarray(got, float), wanted)


@pytest.mark.parametrize(
    "options", [{}, {"order": "pairwise"}, {"group": 2, "align": 30}, {"term": "exact"}], ids=str
)
def test_stochastic_rounding_is_unbiased_in_any_layout(options):
    x = np.full((2000, 60), 2.0**-5 / 3, np.float32)
    x[:, 0] = 16
    acc = Accumulator("bfloat16", rounding="stochastic", seed=1, **options)
    got = af.sum(x, 1, acc=acc).astype(float)
    assert got.std() > 0
    assert abs(got.mean() - x[0].sum(dtype=float)) < 4 * got.std() / math.sqrt(len(x))
    np.testing.assert_array_equal(af.sum(x.T.copy(), 0, acc=acc).astype(float), got)


def test_the_seed_picks_the_random_bits():
    x = np.full((50, 40), 0.1, np.float32)
    default, zero, one = (
        af.sum(x, 1, acc=Accumulator("float16", rounding="stochastic", seed=seed)).tobytes()
        for seed in (None, 0, 1)
    )
    assert default == zero != one


def test_a_formats_own_add_and_mul_do_the_work():
    datatype.register("sloppy8", bits=8, replace=True)
    datatype.lowering("llvm.Cast.float32.sloppy8")(lambda code: code.astype("float32"))
    datatype.lowering("llvm.Cast.sloppy8.float32")(lambda value: ir.rint(value).astype("uint8"))
    datatype.lowering("llvm.Add.sloppy8")(lambda a, b: a + b + 1)
    datatype.lowering("llvm.Mul.sloppy8")(lambda a, b: a * b + 10)
    x = af.cast(np.float32([1, 2, 3]), "sloppy8")
    assert float(af.sum(x, acc="sloppy8")) == 6 + 2
    assert float(af.norm1(x, acc=Accumulator("sloppy8", order="pairwise"))) == 6 + 2
    assert float(af.dot(x, x, acc="sloppy8")) == 14 + 30 + 2
    assert float(af.prod(x, acc="sloppy8")) == (2 + 10) * 3 + 10
    with pytest.raises(ValueError, match="only its own rounding"):
        af.sum(x, acc=Accumulator("sloppy8", rounding="up"))
