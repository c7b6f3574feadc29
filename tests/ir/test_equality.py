import copy
import math
import pickle

import pytest

from anyfold import ir

A, B = ir.TypeVar("A"), ir.TypeVar("B")
x, y = ir.Var("x", "float64"), ir.Var("y", "float64")


def test_variables_and_holes_equal_only_themselves():
    for make in (lambda: ir.TypeVar("A"), lambda: ir.GlobalTypeVar("A"), ir.IncompleteType):
        first = make()
        assert first == first != make()
    assert not ir.structural_equal(x, ir.Var("x", "float64"))


def test_other_types_are_equal_by_structure():
    def make(length="n"):
        return ir.TupleType([ir.RefType(ir.TensorType([length, 2], "FP32")), ir.PointerType(A)])

    assert len({make(), make(ir.dim("n")), make("m")}) == 2


def test_function_types_are_equal_up_to_the_names_of_their_parameters():
    assert len({ir.FuncType([A], A, [A]), ir.FuncType([B], B, [B])}) == 1
    assert ir.FuncType([A], A) != ir.FuncType([B], B)
    assert ir.FuncType([A, B], A, [A, B]) != ir.FuncType([A, B], B, [A, B])
    shape = ir.TypeVar("A", "shape")
    assert ir.FuncType([], "int8", [A]) != ir.FuncType([], "int8", [shape])


def test_on_expressions_equality_builds_a_node_and_hashing_is_by_identity():
    assert isinstance(x == y, ir.EQ)
    assert len({x + y, x + y, x, x}) == 3


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        (x + 0.0, x + 0.0, True),
        (x + 0.0, x + -0.0, False),
        (x + math.nan, x + float("nan"), True),
        (x - y, y - x, False),
        (ir.const(1, "int8"), ir.const(1, "uint8"), False),
        (ir.Function([x], x * x), ir.Function([y], y * y), True),
        (ir.Function([x, y], x), ir.Function([x, y], y), False),
        (ir.Function([x], x * y), ir.Function([y], y * y), False),
        (ir.Let(x, x, x), ir.Let(y, x, y), True),
        (ir.Let(x, x, x), ir.Let(y, y, y), False),
        (ir.Function([x], ir.Function([y], x)), ir.Function([x], ir.Function([y], y)), False),
        (ir.Cast("float32", x, "up"), ir.Cast("float32", x, "down"), False),
    ],
)
def test_structural_equality(a, b, equal):
    assert ir.structural_equal(a, b) is equal
    assert (ir.structural_hash(a) == ir.structural_hash(b)) is equal


def doubled(value, times):
    for _ in range(times):
        value = value + value
    return value


def test_sharing_neither_counts_nor_costs():
    assert ir.structural_equal(doubled(x, 2), (x + x) + (x + x))
    assert ir.structural_equal(doubled(x, 2000), doubled(x, 2000))
    assert not ir.structural_equal(doubled(x, 2000), doubled(y, 2000))


def test_a_program_survives_pickling():
    program = ir.function(lambda v: v[1:].reshape(-1, 2) / v.shape[0], ir.TensorType(["n"], "int8"))
    assert ir.structural_equal(pickle.loads(pickle.dumps(program)), program)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_deep_programs_are_cloned_with_what_they_share(clone):
    inner = doubled(x, 5000)
    program = ir.Function([x], doubled(inner, 40) - inner)
    same_inner, same_program = clone((inner, program))
    assert ir.structural_equal(same_program, program) and same_program.body.b is same_inner


@pytest.mark.parametrize("kind", [ir.TypeVar, ir.GlobalTypeVar, ir.Var])
def test_a_name_is_a_string(kind):
    with pytest.raises(TypeError, match="a name is a string, not 3"):
        kind(3)
