"""Steps that align a group of terms, and the tensor cores that are built of them."""

import itertools

import numpy as np
import pytest

import anyfold as af
from anyfold import Accumulator
from tests.reducers.accumulators.reference import check, emulate, numbers, sample, spelled


@pytest.mark.parametrize(
    ("gpu", "dtype"), [("v100", "float16"), ("h100", "bfloat16"), ("h100", "float8_e4m3fn")]
)
def test_tensor_cores(gpu, dtype):
    a, b = (sample(dtype, (40, 70), seed, specials=seed) for seed in (0, 1))
    check("dot", af.tensor_core(gpu, dtype), a, b, initial=sample("float32")[:, 0])


@pytest.mark.parametrize(
    ("acc", "formats"),
    [
        (Accumulator("float16", group=4, align=25, rounding="down"), ["float16", "float8_e5m2"]),
        (Accumulator("float32", group=3, align=60), ["float64", "int64"]),
        (Accumulator("int32", group=8, align=5), ["int8", "posit8"]),
        (Accumulator("float_e8m13", group=4, align=13, block=6, outer="float32"), ["bfloat16"] * 2),
    ],
    ids=str,
)
def test_groups_of_other_formats(acc, formats):
    check("dot", acc, *(sample(dtype, seed=k) for k, dtype in enumerate(formats)))


def test_elements_left_out_keep_their_places_in_groups():
    rng = np.random.default_rng(0)
    x, acc = rng.standard_normal((30, 22), np.float32), Accumulator("float32", group=4, align=9)
    check("sum", acc, x, where=rng.random(x.shape) < 0.4, initial=x[:, 0])


@pytest.mark.parametrize(("gpu", "dtype"), [("h100", "float16"), ("ada", "float8_e4m3fn")])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_matrix_product_has_the_same_bits_at_every_edge(gpu, dtype, transposed):
    acc, formats = af.tensor_core(gpu, dtype), [af.dtype(dtype)] * 2
    rng = np.random.default_rng(0)
    for rows, inner, columns in ((9, 9, 9), (131, 141, 67)):
        a, b = (af.cast(rng.normal(size=(n, inner)), dtype) for n in (rows, columns))
        c = rng.standard_normal((rows, columns), np.float32)
        got = np.asarray(af.matmul(a, b.T if transposed else b.T.copy(), acc=acc, initial=c))
        for i in (0, 3, 4, rows // 2, rows - 1):
            for j in (0, 31 % columns, 32 % columns, columns - 1):
                pair, (first,) = [numbers(a[i]), numbers(b[j])], numbers(c[i, j : j + 1])
                wanted = emulate("dot", acc, pair, formats, None, first)
                assert spelled(numbers(got[i, j : j + 1])) == spelled([wanted])


def test_counts_at_the_ends_of_an_int32():
    nearly_two = np.float16(2 - 2**-10)
    a = np.outer([1, -1, 1, -1], np.full(16, nearly_two)).astype(np.float16)
    initial = np.float32([2 - 2**-23, -2 + 2**-23, -1.5, 1.5])
    check("dot", af.tensor_core("h100", a.dtype), a, abs(a), initial=initial)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_each_value_out_of_range_is_noticed_alone(dtype):
    acc, limits = af.tensor_core("h100", dtype), af.dtype(dtype).limits
    ends = [0, 1, limits.quantum, limits.smallest_normal**0.5, limits.max, np.inf, np.nan]
    for x, y, first in itertools.product(ends, ends, [0, 1e-45, 1e-35, 1, 3e38, -np.inf]):
        a, b = (af.cast(np.float64([[each] + [0] * 16]), dtype) for each in (x, y))
        check("dot", acc, a, b, initial=np.float32([first]))


def test_a_total_that_cancels_to_almost_nothing_outlasts_zeros():
    a = af.cast(np.float64([[2.0**-49, -(2.0**-49), 2.0**-70] + [0] * 40]), "bfloat16")
    check("dot", af.tensor_core("h100", a.dtype), a, af.cast(np.full((1, 43), 2.0**-49), a.dtype))


def test_terms_are_truncated_before_they_are_added():
    a, b = np.float16([[2**10, 2**-7, 2**-7, 0]]), np.float16([[1], [2**-7], [2**-7], [0]])
    assert af.matmul(a, b, acc=af.tensor_core("v100", a.dtype)) == 2**10
    assert af.matmul(a, b, acc=af.tensor_core("a100", a.dtype)) == 2**10 + 2**-13


def test_initial_joins_the_first_group_unrounded():
    a, b = (af.cast(np.float32(x), "float8_e4m3fn") for x in ([[1]], [[-1]]))
    acc = Accumulator("float_e8m13", group=4, align=23)
    got = af.matmul(a, b, acc=acc, initial=np.float32([1 + 2**-20]))
    assert np.asarray(got).item() == 2**-20
