"""The array functions' options."""

import inspect

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anyfold as af
from anyfold import ir
from anyfold.reducers.catalogue import OPERATIONS
from anyfold.runtime import jit

X = np.random.default_rng(0).integers(-9, 9, (12, 20)).astype("float32")
ROW_SUMS = X.sum(1)


def built(name, *dtypes, **options):
    operands = [ir.Var("x", ir.TensorType((5, 5), af.dtype(dtype))) for dtype in dtypes]
    return getattr(af, name)(*operands, **options)


@pytest.mark.parametrize(
    ("dtype", "total", "real"),
    [
        ("bool", "int64", "float64"),
        ("int4", "int64", "float64"),
        ("uint8", "uint64", "float64"),
        ("float8_e4m3fn", "float32", "float32"),
        ("posit16", "float32", "float32"),
        ("posit32", "float64", "float64"),
        ("float_e10m5", "float64", "float64"),
    ],
)
def test_result_types(dtype, total, real):
    expected = dict.fromkeys(["sum", "prod", "norm1", "absmax"], total)
    expected |= dict.fromkeys(["mean", "var", "std", "norm2", "logsumexp"], real)
    expected |= {"min": dtype, "argmin": "int64", "count_nonzero": "int64", "all": "bool"}
    assert {name: built(name, dtype).dtype.name for name in expected} == expected
    assert built("dot", dtype, dtype).dtype.name == total


def test_two_operands_take_the_wider_result_type():
    assert built("matmul", "bfloat16", "posit32").dtype.name == "float64"
    assert built("matmul", "uint8", "int8").dtype.name == "int64"
    assert built("dot", "int8", "float16").dtype.name == "float64"


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_signature_lists_the_options_that_are_taken(name):
    listed = set(inspect.signature(getattr(af, name)).parameters)
    assert listed == {"x", "axis", "keepdims", "nan", "where", "out", *OPERATIONS[name].options}


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("sum", {"ddof": 1}, TypeError, "ddof= has no meaning for sum; it is for var, std$"),
        ("var", {"acc": "float16"}, TypeError, "for sum, prod, mean, norm1, norm2, dot, matmul$"),
        ("mean", {"initial": 1}, TypeError, "initial= has no meaning for mean"),
        ("sum", {"indices": True}, TypeError, "it is for min, max, absmax$"),
        ("argmax", {"alpha": 2}, TypeError, "alpha= has no meaning for argmax"),
        ("sum", {"weights": X}, TypeError, "unexpected keyword argument 'weights'"),
        ("total", {}, ValueError, "unknown reduction 'total'"),
        ("amax", {}, ValueError, "say 'max' or 'absmax'"),
        ("sum", {"axis": 2}, np.exceptions.AxisError, "out of bounds"),
        ("sum", {"axis": 1.0}, TypeError, "axis is an integer"),
        ("sum", {"nan": "skip"}, ValueError, "'propagate' or 'omit'"),
        ("sum", {"where": X}, TypeError, "where= must be bool"),
        ("sum", {"where": X[None] > 0}, ValueError, "where= has more axes"),
        ("sum", {"initial": X}, ValueError, "initial= has more axes"),
        ("sum", {"alpha": X}, ValueError, "single number"),
        ("sum", {"beta": 1}, ValueError, "out="),
        ("var", {"ddof": "1"}, TypeError, "ddof= must be a number"),
        ("max", {"initial": 1, "indices": True}, ValueError, "initial= has no index"),
    ],
)
def test_bad_options(name, options, error, message):
    with pytest.raises(error, match=message):
        af.reduce(name, X, **options)


def test_upper_case_names():
    upper = "ADD", "MUL", "MIN", "MAX", "AMAX", "AVG", "NORM1", "NORM2"
    lower = "sum", "prod", "min", "max", "absmax", "mean", "norm1", "norm2"
    for pair in zip(upper, lower, strict=True):
        x = ir.Var("x", ir.TensorType((5,), af.dtype("float32")))
        assert ir.structural_equal(*(ir.Function([x], af.reduce(name, x)) for name in pair))


def test_several_reductions_are_one_loop_nest():
    function = af.jit(lambda x: af.reduce(("min", "max", "mean", "var"), x, ddof=1))
    np.testing.assert_allclose(function(X), [X.min(), X.max(), X.mean(), X.var(ddof=1)], 1e-6)
    merged = function.specialize(X).stages["merge_sweeps"]
    nodes = ir.walk(merged.body, lambda node: not isinstance(node, ir.Fold))
    assert sum(isinstance(node, ir.Sweep) for node in nodes) == 1


def test_masks_where_and_nan_combine():
    x = np.ma.array([[1, 2, np.nan, 8, 16], [1, 2, 4, 8, 16]], mask=[[1, 0, 0, 0, 0], [0] * 5])
    assert af.mean(x, 1, where=np.arange(5) < 4, nan="omit").tolist() == [5, 3.75]
    assert af.dot(x[1], np.ma.masked_greater(x.data[1], 2)) == 5


def test_an_initial_value_that_loses_is_not_rounded():
    posits = af.cast(np.array([-3, 2]), "posit8")
    assert float(af.max(posits, initial=-np.inf)) == 2
    assert float(af.min(posits, initial=np.inf)) == -3
    assert float(af.max(np.array([-np.inf]), initial=1, dtype="posit8")) == 1
    assert af.min(np.uint8([3, 2]), initial=1000) == 2


def test_initial():
    assert_array_equal(af.sum(X, 1, initial=X[:, 0]), ROW_SUMS + X[:, 0])
    assert af.sum(np.array([1.5e308, 1.5e308]), initial=-1.5e308) == 1.5e308
    assert af.sum(np.array([2**63 - 1, 1]), initial=-1) == 2**63 - 1
    assert_array_equal(af.max(X, 1, where=X > 7, initial=-2), X.max(1, where=X > 7, initial=-2))
    assert af.min(np.zeros(0, "int8"), initial=5) == 5
    with pytest.raises(ValueError, match="whole number"):
        af.sum(np.array([1, 2]), initial=0.5)


def test_alpha_and_beta_are_arguments_of_one_kernel(monkeypatch):
    out = np.ones(12, "float32")
    assert af.sum(X, 1, alpha=2, beta=1, out=out) is out
    monkeypatch.setattr(jit, "load", None)
    af.sum(X, 1, alpha=0.5, beta=-3, out=out)
    assert_array_equal(out, 0.5 * ROW_SUMS - 3 * (2 * ROW_SUMS + 1))


def test_a_beta_of_zero_ignores_out():
    assert_array_equal(af.sum(X, 1, beta=0, out=np.full(12, np.nan, "float32")), ROW_SUMS)


def test_alpha_and_beta_come_before_the_rounding():
    x, out = np.array([256, 1], "float32"), np.array(-256, ml_dtypes.bfloat16)
    assert af.sum(x, beta=1, out=out) == 1
    assert af.sum(x, beta=2**-70, out=out) == 258  # a hair above a midpoint


def test_whole_factors_keep_integers_exact():
    x = np.array([2**62, 1])
    assert af.sum(x, alpha=3, beta=-2, out=np.array(2**62)) == 2**62 + 3
    assert af.sum(np.array([3, 4]), alpha=0.25, beta=1, out=np.array(0)) == 2
    assert af.sum(x, acc="exact", alpha=-1) == -(2**62) - 1
    with pytest.raises(OverflowError):
        af.sum(x, alpha=2, beta=1, out=np.array(0))


def test_dtype_rounds_once():
    # In float32 this sum is a midpoint of bfloat16, which would then go down.
    assert af.sum(np.array([1, 2**-8, 2**-30], "float32"), dtype="bfloat16") == 1 + 2**-7
    with pytest.raises(OverflowError, match="int8"):
        af.sum(np.array([100, 100]), dtype="int8")


def test_each_result_takes_the_format_of_its_out():
    outs = (np.zeros(12, ">f8"), np.zeros(12, "int64")), np.zeros(24, "int16")[::2]
    assert af.reduce(("max", "argmin"), X, 1, indices=True, out=outs) is outs
    assert_array_equal([*outs[0], outs[1]], [X.max(1), X.argmax(1), X.argmin(1)])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"axis": 0}, ValueError, r"out has shape \(12,\), but the result has shape \(20,\)"),
        ({"axis": 1, "dtype": "float64"}, TypeError, "disagrees with out"),
    ],
)
def test_a_bad_call_leaves_out_untouched(options, error, message):
    out = np.ones(12, "float32")
    with pytest.raises(error, match=message):
        af.sum(X, out=out, **options)
    assert out.all()


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9,), (9,)),
        ((4, 9), (9,)),
        ((9,), (2, 9, 5)),
        ((3, 1, 4, 9), (2, 9, 20)),
        ((4, 1), (1, 5)),
        ((4, 0), (0, 5)),
    ],
)
def test_matmul_broadcasts_like_numpy(left, right):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, left).astype("int8"), rng.integers(0, 99, right).astype("uint16")
    assert_array_equal(af.matmul(a, b), a.astype("int64") @ b.astype("int64"), strict=True)


def test_matmul_of_two_formats_with_options():
    a, b, c = af.cast(X, "posit8"), af.cast(X, "bfloat16").T, X[:, :12]
    out = af.matmul(a, b, initial=c, alpha=2, out=np.empty((12, 12)))
    assert_array_equal(out, 2 * (X @ X.T + c))


@pytest.mark.parametrize(("a", "b"), [(X, X), (X[:, :1], X), (X, X[0, :1]), (X, X[0, 0])])
def test_matmul_refuses_shapes_that_do_not_fit(a, b):
    with pytest.raises(ValueError, match="matmul needs"):
        af.matmul(a, b)


def test_dot_broadcasts():
    assert_array_equal(af.dot(X, X[:, :1], axis=0, keepdims=True), X[:, :1].T @ X)


def test_axes_may_be_an_array():
    assert af.sum(np.ones((2, 3)), axis=np.array([0, 1])) == 6
    assert af.sum(np.ones((2, 3)), axis=np.array(1)).tolist() == [3, 3]


def test_a_broadcast_out_is_refused():
    out = np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,))
    with pytest.raises(ValueError, match="broadcast"):
        af.sum(np.ones((2, 3)), axis=0, out=out)
