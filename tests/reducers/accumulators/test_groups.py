"""Steps that align a group of terms, and the tensor cores that are built of them."""

import numpy as np
import pytest

import anyfold as af
from anyfold import Accumulator
from tests.reducers.accumulators.reference import check, sample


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


def test_terms_are_truncated_before_they_are_added():
    a, b = np.float16([[2**10, 2**-7, 2**-7, 0]]), np.float16([[1], [2**-7], [2**-7], [0]])
    assert af.matmul(a, b, acc=af.tensor_core("v100", a.dtype)) == 2**10
    assert af.matmul(a, b, acc=af.tensor_core("a100", a.dtype)) == 2**10 + 2**-13


def test_initial_joins_the_first_group_unrounded():
    a, b = (af.cast(np.float32(x), "float8_e4m3fn") for x in ([[1]], [[-1]]))
    acc = Accumulator("float_e8m13", group=4, align=23)
    got = af.matmul(a, b, acc=acc, initial=np.float32([1 + 2**-20]))
    assert np.asarray(got).item() == 2**-20
