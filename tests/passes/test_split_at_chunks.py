import numpy as np

import anyfold as af
from anyfold import ir
from anyfold.interpreter import interpret
from anyfold.passes.split_at_chunks import Field, match_dimensions, split_at_chunks


def tensor(name, *shape):
    return ir.Var(name, ir.TensorType(shape, "int32"))


def test_dimensions_that_line_up_get_one_name():
    a, b = tensor("a", "m", "j"), tensor("b", "k", "n")
    matched = match_dimensions(ir.Function([a, b], af.matmul(a, b)))
    (rows, inner), (same, columns) = (param.shape for param in matched.params)
    assert inner == same
    assert len({rows, inner, columns}) == 3


def test_a_reduction_within_chunks_stays_in_its_stage():
    x = tensor("x", "m", "n")
    (stage,), places = split_at_chunks(ir.Function([x], af.max(x, 1)), {"m"})
    assert stage.merge is None
    assert places == [Field(0, 0)]


def test_siblings_share_a_stage_whose_merged_states_are_those_of_the_whole():
    x = tensor("x", "n")
    program = ir.Function([x], af.reduce(("argmin", "max"), x))
    (fold, finish), _ = split_at_chunks(program, {"n"})
    assert (fold.inputs[0], fold.merged) == (x, ["n"])
    left = interpret(fold.function, np.int32([4, 9]), np.int64([0, 0]))
    right = interpret(fold.function, np.int32([5, 2, 2]), np.int64([2, 2, 2]))
    state = interpret(fold.merge, *left, *right)
    inputs = [state[x.position] if isinstance(x, Field) else np.int64(5) for x in finish.inputs]
    assert interpret(finish.function, *inputs) == (3, 9)
