"""acc="exact": the true value, rounded once."""

import math

import numpy as np
import pytest

import anyfold as af
from anyfold.api import plan
from tests.reducers.accumulators.reference import check, sample


@pytest.mark.parametrize(
    ("name", "formats", "dtype"),
    [
        ("sum", ["float32"], None),
        ("sum", ["float16"], "bfloat16"),
        ("norm1", ["posit32"], None),
        ("mean", ["bfloat16"], "float64"),
        ("mean", ["int64"], None),
        ("dot", ["float32", "float8_e4m3fn"], None),
        ("dot", ["int64", "uint64"], "float32"),
    ],
)
def test_against_exact_rationals(name, formats, dtype):
    operands = [sample(each, seed=k, specials=True) for k, each in enumerate(formats)]
    check(name, "exact", *operands, dtype=dtype)


def test_float64_products_and_means():
    a, b = np.random.default_rng(0).standard_normal((2, 30, 40))
    check("dot", "exact", a, b, initial=b[:, 0], where=a > -2)
    check("mean", "exact", a[:, :3])


def test_cancellation_across_the_whole_range_in_any_order():
    rng = np.random.default_rng(0)
    large = np.ldexp(rng.uniform(1, 2, 40_000), rng.integers(-1000, 1023, 40_000))
    x = np.concatenate([large, -large, [1.0, 2.0**-53, 5e-324]])  # just above a tie
    for _ in range(2):
        assert af.sum(rng.permutation(x), acc="exact") == 1 + 2.0**-52


@pytest.mark.parametrize("span", [1, 55, 200])
def test_long_sums_agree_with_fsum(span):
    rng = np.random.default_rng(span)
    x = np.ldexp(rng.uniform(-2, 2, (9000, 20)), rng.integers(0, span, (9000, 20)))
    assert af.sum(x.ravel(), acc="exact") == math.fsum(x.ravel())
    assert af.sum(x, 0, acc="exact").tolist() == [math.fsum(column) for column in x.T]


@pytest.mark.parametrize(("length", "axis"), [(3, 1), (8, 1), (3, 0)])
def test_short_rows_of_any_span_need_no_second_attempt(length, axis, monkeypatch):
    monkeypatch.setattr(plan, "_recover", lambda *args: pytest.fail("the call was run again"))
    rng = np.random.default_rng(length)
    x = np.ldexp(rng.uniform(-2, 2, (900, length)), rng.integers(-60, 60, (900, length)))
    x[:300, 1:3] = x[:300, :1] * [2.0**-53, 2.0**-170]  # near a tie
    x[:100, 0] = 2.0 ** np.floor(np.log2(abs(x[:100, 0])))
    got = af.sum(x if axis else x.T.copy(), axis, acc="exact")
    assert got.tolist() == [math.fsum(row) for row in x]


def test_a_long_total_keeps_enough_bits_for_its_mean():
    # Huge terms that cancel force the second attempt. The rest put the mean at or beside a tie.
    rows = [
        [2.0**1000, sign * 2.0**e * 5, sign * 2.0 ** (e - 53) * 5, nudge, -(2.0**1000)]
        for e in range(-900, -830)
        for sign in (1, -1)
        for nudge in (0, 5e-324, -5e-324)
    ]
    check("mean", "exact", np.array([*rows, [np.inf] * 5]))


def test_a_tie_is_broken_by_a_far_smaller_term():
    x = np.float32([[1, 2**-24, 2**-140], [1, 2**-24, 0], [1, 2**-24, -(2**-140)]])
    assert af.sum(x, 1, acc="exact").tolist() == [1 + 2**-23, 1, 1]


def test_integer_results_are_exact_or_raise():
    a = np.array([2**62, 2**62, 3])
    assert af.dot(a, np.array([2**40, -(2**40), 5]), acc="exact") == 15
    with pytest.raises(OverflowError, match="int64"):
        af.sum(a, acc="exact")
