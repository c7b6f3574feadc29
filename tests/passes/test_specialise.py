import pytest

from anyfold import ir
from anyfold.passes.infer_types import infer_types
from anyfold.passes.specialise import bind_dimensions, specialise
from tests.passes.front import tensor

T, S, N, A = (
    ir.TypeVar(n, k) for n, k in zip("TSNA", ["dtype", "shape", "dim", "type"], strict=True)
)


def signature(annotations, arg_types):
    params = [ir.Var(name, each) for name, each in zip("xyz", annotations, strict=False)]
    result = specialise(ir.Function(params, params[0], [T, S, N, A]), arg_types)
    assert not result.type_params
    return [param.type for param in result.params]


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (None, tensor("x.0", 1)),
        (A, tensor("x.0", 1)),
        (ir.TensorType(S, T), tensor("x.0", 1)),
        (ir.TensorType((N, "n"), T), tensor("x.0", "n")),
        (tensor(5, 7), tensor(5, 7)),
    ],
)
def test_only_unnamed_lengths_of_one_are_kept(annotation, expected):
    assert signature([annotation], [tensor(5, 1)]) == [expected]


def test_a_variable_gets_the_same_names_wherever_it_is_used():
    shared = ir.TensorType(S, T)
    assert signature([shared, shared], [tensor(3), tensor(4)]) == [tensor("x.0")] * 2


def test_new_names_avoid_those_in_use():
    assert signature([None, tensor("x.0")], [tensor(3), tensor(4)])[0] == tensor("x.0'")


def test_a_scalar_parameter_takes_a_tensor_of_no_axes():
    assert signature([T], [tensor()]) == [ir.PrimType("float32")]


def test_a_concrete_function_is_returned_as_it_is():
    function = ir.function(lambda x: x + 1, tensor("n"))
    assert specialise(function, [tensor(3)]) is function


@pytest.mark.parametrize("given", [tensor(3, dtype="int8"), tensor(3, 3)])
def test_a_mismatch_names_the_parameter_and_both_types(given):
    with pytest.raises(ir.IRTypeError, match=r"parameter y has type Tensor\[\(n\), T\], but"):
        signature([ir.TensorType(("n",), T)] * 2, [tensor(3), given])


def test_the_count_of_arguments_is_checked():
    with pytest.raises(TypeError, match=r"takes \(x\), but got 2"):
        signature([None], [tensor(), tensor()])


def test_an_inner_function_may_reuse_a_type_parameter():
    x, y = ir.Var("x", T), ir.Var("y", T)
    inner = ir.Function([y], ir.Tuple([x, y]), [T])
    result = infer_types(specialise(ir.Function([x], inner(1), [T]), [tensor()]))
    assert str(result.body.type) == "(float32, int64)"
    assert not ir.free_variables(result)


def test_dimensions_are_bound_before_expressions_are_checked():
    types = [tensor(ir.dim("n") * 2, 3), tensor("n", "n"), ir.PrimType("int8")]
    assert bind_dimensions(types, [(8, 3), (4, 4), ()]) == {"n": 4}


@pytest.mark.parametrize(
    ("extent", "expected"), [("n", "n = 4"), (7, "7"), (ir.dim("n") + 2, r"\(n \+ 2\) = 6")]
)
def test_a_wrong_length_is_named(extent, expected):
    with pytest.raises(ValueError, match=f"axis 0 of y has length 5, but must be {expected}"):
        bind_dimensions([tensor("n"), tensor(extent)], [(4,), (5,)], "xy")
