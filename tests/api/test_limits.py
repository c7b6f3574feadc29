"""What is too large is refused, and what is kept stays bounded."""

import gc
import itertools
import sys
import weakref

import numpy as np
import pytest

import anyfold as af
from anyfold import ir
from anyfold.api import kernels
from anyfold.reducers.compose import tiled


@pytest.mark.parametrize("shape", [(1 << 58,), (1 << 31, 1 << 31)])
def test_an_output_that_cannot_be_allocated_raises(shape):
    x = np.broadcast_to(np.int8(1), shape)
    for too_large in (x, x.T, np.broadcast_to(np.ones((1, 2), "int8").T, (2, x.size // 2)).T):
        with pytest.raises(MemoryError):
            af.cast(too_large, "float64")
    with pytest.raises(MemoryError):
        af.sum(x[..., None], -1)


def test_an_intermediate_that_cannot_be_allocated_raises():
    x = np.broadcast_to(np.float32(1), (1 << 29, 1 << 29, 2))
    with pytest.raises(MemoryError):
        af.jit(lambda v: af.max(af.sum(v, 2) - af.max(af.sum(v, 2), 0)))(x)


def test_more_elements_than_can_be_counted_are_refused():
    x = np.broadcast_to(np.float32(1), 1 << 40)
    with pytest.raises(ValueError, match="too many elements"):
        af.jit(lambda a: af.sum(a[:, None] * a))(x)


def test_endless_arguments_are_refused():
    with pytest.raises(ValueError, match="1 to 65536"):
        af.formats.Table("endless", itertools.count())
    with pytest.raises(ValueError, match="at most 1024 reductions"):
        af.reduce(("sum",) * 2000, np.ones(3))


def test_a_run_so_long_that_its_loop_would_overflow_is_refused():
    x, plain = np.ones((3, 500)), af.Reducer("plain", identity=0, combine=lambda a, b: a + b)
    assert af.sum(x, 1, acc=af.Accumulator("float32", block=1 << 48)).tolist() == [500] * 3
    with pytest.raises(ValueError, match="at most"):
        af.Accumulator("float32", block=sys.maxsize)
    with pytest.raises(ir.LimitError, match="at most"):
        af.reduce(tiled(plain, sys.maxsize), x, 1)


@pytest.mark.parametrize(
    "view",
    [
        lambda v, short: ir.Iota([short, short]),
        lambda v, short: ir.Slice(v, 0, short, 6, 1),
        lambda v, short: ir.Repeat(v, 0, short, 2),
    ],
)
def test_a_length_that_comes_out_negative_is_refused(view):
    with pytest.raises(ValueError, match="negative"):
        af.jit(lambda v: af.sum(view(v, v.shape[0] - 9)))(np.ones(7))


def test_the_rank_is_limited_as_in_numpy():
    x = np.arange(8.0).reshape((2, 2, 2) + (1,) * 61).T
    np.testing.assert_array_equal(af.sum(x, -2), x.sum(-2))
    with pytest.raises(ir.IRTypeError, match="at most 64 axes"):
        af.jit(lambda v: v[None])(x)


def test_many_axes_that_do_not_merge():
    x = np.arange(2.0**16).reshape((2,) * 16)
    axes = tuple(range(0, 16, 2))
    np.testing.assert_array_equal(af.sum(x, axes), x.sum(axes))


def test_a_new_shape_compiles_nothing(monkeypatch):
    def sums(rows, columns):
        x = np.ones((rows, columns), "float32")
        return af.sum(x), af.sum(x, 0)[0], af.sum(x, 1)[0]

    sums(20, 30)
    monkeypatch.setattr(kernels.jit, "load", None)
    for rows, columns in ((9, 9), (77, 1001), (2003, 513)):
        assert sums(rows, columns) == (rows * columns, rows, columns)


def test_the_plans_for_old_shapes_are_let_go():
    double = af.jit(lambda v: v + v)
    x = np.ones(2000, "int8")
    for length in range(2, len(x)):
        double(x[:length])
    assert double.runner.cache_info().currsize < len(x) - 2


def test_a_dropped_function_is_freed_with_its_code():
    triple = af.jit(lambda v: v * 3 + 11)
    triple(np.ones(5, "int16"))
    (kernel,), _ = triple.prepare_call(np.ones(5, "int16")).runner.kept
    kernel = weakref.ref(kernel)
    del triple
    kernels.machine_kernel.cache_clear()
    gc.collect()
    assert kernel() is None


def test_deeply_nested_tuples_are_refused():
    x = nested = np.ones(3)
    for _ in range(5000):
        nested = nested, nested
    program = af.jit(lambda a, b=None: af.sum(x))
    for call in (program, program.specialize, af.sum):
        with pytest.raises(ValueError, match="nests more than 64 tuples"):
            call(nested)
    with pytest.raises(ValueError, match="nests more than 64 tuples"):
        program(x, b=nested)
