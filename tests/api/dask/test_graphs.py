"""A Dask array in gives a lazy Dask array out, with the right values for any chunking."""

import math
import subprocess
import sys
from fractions import Fraction

import dask
import dask.array as da
import numpy as np
import pytest

import anyfold as af
from anyfold import ir
from tests.reducers.bounds import assert_bounds, exact_rows, hard_rows

RNG = np.random.default_rng(0)
X = RNG.integers(-3, 4, (20, 20, 20)).astype("float32")  # many ties, and exact sums
LAZY = da.from_array(X, ((10, 0, 10), (9, 11), (0, 11, 9)))
FIXED = ir.Var("x", ir.TensorType(("rows", 20), "float64"))


def assert_same(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(lazy.compute(), expected, strict=True)


def random_chunks(length, rng):
    ends = np.sort(rng.integers(0, length, rng.integers(1, 6), endpoint=True))
    return tuple(np.diff([0, *ends, length]).tolist())


def unreadable(shape, chunks):
    def fail(chunk):
        raise AssertionError("a chunk was computed")

    return da.zeros(shape, chunks=chunks).map_blocks(fail, meta=np.empty((0,) * len(shape)))


def test_dask_is_not_imported_for_other_arrays():
    script = "import sys, anyfold as af; af.sum([1.0]); assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_nothing_is_computed_until_it_is_asked_for():
    x = unreadable((20, 30), 10)
    results = af.sum(x, 0), af.cast(x, "posit8"), af.bits(x), af.matmul(x, x.T)
    assert [each.chunks[0] for each in results] == [(10, 10, 10), *[(10, 10)] * 3]
    assert af.sum(x, 0).name == results[0].name != af.sum(x, 1).name


def test_empty_chunks_are_harmless():
    x = da.from_array(np.array([1.0, 2, 3]), ((0, 1, 1, 1),))
    assert af.min(x).compute() == 1
    assert af.std(x).compute() == math.sqrt(2 / 3)
    assert af.min(da.from_array(np.array([5.0]), ((0, 1, 0),))).compute() == 5
    assert_same(af.sum(LAZY[:0], (0, 1)), np.zeros(20, "float32"))
    assert_same(af.max(LAZY[:0], 1), np.zeros((0, 20), "float32"))
    with pytest.raises(ValueError, match="empty"):
        af.max(LAZY[:0])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[(name, "float64") for name in ("sum", "norm2", "logsumexp")],
        ("std", "float32"),
        ("mean", "bfloat16"),
        ("var", "int64"),
    ],
)
def test_the_error_bounds_hold_across_chunks(name, dtype):
    x = hard_rows(dtype, 120)
    result = af.reduce(name, da.from_array(x, (-1, (10, 50, 20, 10, 30))), axis=1).compute()
    assert_bounds(name, result, exact_rows(x), af.dtype(dtype))


def test_a_retry_that_only_the_merged_state_calls_for():
    x = da.from_array(np.array([1.0, 1, -1, -1, 1]) * 2.0**1023, 1)
    assert af.sum(x).compute() == 2.0**1023


def test_integers_may_overflow_on_the_way_but_not_at_the_end():
    x = da.from_array(np.array([1, 1, 1, -1, -1]) * 2**62, 1)
    assert af.sum(x).compute() == 2**62
    with pytest.raises(OverflowError):
        af.sum(x[:3]).compute()


def test_the_other_reductions():
    names = "prod", "norm1", "absmax", "argabsmax", "any", "all", "count_nonzero"
    x = X[:, 0].astype("int64")
    expected = [x.prod(0), abs(x).sum(0), abs(x).max(0), abs(x).argmax(0)]
    expected += [x.any(0), x.all(0), np.count_nonzero(x, 0)]
    for result, value in zip(af.reduce(names, da.from_array(x, 10), 0), expected, strict=True):
        assert_same(result, value)


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2), (1,)])
def test_indices_count_over_the_whole_of_the_reduced_axes(axes):
    x = X.copy()
    x[:12, :10, :12] -= 1
    x[13, 2, 5] = x[12, 2, 15] = np.nan
    rows = np.moveaxis(x, axes, range(len(axes)))
    rows = rows.reshape(-1, *rows.shape[len(axes) :])
    values, indices = af.max(da.from_array(x, LAZY.chunks), axes, indices=True)
    assert_same(values, rows.max(0))
    assert_same(indices, rows.argmax(0))


def test_indices_go_past_32_bits():
    zeros = da.from_array(np.zeros((1, 16), "int8")).map_blocks(np.copy)
    x = da.broadcast_to(zeros, (2**28 + 16, 16), chunks=(2**27, 16))
    last = af.Reducer("last", identity=0, lift=lambda _, index: index, combine=ir.maximum)
    assert af.reduce(last, x).compute() == 2**32 + 255


def test_options():
    x, keep = np.where(X == 3, np.nan, X), X[0] > -3
    lazy = da.from_array(x, 10)
    total = af.sum(lazy, 0, nan="omit", where=keep, keepdims=True, dtype="int16", initial=X[:1])
    assert_same(total, (np.nansum(x, 0, where=keep) + X[:1]).astype("int16"))
    variance = af.var(X, (0, 2), where=LAZY > 0, ddof=1).compute()
    np.testing.assert_allclose(variance, np.var(X, (0, 2), "f8", ddof=1, where=X > 0), rtol=2**-23)


def test_masked_chunks_leave_elements_out():
    mask = (X < 0) | (np.arange(20) < 11)
    lazy = da.ma.masked_array(LAZY, mask)
    assert af.mean(lazy).compute() == np.float32(X[~mask].mean(dtype="float64"))
    with pytest.raises(TypeError, match="masked"):
        af.cast(lazy, "float16").compute()


def test_a_tuple_of_reductions_reads_each_chunk_once():
    reads = []
    x = da.from_array(X, 10).map_blocks(lambda c: reads.append(c) or c, meta=X[:0, :0, :0])
    assert dask.compute(*af.reduce(("min", "sum"), x)) == (X.min(), X.sum())
    assert len(reads) == 8


def test_exact_sums_have_the_same_bits_for_any_chunking():
    rng = np.random.default_rng(1)
    wide = (rng.normal(size=100) * 2.0 ** rng.integers(-120, 120, 100)).astype("float32")
    x = rng.permutation(np.concatenate([wide, -wide, np.float32([1, 2**-24, 2**-140])]))
    assert sum(map(Fraction, x.tolist())) > 1 + Fraction(2) ** -24
    for _ in range(5):
        lazy = da.from_array(x, (random_chunks(len(x), rng),))
        assert af.sum(lazy, acc="exact").compute() == 1 + 2**-23


def test_products_align_their_operands_chunks():
    a, b = X[0], X[1]
    assert_same(af.matmul(da.from_array(a, (10, 9)), da.from_array(b, (-1, 11))), a @ b)
    assert_same(af.dot(a[0], da.from_array(b, 10)), b @ a[0])


def test_a_users_reducer_sees_whole_indices_and_counts():
    centre = af.Reducer(
        "centre",
        identity=0,
        lift=lambda value, index: value.astype("int64") * index,
        combine=lambda a, b: a + b,
        finish=lambda total, count: total + count,
    )
    index = np.arange(400).reshape(20, 1, 20)
    assert_same(af.reduce(centre, LAZY, (0, 2)), (X.astype(int) * index).sum((0, 2)) + 400)


def test_an_ordered_fold_runs_where_its_axis_is_whole():
    acc = af.Accumulator("bfloat16", rounding="stochastic", seed=5)
    x = RNG.normal(size=(20, 30)).astype("float32")
    assert_same(af.sum(da.from_array(x, (10, (0, 30))), 1, acc=acc), af.sum(x, 1, acc=acc))


@pytest.mark.parametrize("order", ["sequential", "pairwise"])
def test_an_order_that_chunks_cannot_honour_is_refused(order):
    with pytest.raises(ValueError, match=f"{order} order; rechunk"):
        af.sum(LAZY, acc=af.Accumulator("float32", order=order))


def test_stochastic_casts_do_not_depend_on_the_chunks():
    x, mode = X / 7, {"rounding": "stochastic", "seed": 3}
    assert_same(af.cast(LAZY / 7, "float16", **mode), af.cast(x, "float16", **mode))


def test_a_jitted_program_with_a_reduction_of_a_reduction():
    @af.jit
    def gaps(x, factor):
        gap = (af.max(x, axis=1, keepdims=True) - x) * factor
        return {"gap": gap, "total": af.sum(gap, axis=0)}

    results, gap = gaps(da.from_array(X[0], 10), 2), (X[0].max(1, keepdims=True) - X[0]) * 2
    assert_same(results["gap"], gap)
    assert_same(results["total"], gap.sum(0))


def test_a_jitted_program_may_take_views_along_whole_axes():
    steps = af.jit(lambda x: af.sum((x[:, 2:] - x[:, :-2]).reshape(x.shape[0], -1, 2), axis=0))
    expected = (X[0, :, 2:] - X[0, :, :-2]).reshape(20, -1, 2).sum(0)
    assert_same(steps(da.from_array(X[0], (10, -1))), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: af.sum(x, out=np.zeros(())), TypeError, "dask.array.store"),
        (lambda x: af.sum(x[x > 0]), ValueError, "compute_chunk_sizes"),
        (lambda x: af.sum(x, 2), np.exceptions.AxisError, "axis"),
        (lambda x: af.sum(x.astype(complex)), TypeError, "complex"),
        (lambda x: af.dot(x, x[:, :15]), ValueError, "broadcast"),
        (lambda x: af.matmul(x[:, :1], x), ValueError, "matmul needs"),
        (lambda x: af.cast(x, "mxfp4"), TypeError, "block format"),
        (lambda x: af.dot(x, af.cast(X[0], "mxfp4")), TypeError, "block format"),
        (af.jit(lambda x: x[1:]), ValueError, "one chunk"),
        (af.jit(lambda x: x.reshape(-1)), ValueError, "one chunk"),
        (af.compile(ir.Function([FIXED], FIXED + 1)), ValueError, "one chunk"),
        (af.jit(lambda x: x + x.T), ValueError, "one chunk"),
    ],
)
def test_bad_calls_raise_before_any_chunk_is_computed(call, error, message):
    with pytest.raises(error, match=message):
        call(unreadable((20, 20), 10))


def test_chunks_must_be_what_their_array_says():
    x = da.from_array(X, 10)
    assert af.sum(x.map_blocks(lambda c: c.astype(">f4"), dtype="f4")).compute() == X.sum()
    with pytest.raises(TypeError, match="float32 has a chunk of int8"):
        af.sum(x.map_blocks(lambda c: c.astype("int8"), dtype="f4")).compute()
    with pytest.raises(ValueError, match="length"):
        af.sum(x.map_blocks(lambda c: c[1:], dtype="f4")).compute()
