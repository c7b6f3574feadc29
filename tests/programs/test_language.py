"""The language as a user meets it: through af.compile and af.jit, down to machine code."""

import numpy as np
import pytest

import anyfold as af
from anyfold import ir
from anyfold.ir import limits
from tests.passes.front import tensor
from tests.programs.generator import GREATEST_ODD

T, S = ir.TypeVar("T", "dtype"), ir.TypeVar("S", "shape")
ROWS = np.array([[1, 7], [5, 5], [-2, 2]], np.float32)


def test_one_function_serves_any_dtype_and_shape():
    a, b = (ir.Var(name, ir.TensorType(S, T)) for name in "ab")
    distance = af.compile(ir.Function([a, b], af.max(abs(a - b)), [S, T]))
    assert distance(ROWS, ROWS[::-1]) == 5
    assert float(distance(*af.cast(ROWS[:2], "posit8"))) == 4
    with pytest.raises(ir.IRTypeError, match=r"b has type Tensor\[S, T\].*float64"):
        distance(ROWS, ROWS.astype(float))
    with pytest.raises(ValueError, match="axis 0 of b has length 2"):
        distance(ROWS, ROWS[:2])


def test_an_expression_of_dimensions_is_checked_at_the_call():
    program = ir.function(lambda a, b: a + b[::2], tensor("n"), tensor(ir.dim("n") * 2))
    assert af.compile(program)(ROWS[:, 0], ROWS.ravel()).tolist() == [2, 10, -4]
    with pytest.raises(ValueError, match=r"length 3, but must be \(n \* 2\) = 6"):
        af.compile(program)(ROWS[:, 0], ROWS[:, 1])


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_data_type_is_a_reducers_state_across_lanes_and_threads(axis):
    values = np.random.default_rng(0).integers(-1000, 1000, (700, 300))
    values[3], values[:, 5] = 2, 4
    odd = np.ma.masked_array(values, values % 2 == 0).max(axis)
    np.testing.assert_array_equal(af.reduce(GREATEST_ODD, values, axis), np.ma.filled(odd, 0))


def test_only_the_arm_that_is_taken_writes_or_raises():
    @af.jit
    def scaled(x, limit):
        def body(cell):
            rescale = ir.write(cell, ir.check(x > 0, ValueError, "not positive", x / limit))
            return ir.sequence(ir.if_else(af.max(x) > limit, rescale, ()), ir.read(cell))

        return ir.ref(x, body)

    assert scaled(ROWS[1], 2).tolist() == [2.5, 2.5]
    assert scaled(ROWS[2], 2).tolist() == [-2, 2]
    with pytest.raises(ValueError, match="not positive"):
        scaled(ROWS[2], 1)


def test_a_users_pass_may_use_the_whole_language():
    def squared(function):
        return function.replace(body=ir.let(function.body, ir.function(lambda v: v * v)))

    assert af.jit(af.max, passes=[squared])(ROWS) == 49


def test_a_long_chain_of_views_does_not_exhaust_the_stack():
    @af.jit
    def shuffled(x):
        for _ in range(600):
            x = x[::-1].T
        return x

    np.testing.assert_array_equal(shuffled(ROWS), ROWS)


def test_a_program_that_lowers_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOWERED_SIZE", 50)
    with pytest.raises(ir.LimitError, match="once its formats and functions are lowered"):
        af.jit(lambda x: ir.exp(x.astype("posit16")))(ROWS)
