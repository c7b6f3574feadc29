"""Users' reducers, and kernels against the interpreter."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anyfold as af
from anyfold import ir
from anyfold.interpreter import interpret
from anyfold.reducers.catalogue import OPERATIONS

SUM = af.Reducer("sum", identity=0, combine=lambda a, b: a + b)
MAX = af.Reducer("max", identity=-(2**62), combine=ir.maximum)


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-50, 50, shape)


def test_finish_takes_the_count():
    cubes = af.Reducer(
        "cubes",
        identity=0,
        lift=lambda v: v * v * v,
        combine=lambda a, b: a + b,
        finish=lambda s, n: s / n,
    )
    x = whole_numbers(300, 40).astype(float)
    assert_array_equal(af.reduce(cubes, x, axis=0), (x**3).mean(0))
    assert_array_equal(af.reduce(cubes, x, axis=0, where=x > 0), (x**3).mean(0, where=x > 0))


def test_tuple_state_with_an_index_is_vectorised_and_split():
    moment = af.Reducer(
        "moment",
        identity=(0, 0),
        lift=lambda value, index: (value * index, value),
        combine=lambda a, b: (a[0] + b[0], a[1] + b[1]),
    )
    x = whole_numbers(700, 300).T
    function = af.jit(lambda x: af.reduce(moment, x))
    assert function(x) == ((x.ravel() * np.arange(x.size)).sum(), x.sum())
    assert " x i64>" in function.specialize(x).llvm_ir


def test_a_small_array_for_a_state():
    histogram = af.Reducer(
        "histogram",
        identity=np.zeros(4, "int32"),
        lift=lambda value: [value % 4 == k for k in range(4)],
        combine=lambda a, b: [x + y for x, y in zip(a, b, strict=True)],
    )
    x = whole_numbers(1000)
    assert_array_equal(af.reduce(histogram, x), np.bincount(x % 4))


def test_a_tile_reads_its_run_twice():
    def summarise(run):
        peak = run.reduce(MAX)
        return peak, run.reduce(SUM, (run.value == peak).astype("int64"))

    def combine(a, b):
        peak = ir.maximum(a[0], b[0])
        return peak, ir.where(a[0] == peak, a[1], 0) + ir.where(b[0] == peak, b[1], 0)

    ties = af.Reducer(
        "ties",
        identity=(-(2**62), 0),
        lift=lambda value: (value, 1),
        combine=combine,
        finish=lambda state: state[1],
        tile=summarise,
    )
    x = whole_numbers(20, 5000)
    for axis in (0, 1):
        expected = (x == x.max(axis, keepdims=True)).sum(axis)
        assert_array_equal(af.reduce(ties, x, axis), expected)
    assert_array_equal(af.reduce(ties, x, 1, where=x < 0), (x == -1).sum(1))


def test_only_the_outputs_that_fail_are_retried():
    careful = af.Reducer("wide", identity=0, lift=lambda v: v * 0 - 1, combine=lambda a, b: a + b)
    hopeful = af.Reducer(
        "hopeful", identity=0, combine=lambda a, b: a + b, retry=(lambda s, n: s > n, careful)
    )
    x = np.repeat([[0], [1], [2]], 100, axis=1)
    assert af.reduce(hopeful, x, 1).tolist() == [0, 100, -100]


def pairwise(combine, values):
    while len(values) > 1:
        values = [*map(combine, values[::2], values[1::2]), *values[len(values) // 2 * 2 :]]
    return values[0]


@pytest.mark.parametrize("order", ["sequential", "pairwise"])
def test_an_order_is_kept(order):
    adder = af.Reducer(order, identity=0, combine=lambda a, b: a + b, order=order)
    fold = pairwise if order == "pairwise" else functools.reduce
    x = np.random.default_rng(0).normal(size=(77, 40)).astype("float32")
    assert_array_equal(af.reduce(adder, x, 0), fold(np.add, list(x)))


def test_it_joins_built_in_reductions_and_takes_their_options():
    x = whole_numbers(100)
    assert af.reduce((SUM, "max"), x, alpha=2) == (2 * x.sum(), 2 * x.max())
    with pytest.raises(TypeError, match="initial= has no meaning for sum; it is for sum, prod"):
        af.reduce(SUM, x, initial=1)


def test_a_state_keeps_its_type():
    drifting = af.Reducer("drifting", identity=0, combine=lambda a, b: (a + b) / 2)
    with pytest.raises(ir.IRTypeError, match=r"combine of Reducer\('drifting'\) gives float64"):
        af.reduce(drifting, whole_numbers(10))


@pytest.mark.parametrize(("seed", "name"), list(enumerate(OPERATIONS)))
def test_kernels_agree_with_the_interpreter(seed, name):
    rng = np.random.default_rng(seed)
    dtype = rng.choice(["float16", "float32", "float64", "int8", "uint32"])
    shape = tuple(rng.choice([2, 3, 11], rng.integers(2, 4)).tolist())
    axes = tuple(rng.permutation(len(shape))[: rng.integers(1, 3)].tolist())
    values = (rng.random(shape[::-1]) * 2).astype(dtype).T
    keep = rng.random(shape) < 0.8 if seed < 8 else np.ones(shape, bool)
    x, where = (ir.Var("x", ir.TensorType(shape, af.dtype(each.dtype))) for each in (values, keep))
    function = ir.Function(
        [x, where], af.reduce(name, x, axes, where=where, keepdims=seed % 2 == 0)
    )
    got, expected = af.compile(function)(values, keep), interpret(function, values, keep)
    tolerance = 4 * np.finfo(got.dtype).eps if got.dtype.kind == "f" else 0
    np.testing.assert_allclose(got, expected, rtol=tolerance, strict=True)


def test_a_retry_need_not_take_the_count():
    peak = af.Reducer("peak", identity=0, combine=ir.maximum)
    small = af.Reducer("small", identity=0, combine=np.add, retry=(lambda s: s > 5, peak))
    assert af.reduce(small, np.array([[1, 2], [3, 4]]), axis=1).tolist() == [3, 4]


@pytest.mark.parametrize("part", ["combine", "lift", "finish", "step", "tile", "retry", "on_empty"])
def test_a_part_of_the_wrong_kind_is_named(part):
    with pytest.raises((TypeError, ValueError), match=part):
        af.Reducer("wrong", **{"identity": 0, "combine": np.add, part: 3})


def test_none_is_the_default_of_each_optional_part():
    nothing = dict.fromkeys(["lift", "finish", "step", "order", "tile", "retry"])
    assert af.reduce(af.Reducer("plus", identity=0, combine=np.add, **nothing), [1, 2]) == 3


def test_a_reducer_cannot_use_the_program_around_it():
    def scaled_sum(x, factor):
        scaled = af.Reducer("scaled", identity=0, lift=lambda v: v * factor, combine=np.add)
        return af.reduce(scaled, x)

    with pytest.raises(TypeError, match="program around it"):
        af.jit(scaled_sum)(np.ones(3), 2.0)


def test_where_chooses_between_whole_states():
    top = af.Reducer(
        "top",
        identity=(-np.inf, -1),
        lift=lambda value, index: (value, index),
        combine=lambda a, b: ir.where(a[0] > b[0], a, b),
    )
    assert af.reduce(top, np.array([1.0, 7, 3])) == (7, 1)
