"""The schedule of matrix products, at every edge. Small integers make the sums exact."""

import itertools

import numpy as np
import pytest

import anyfold as af
from anyfold import ir

SIDES = [9, 17, 32, 33, 48, 65, 128, 131]
ORDERS = {
    "plain": lambda a, b: (a, b),
    "second transposed": lambda a, b: (a, b.T.copy().T),
    "first transposed": lambda a, b: (a.T.copy().T, b),
    "far apart and backward": lambda a, b: (a.repeat(9, 1)[:, ::9], b[::-1, ::-1]),
}


def matrices(rows, inner, columns, dtype="float32"):
    rng = np.random.default_rng(0)
    return (rng.integers(-6, 7, shape).astype(dtype) for shape in ((rows, inner), (inner, columns)))


@pytest.mark.parametrize("order", ORDERS)
def test_every_edge_matches_numpy(order):
    for sides in itertools.product(SIDES, repeat=3):
        a, b = ORDERS[order](*matrices(*sides))
        np.testing.assert_array_equal(af.matmul(a, b), a @ b)


def test_batches_broadcast_and_start_from_initial():
    a, b = matrices(60, 300, 70, "int8")
    a, b = a.reshape(3, 1, 20, 300), b.reshape(2, 300, 35)
    c = np.arange(35)
    np.testing.assert_array_equal(af.matmul(a, b, initial=c), a.astype(int) @ b + c)


def test_weights_in_blocks():
    a, b = matrices(11, 200, 37)
    weights = af.cast(b.T.copy(), "mxfp4")
    np.testing.assert_array_equal(af.matmul(a, weights.T), a @ np.asarray(weights).T)


@pytest.mark.parametrize(
    "options",
    [{"block": 7}, {"block": 200, "outer": "float32"}, {"rounding": "stochastic"}],
    ids=str,
)
def test_ordered_folds_give_what_a_few_lines_alone_do(options):
    acc = af.Accumulator("bfloat16", **options)
    a, b = matrices(10, 450, 40)
    np.testing.assert_array_equal(af.matmul(a, b, acc=acc)[:5], af.matmul(a[:5], b, acc=acc))


def test_the_nearest_of_each_pair_by_an_indexed_fold():
    a, b = matrices(13, 150, 35)
    nearest = af.jit(lambda a, b: af.argmin(abs(a[:, :, None] - b), axis=1))
    np.testing.assert_array_equal(nearest(a, b), abs(a[:, :, None] - b).argmin(1))


def test_more_shared_values_than_a_stage_takes():
    def terms(a, b):
        return sum((a[:, :, None] + n) * (b - n) for n in range(12))

    a, b = matrices(9, 20, 10)
    np.testing.assert_array_equal(af.jit(lambda *x: af.sum(terms(*x), 1))(a, b), terms(a, b).sum(1))


def test_operands_are_decoded_outside_the_loop_of_products():
    a, b = (af.cast(x, "posit8") for x in matrices(9, 9, 9))
    kernel = af.jit(lambda a, b: af.matmul(a, b)).specialize(a, b).stages["lower_to_loops"]

    def holds(root, test):
        return any(map(test, ir.walk(root)))

    loops = [node for node in ir.walk(kernel) if isinstance(node, ir.For)]
    innermost = [x for x in loops if not holds(x.body, lambda node: isinstance(node, ir.For))]
    products = [x for x in innermost if holds(x, lambda n: getattr(n, "name", 0) == "multiply_add")]
    assert products
    assert not holds(ir.Block(products), lambda n: isinstance(n, ir.Load) and n.of.itemsize == 1)
