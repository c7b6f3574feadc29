"""Integer results are exact, or raise OverflowError."""

import math

import numpy as np
import pytest

import anyfold as af
from tests.reducers.bounds import UNIT, exact_rows, hard_rows, rearranged


def integers(x):
    return [[value // UNIT for value in row] for row in exact_rows(x)]


def assert_exact_or_overflow(call, expected, result):
    if result.min <= expected <= result.max:
        got = call()
        assert (got, af.dtype(got.dtype)) == (expected, result)
    else:
        with pytest.raises(OverflowError, match=f"does not fit {result}"):
            call()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *(("sum", dtype) for dtype in ("int4", "uint8", "int24", "int64", "uint64")),
        *((name, dtype) for name in ("norm1", "prod") for dtype in ("int8", "int64")),
        ("absmax", "int64"),
        ("prod", "uint64"),
    ],
)
def test_reductions(name, dtype):
    true = {"sum": sum, "norm1": sum, "prod": math.prod, "absmax": max}[name]
    result = af.dtype("uint64" if dtype.startswith("u") else "int64")
    for length in (9, 1000):
        x = hard_rows(dtype, length)
        for k, row in enumerate(integers(x)):
            expected = true(map(abs, row) if name in ("norm1", "absmax") else row)
            assert_exact_or_overflow(lambda row=x[k]: af.reduce(name, row), expected, result)


@pytest.mark.parametrize(
    ("left", "right"),
    [("int8", "uint8"), ("int32", "uint32"), ("int64", "int64"), ("uint64", "int16")],
)
def test_dot_of_every_pair_of_rows(left, right):
    a, b = hard_rows(left, 100), hard_rows(right, 100, seed=1)
    for x, first in zip(a, integers(a), strict=True):
        for y, second in zip(b, integers(b), strict=True):
            expected = sum(p * q for p, q in zip(first, second, strict=True))
            assert_exact_or_overflow(lambda x=x, y=y: af.dot(x, y), expected, af.dtype("int64"))


def test_huge_products_may_cancel():
    a = np.array([2**63 - 1] * 9 + [-(2**63) + 1] * 9 + [5])
    assert af.dot(a, abs(a)) == 25
    assert af.dot(a, a, dtype="float64") == pytest.approx(18 * 2.0**126, rel=2**-52)


def test_narrow_lanes_are_emptied_in_time():
    x = rearranged(np.array(255, "uint8"), lambda code: np.broadcast_to(code, 17_000_000))
    assert af.sum(x) == 255 * x.size > 2**32


def test_products_at_the_edge_of_the_range():
    assert af.prod(np.array([-(2**62), 2] + [1] * 9)) == -(2**63)
    assert af.prod(np.array([2**62] * 40 + [0])) == 0
    for factors in ([2**62, 2], [2**32, 2**32], [-(2**63), -1]):
        with pytest.raises(OverflowError):
            af.prod(np.array(factors + [1] * 9))


def test_a_sum_is_rounded_once_to_a_float():
    # In float64 this would land on a midpoint of float32, and then go down.
    x = np.array([2**62, 2**62, 2**39, 1])
    assert af.sum(x, dtype="float32") == 2.0**63 + 2.0**40


def test_integers_are_subtracted_before_they_are_converted():
    assert af.var(np.array([2**62, 2**62 + 1])) == 0.25
