"""The default accumulators meet their bounds on hard data, by exact arithmetic."""

import numpy as np
import pytest

import anyfold as af
from tests.reducers.bounds import (
    UNIT,
    assert_bounds,
    by_columns,
    exact_rows,
    hard_rows,
    rearranged,
)

LENGTH = 700
REAL = ("sum", "mean", "norm2", "var", "logsumexp")
# One format for each way in which a reducer is put together.
CASES = [
    *((name, dtype) for dtype in ("float64", "float32", "bfloat16") for name in REAL),
    ("std", "float64"),
    ("norm1", "float16"),
    ("sum", "float8_e4m3fn"),
    ("var", "float8_e4m3fn"),
    ("std", "posit32"),
    ("norm2", "float_e10m5"),
    ("mean", "fixed_i4f12"),
    ("mean", "int64"),
    ("var", "int64"),
    ("var", "uint64"),
    ("std", "int24"),
    ("var", "uint16"),
    ("var", "int8"),
    ("norm2", "int4"),
    ("norm2", "int64"),
    ("logsumexp", "int8"),
    ("logsumexp", "float8_e5m2"),
    ("logsumexp", "float6_e2m3fn"),
    ("mean", "uint8"),
]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_long_rows(name, dtype):
    x = hard_rows(dtype, LENGTH)
    assert_bounds(name, getattr(af, name)(x, 1), exact_rows(x), af.dtype(dtype))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ["sum", "var", "logsumexp"])
def test_outer_axis_and_short_rows(name, dtype):
    for x in by_columns(hard_rows(dtype, LENGTH)), hard_rows(dtype, 3):
        assert_bounds(name, getattr(af, name)(x, 1), exact_rows(x), af.dtype(dtype))


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("name", ["sum", "norm2", "var"])
def test_rows_of_many_tiles(name, dtype):
    x = rearranged(hard_rows(dtype, 35_000), lambda codes: codes[[2, 3, 4, 7]])
    assert_bounds(name, getattr(af, name)(x, 1), exact_rows(x), af.dtype(dtype))


@pytest.mark.parametrize(
    ("name", "dtype"), [("mean", "bfloat16"), ("var", "float64"), ("logsumexp", "float32")]
)
def test_elements_left_out_do_not_count(name, dtype):
    x = hard_rows(dtype, 200)
    padded = np.full((len(x), 30_000), np.nan, x.dtype)
    padded[:, 9_000:9_300:3], padded[:, -100:] = x[:, :100], x[:, 100:]
    results = getattr(af, name)(padded, 1, nan="omit")
    assert_bounds(name, results, exact_rows(x), af.dtype(dtype))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("float64", "float64"),
        ("float32", "float32"),
        ("bfloat16", "bfloat16"),
        ("float8_e5m2", "float16"),
        ("int64", "posit16"),
    ],
)
def test_dot(left, right):
    a, b = hard_rows(left, LENGTH), hard_rows(right, LENGTH, seed=1)
    b = b[: len(a)]
    pairs = zip(exact_rows(a), exact_rows(b), strict=True)
    products = [[x * y for x, y in zip(*pair, strict=True)] for pair in pairs]
    assert_bounds("sum", af.dot(a, b), products, af.dtype(left), af.dtype(right), unit=UNIT**2)


@pytest.mark.parametrize(("dtype", "exponent"), [("bfloat16", -76), ("float64", -539)])
def test_products_that_underflow_still_add_up(dtype, exponent):
    x = af.cast(np.full((2, 1 << 12), 2.0**exponent), dtype)
    assert af.dot(x, x).tolist() == [2.0 ** (2 * exponent + 12)] * 2


@pytest.mark.parametrize(("dtype", "gap"), [("float32", -110.0), ("float64", -752.0)])
def test_exponentials_that_underflow_still_add_up(dtype, gap):
    x = np.full((2, 1 << 21), gap, dtype)
    x[0, 0] = x[1, -1] = 0
    expected = np.exp(gap + np.log(x.shape[1] - 1))
    assert expected > 100 * af.dtype(dtype).limits.quantum
    assert np.all(abs(af.logsumexp(x, 1) - expected) <= 64 * af.dtype(dtype).limits.quantum)


@pytest.mark.parametrize(("count", "rows"), [(1, 3000), (256, 12), (4096, 4)])
def test_logsumexp_where_small_terms_cancel_a_tiny_negative_maximum(count, rows):
    """Each term's distance from the maximum is then about half an ulp from any float."""
    rng = np.random.default_rng(0)
    peak = -(2.0**-48) * (count - rng.uniform(0, 0.002, rows) - (count > 1))
    term = np.log(-2 * peak / count * rng.uniform(0.999, 1, rows))
    x = np.c_[peak, np.repeat(term[:, None], count, 1)]
    true = peak + np.log1p(count * np.exp(term - np.longdouble(peak)))
    assert np.all(abs(af.logsumexp(x, 1) - true) <= 16 * np.spacing(-peak))


def test_logsumexp_gathers_no_error_over_a_row_that_rises_slowly():
    x = np.arange(2_000_000) * 2.0**-40.3
    true = x[-1] + np.log(np.exp(x - x[-1]).sum(dtype=np.longdouble))
    results = af.logsumexp(np.broadcast_to(x, (40, len(x))), 1)  # so many rows that none is split
    assert abs(results[0] - true) <= 2 * np.spacing(results[0])


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_a_constant_slice_has_no_variance(dtype):
    values = af.cast(np.array([0.1, -1e30, 1e-30, af.dtype(dtype).max, 0]), dtype)
    for length in (9, 17, 1000, 70_001):
        assert not af.var(np.repeat(values, length).reshape(-1, length), 1).any()


def test_a_product_beyond_float64_saturates_a_posit():
    x = np.repeat([[1e30], [-1e-30], [0], [np.inf]], 41, axis=1).astype("float32")
    results = np.asarray(af.prod(x, 1, dtype="posit16"))
    np.testing.assert_array_equal(results, [2.0**56, -(2.0**-56), 0, np.nan])


def test_prod_has_an_unlimited_exponent():
    x = np.repeat([[2.0**1000, 2.0**-1000, -1.0], [2.0**-1074, 2.0**537, 2.0**537]], 301, axis=1)
    assert af.prod(x, 1).tolist() == [-1, 1]
    assert af.prod(np.array([2.0**1000] * 2), initial=2.0**-1000) == 2.0**1000


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_bits_do_not_depend_on_threads_or_address(dtype):
    values = np.random.default_rng(0).normal(3, 1, (2, 300_007)).astype(dtype)
    threads, results = af.get_num_threads(), set()
    try:
        for count in (1, 2, 5):
            af.set_num_threads(count)
            moved = np.empty(values.size + count, dtype)[count:].reshape(values.shape)
            moved[...] = values
            results.add(b"".join(getattr(af, name)(moved, 1).tobytes() for name in REAL))
    finally:
        af.set_num_threads(threads)
    assert len(results) == 1
