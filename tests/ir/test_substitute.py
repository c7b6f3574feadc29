import pytest

from anyfold import ir

A, B = ir.TypeVar("A"), ir.TypeVar("B")
T, S, N = ir.TypeVar("T", "dtype"), ir.TypeVar("S", "shape"), ir.TypeVar("N", "dim")
x, y = ir.Var("x", "int64"), ir.Var("y", "int64")


def test_each_kind_of_variable_takes_any_spelling_of_its_kind():
    generic = ir.TupleType([A, ir.TensorType(S, T), ir.TensorType((ir.DimExpr("*", N, 2),), T)])
    bound = ir.bind(generic, {A: "int8", T: "FP16", S: ["n", 2], N: 3})
    assert str(bound) == "(int8, Tensor[(n, 2), float16], Tensor[(6), float16])"


@pytest.mark.parametrize("mapping", [{A: S}, {T: A}, {S: "float32"}, {T: ir.RefType(A)}, {"n": 1}])
def test_a_value_of_another_kind_is_refused(mapping):
    with pytest.raises(ir.IRTypeError):
        ir.bind(ir.TupleType([A]), mapping)


def test_variables_are_replaced_all_at_once():
    assert ir.bind(ir.TupleType([A, B]), {A: B, B: A}) == ir.TupleType([B, A])


def test_a_bound_variable_is_left_alone():
    identity = ir.FuncType([A], A, [A])
    assert ir.bind(identity, {A: B}) is identity
    assert ir.bind(ir.TupleType([A, identity]), {A: B}) == ir.TupleType([B, identity])


def test_a_binder_is_renamed_so_that_it_captures_nothing():
    bound = ir.bind(ir.FuncType([A], B, [A]), {B: A})
    assert bound.ret_type is A
    assert bound.arg_types == bound.type_params != (A,)


def test_a_data_type_binds_its_parameters_too():
    data = ir.TypeData(ir.GlobalTypeVar("Pair"), [A], [("pair", [A, B])])
    ((_, (first, second)),) = ir.bind(data, {A: "int8", B: A}).constructors
    assert second is A and isinstance(first, ir.TypeVar) and first is not A


def test_a_lets_value_is_outside_its_scope():
    assert ir.structural_equal(ir.bind(ir.Let(x, x + 1, x * x), {x: y}), ir.Let(x, y + 1, x * x))


def test_a_function_does_not_capture_a_value():
    bound = ir.bind(ir.Function([x], x - y), {y: x})
    assert ir.free_variables(bound) == {x}
    assert ir.structural_equal(bound, ir.Function([y], y - x))


def test_a_parameter_and_its_uses_get_one_new_type():
    v = ir.Var("v", ir.TensorType(("n",), T))
    bound = ir.bind(ir.Function([v], (v, v)), {T: "int8"})
    assert all(field is bound.params[0] for field in bound.body.fields)
    assert bound.params[0].dtype.name == "int8"
