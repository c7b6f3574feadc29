"""Fusion, and the merging of the sweeps that it makes siblings."""

import tracemalloc

import numpy as np
import pytest

import anyfold as af
from anyfold import ir
from anyfold.passes.contents import sweeps_in


def softmax(x):
    e = ir.exp(x - af.max(x, axis=-1, keepdims=True))
    return e / af.sum(e, axis=-1, keepdims=True)


def standardise(x):
    return (x - af.mean(x, -1, keepdims=True)) / af.std(x, -1, keepdims=True)


def cosine(x):
    a, b = x[:, :-1], x[:, 1:]
    return af.sum(a * b, -1) / ir.sqrt(af.sum(a * a, -1) * af.sum(b * b, -1))


def centre_both_ways(x):
    return x - af.mean(x, 0, keepdims=True) - af.mean(x, 1, keepdims=True)


def sweeps_of_each_nest(function, x):
    program = af.jit(function).specialize(x).stages["merge_sweeps"]
    nests = [node for node in ir.walk(program) if isinstance(node, ir.Map)]
    return [len(sweeps_in(nest.function.body)) for nest in nests]


@pytest.mark.parametrize(
    ("function", "sweeps"),
    [
        (softmax, [2]),
        (standardise, [1]),
        (cosine, [1]),
        (centre_both_ways, [1, 1]),
        (lambda x: ir.tanh(x) * 2 + x, [0]),
    ],
)
def test_how_often_a_program_reads_its_rows(function, sweeps):
    assert sweeps_of_each_nest(function, np.ones((20, 30), "float32")) == sweeps


@pytest.mark.parametrize("function", [softmax, standardise, cosine, centre_both_ways])
def test_there_is_no_full_size_temporary(function):
    x, compiled = np.random.default_rng(0).normal(size=(1000, 1000)), af.jit(function)
    compiled(x)
    tracemalloc.start()
    result = compiled(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - result.nbytes < x.nbytes / 16


@pytest.mark.parametrize("order", "CF")
def test_softmax_with_its_exponentials_parked_in_the_result(order):
    compiled = af.jit(softmax)
    for shape in [(9, 9), (100, 17), (11, 64), (10, 5001), (50, 3)]:
        x = np.random.default_rng(1).normal(size=shape).copy(order)
        e = np.exp(x - x.max(-1, keepdims=True))
        np.testing.assert_allclose(compiled(x), e / e.sum(-1, keepdims=True), rtol=1e-14)
