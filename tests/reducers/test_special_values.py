"""Infinities, NaN, signed zeros, and slices with nothing in them."""

import math

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import anyfold as af

PAIRS = [[inf, 1], [inf, inf], [inf, -inf], [-inf, -inf], [-inf, 0], [nan, 1], [inf, nan]]
OF_PAIRS = {
    "sum": [inf, inf, nan, -inf, -inf, nan, nan],
    "mean": [inf, inf, nan, -inf, -inf, nan, nan],
    "norm2": [inf, inf, inf, inf, inf, nan, nan],
    "var": [nan] * 7,
    "logsumexp": [inf, inf, inf, -inf, math.log(5000), nan, nan],
}
OF_NOTHING = {
    "sum": 0,
    "prod": 1,
    "norm1": 0,
    "norm2": 0,
    "logsumexp": -inf,
    "mean": nan,
    "var": nan,
    "any": False,
    "all": True,
    "count_nonzero": 0,
}


@pytest.mark.parametrize("dtype", ["float64", "float32", "float8_e5m2"])
@pytest.mark.parametrize("name", OF_PAIRS)
def test_infinities_and_nan_follow_ieee(name, dtype):
    x = af.cast(np.repeat(PAIRS, 5000, axis=1), dtype)
    np.testing.assert_allclose(getattr(af, name)(x, 1), OF_PAIRS[name], rtol=1e-6)


def test_an_infinite_product_survives_the_retry():
    a, b = np.array([[inf, 1e300], [inf, 1]]), np.array([[1e-300, -1e300], [0, 1]])
    assert_array_equal(af.dot(a, b), [inf, nan])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("length", [3, 100])
def test_a_sum_of_zeros_is_positive(dtype, length):
    assert not np.signbit(af.sum(np.full((2, length), -0.0, dtype), 1)).any()


def test_empty_slices():
    empty, left_out = np.zeros((2, 0), "float32"), np.full((2, 50), nan, "float32")
    expected = np.repeat([*OF_NOTHING.values()], 2).reshape(-1, 2)
    assert_array_equal(af.reduce(tuple(OF_NOTHING), empty, 1), expected)
    assert_array_equal(af.reduce(tuple(OF_NOTHING), left_out, 1, nan="omit"), expected)
    assert np.isnan(af.reduce(("min", "max", "absmax"), left_out, 1, nan="omit")).all()


@pytest.mark.parametrize("name", ["min", "absmax", "argmax"])
def test_there_is_no_choosing_from_nothing(name):
    with pytest.raises(ValueError, match="empty"):
        af.reduce(name, np.zeros((2, 0)), 1)
    with pytest.raises(ValueError, match="empty"):
        af.reduce(name, np.array([1, 2]), where=np.array([False, False]))


def test_variance_needs_more_elements_than_ddof():
    x = np.array([1, 2], "float32")
    assert_array_equal([af.var(x, ddof=ddof) for ddof in (1.5, 2)], [1, nan])


def choose(goal, row):
    """The extreme of `row`, its index, and the value that goes with the index."""
    for index, value in enumerate(row):
        if math.isnan(value):
            return value, index, value
    row = list(map(abs, row)) if goal == "absmax" else row
    pick = min if goal == "min" else max
    index = row.index(pick(row))
    return pick(row, key=lambda value: (value, math.copysign(1, value))), index, row[index]


@pytest.mark.parametrize("dtype", ["float64", "float32", "float8_e5m2", "posit12_es1"])
def test_extremes_order_zeros_and_take_the_first_nan(dtype):
    rng, limits = np.random.default_rng(0), af.dtype(dtype).limits
    pool = [0.0, -0.0, 1, -1, limits.max, limits.min, limits.quantum, inf, -inf, nan, -nan]
    x = af.cast(np.array([rng.choice(rng.choice(pool, 2), 70) for _ in range(200)]), dtype)
    goals = "min", "max", "absmax"
    values, pairs = af.reduce(goals, x, 1), af.reduce(goals, x, 1, indices=True)
    rows = np.asarray(x).astype(float).tolist()
    for goal, value, (element, index) in zip(goals, values, pairs, strict=True):
        got = zip(
            *(np.asarray(each).astype(float) for each in (value, index, element)), strict=True
        )
        expected = [choose(goal, row) for row in rows]
        assert [str(float(n)) for each in got for n in each] == [
            str(float(n)) for each in expected for n in each
        ]


@pytest.mark.parametrize("dtype", ["float64", "float16", "float8_e4m3fnuz"])
def test_nan_and_subnormals_are_not_zero(dtype):
    least = af.dtype(dtype).limits.quantum
    x = af.cast(np.array([[0, -0.0, 0], [0, nan, 0], [least, -least, nan]]), dtype)
    results = af.reduce(("any", "all", "count_nonzero"), x, 1)
    assert_array_equal(results, [[False, True, True], [False, False, True], [0, 1, 3]])


def test_only_a_true_infinity_becomes_a_posits_nar():
    huge, largest = np.finfo(float).max, af.dtype("posit16").max
    x = np.array([[huge, huge, -huge, huge], [-huge, -huge, 1, -huge], [inf, 1, 1, 1]])
    signed, unsigned = [largest, -largest, nan], [largest, largest, nan]
    for call, expected in (
        (lambda **to: af.sum(x, 1, **to), signed),
        (lambda **to: af.sum(x[:, :1], 1, initial=x[:, 0], **to), signed),
        (lambda **to: af.max(x[:, :1], 1, alpha=4, **to), signed),
        (lambda **to: af.dot(x, x, **to), unsigned),
        (lambda **to: af.norm2(x, 1, **to), unsigned),
        (lambda **to: af.var(x, 1, **to), unsigned),
    ):
        assert_array_equal(np.asarray(call(dtype="posit16")), expected)
