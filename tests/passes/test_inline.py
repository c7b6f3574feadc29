import numpy as np
import pytest

from anyfold import ir
from anyfold.ops.reductions import reduce
from anyfold.passes.inline import inline
from anyfold.reducers import Reducer
from tests.passes.front import lower, run, tensor

X = np.arange(4, dtype=np.float32)


def test_lets_calls_and_tuples_go():
    pair = ir.function(lambda v: (v * v, v))
    program = ir.function(lambda x: ir.let(pair(x)[0], lambda y: y + y), "float32")
    assert ir.structural_equal(inline(program), ir.function(lambda x: x * x + x * x, "float32"))


def test_a_node_is_copied_only_when_its_own_variables_change():
    x = ir.Var("x", "float32")
    captured = ir.exp(x)
    scale = ir.function(lambda v: v * captured, "float32")
    result = inline(ir.Function([x], scale(x) + scale(x + 1)))
    assert sum(isinstance(node, ir.Intrinsic) for node in ir.walk(result)) == 1


def test_a_variable_may_be_bound_twice():
    x, y = ir.Var("x", "float32"), ir.Var("y", "float32")
    shared = y + 1
    assert run(ir.Function([x], ir.Let(y, x, ir.Let(y, shared * 10, shared) + shared)), X[1]) == 23


def test_a_function_keeps_the_value_that_it_captured():
    x, y = ir.Var("x", "float32"), ir.Var("y", "float32")
    body = ir.Let(y, x, ir.let(ir.Function([], y), lambda f: ir.Let(y, x + 5, f() + y)))
    assert run(ir.Function([x], body), X[1]) == 7


@pytest.mark.parametrize(("choice", "expected"), [(0, 4), (1, 9), (2, -3)])
def test_a_function_may_be_chosen_at_run_time(choice, expected):
    f, g, h = (ir.function(body) for body in (lambda v: v + 1, lambda v: v * v, lambda v: -v))
    program = ir.function(lambda c, x: ir.if_else(c == 0, f, ir.if_else(c == 1, g, h))(x))
    assert run(program, choice, X[3]) == expected


def test_the_functions_of_a_fold_stay_but_are_inlined_into():
    add = ir.function(lambda a, b: ir.let(a + b, lambda total: total), "float32", "float32")
    total = Reducer("total", identity=0, combine=add)
    assert run(ir.function(lambda x: reduce(total, x), tensor("n")), X) == 6


def test_references_must_be_lowered_first():
    with pytest.raises(ir.CompilerError, match="lower_references"):
        inline(ir.function(lambda x: ir.ref(x, ir.read), "int8"))


@pytest.mark.parametrize("body", [ir.Option.some, ir.RefCreate, lambda x: ir.Function([], x)])
def test_only_tensors_can_be_returned(body):
    with pytest.raises(ir.IRTypeError, match="returns tensors or tuples of them"):
        lower(ir.function(lambda x: (x, body(x)), "int8"))
