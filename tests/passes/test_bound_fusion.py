import numpy as np

import anyfold as af
from anyfold import ir
from anyfold.interpreter import interpret
from anyfold.passes.bound_fusion import bound_fusion
from anyfold.passes.fuse import fuse
from tests.passes.front import size, tensor

TOP = af.Reducer("top", identity=0, combine=ir.maximum)


def chain(length):
    def body(x):
        for step in range(length):
            x = (x * 3 - af.reduce(TOP, x, axis=step % 2, keepdims=True)) % 17
        return x

    return ir.function(body, tensor("n", "m", dtype="int64"))


def test_a_short_chain_is_left_whole():
    program = chain(5)
    assert bound_fusion(program) is program


def test_a_long_chain_fuses_to_linear_size_and_the_same_result():
    short, long = (fuse(bound_fusion(chain(length))) for length in (30, 300))
    assert size(long) < 12 * size(short)
    x = np.arange(12).reshape(3, 4)
    np.testing.assert_array_equal(interpret(short, x), interpret(chain(30), x))
