"""Reductions, products and programs on block-scaled tensors."""

import math
import tracemalloc

import numpy as np
import pytest

import anyfold as af
from anyfold.formats import Block
from tests.ops.blocks import sample

X = sample(37, 167)
FORMATS = ["mxfp4", "nvfp4", Block("int8", (8, 24))]
REFERENCES = {
    "sum": np.sum,
    "norm2": lambda x, axis: np.sqrt(np.sum(x * x, axis)),
    "var": np.var,
    "min": np.min,
    "argmax": np.argmax,
    "logsumexp": lambda x, axis: np.logaddexp.reduce(x, axis),
}


def huge():
    """Values beyond float32, whose sum is not."""
    codes = np.zeros((2, 64), "uint8")
    codes[:, [0, 1, 2, 32]] = 0x78, 0x7E, 0xFE, 0xF8  # 256, 448, -448 and -256
    codes[:, 3] = 0x30  # 0.5
    return af.from_bits(codes, "mxfp8_e4m3", scales=np.array([[254] * 2, [127] * 2], "uint8"))


@pytest.mark.parametrize(
    ("fmt", "axis"), [*((fmt, 1) for fmt in FORMATS), ("mxfp4", 0), ("mxfp8_e5m2", None)], ids=str
)
def test_reductions_give_float32(fmt, axis):
    q = af.cast(X, fmt)
    values = np.asarray(q)
    for name, reference in REFERENCES.items():
        result = af.reduce(name, q, axis)
        assert result.dtype == ("int64" if name == "argmax" else "float32")
        slack = 2**-20 * np.abs(values).sum(axis) if name == "sum" else 0
        expected = reference(values, axis)
        assert np.all(np.abs(result - expected) <= 2**-19 * np.abs(expected) + slack), name


def test_views_and_options():
    q = af.cast(X, "mxfp4")[3::2, 32:].T
    values = np.asarray(af.cast(X, "mxfp4"))[3::2, 32:].T
    least, (greatest, place) = af.min(q, 1), af.reduce("max", q, 0, indices=True)
    assert least.tolist() == values.min(1).tolist()
    assert (greatest.tolist(), place.tolist()) == (
        values.max(0).tolist(),
        values.argmax(0).tolist(),
    )
    out = np.empty(())
    assert af.sum(q, where=values > 0, out=out) == values[values > 0].sum()


def test_a_nan_scale_spoils_its_block():
    x = np.ones((2, 64), "float32")
    x[0, 40] = np.nan
    q = af.cast(x, "mxfp4")
    np.testing.assert_array_equal(af.sum(q, 1), [np.nan, 64])
    assert af.sum(q, 1, nan="omit").tolist() == [32, 64]


def test_nothing_overflows_on_the_way():
    assert af.sum(huge(), 1).tolist() == [2.0**126, 0.5]
    assert af.argmax(huge(), 1).tolist() == [1, 1]
    assert af.max(huge(), 1, dtype="float64").tolist() == [448 * 2.0**127, 448]


def test_nothing_underflows_on_the_way():
    ones = np.full((1, 512), 0x22, "uint8")
    scales = np.full((1, 64), 0x28, "uint8")  # a quarter
    q = af.from_bits(ones, "nvfp4", scales=scales, tensor_scale=2.0**-149)
    assert af.sum(q) == 2.0**-141


def test_values_are_exact_where_float32_would_round_them():
    scales = np.array([1 + 2**-23, 3 + 2**-21], "float32")
    q = af.from_bits(np.array([3, 1], "int8"), Block("int8", 1), scales=scales)
    values = np.asarray(q)
    assert values[0] < values[1] and np.float32(values[0]) == np.float32(values[1])
    assert af.argmax(q) == 1
    assert af.var(q) == values.var()
    assert af.min(q, dtype="float64") == values[0]
    assert af.dot(q, np.array([1, -1], "float32")) == values[0] - values[1]


def test_accumulators_see_exact_terms():
    q = af.cast(X[0], "nvfp4")
    total = af.sum(q, acc="exact")
    assert total.dtype == np.float32 and total == np.float32(math.fsum(np.asarray(q)))
    assert af.sum(q, acc="bfloat16") == af.sum(np.asarray(q), acc="bfloat16")


@pytest.mark.parametrize("fmt", ["mxfp4", "nvfp4"])
def test_products(fmt):
    q = af.cast(X, fmt)
    values = np.asarray(q)
    for a, b, expected, size in [
        (q, X[0], values @ X[0], np.abs(values) @ np.abs(X[0]) * 2**-36),
        (q, q.T, values @ values.T, np.abs(values) @ np.abs(values.T) * 2**-20),
    ]:
        result = af.matmul(a, b)
        assert result.dtype == np.float32
        assert np.all(np.abs(result - expected) <= size + np.spacing(np.abs(result)) / 2)


def test_a_float64_operand_gives_float64():
    q = af.cast(X[0], "nvfp4")
    assert af.dot(q, np.eye(1, 167)[0]) == np.asarray(q)[0]


def test_programs_see_float32_and_can_ask_for_more():
    q = af.cast(X, "nvfp4")
    doubled, exact = af.jit(lambda x: (x * 2, x.astype("float64")))(q)
    np.testing.assert_array_equal(doubled, np.asarray(q, "float32") * 2, strict=True)
    np.testing.assert_array_equal(exact, np.asarray(q), strict=True)
    assert af.jit(lambda x: af.sum(x.T, 0))(huge()).tolist() == [2.0**126, 0.5]


def test_a_users_reducer():
    cubes = af.Reducer("cubes", identity=0, lift=lambda v: v * v * v, combine=lambda a, b: a + b)
    result = af.reduce(cubes, af.cast(np.arange(4, dtype="float32"), "mxfp4"))
    assert result.dtype == np.float32 and result == 36


def test_no_widened_copy_is_made():
    q = af.cast(np.tile(X[:, :160], (100, 1)), "mxfp4")
    af.sum(q, 1)
    tracemalloc.start()
    af.sum(q, 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < q.nbytes / 4
