import numpy as np
import pytest

from anyfold import dtypes, ir
from anyfold.interpreter import interpret
from anyfold.ir import Option
from anyfold.ops.reductions import reduce
from anyfold.passes.infer_types import infer_types
from anyfold.passes.specialise import specialise
from tests.passes.front import lower, run, size, tensor, types_of

X = np.arange(4, dtype=np.float32)
double = ir.function(lambda v: v + v)


def functions_in(program):
    return [node for node in ir.walk(program.body) if isinstance(node, ir.Function)]


def test_a_plain_program_is_returned_as_it_is():
    program = ir.function(lambda x: reduce("sum", x * x), tensor("n"))
    assert lower(program) is program


def test_deferred_operations_give_what_eager_ones_do():
    def body(x):
        return reduce("max", x[1:] * 0.5).astype("float32")

    generic = specialise(ir.function(body), [tensor(3, dtype="int8")])
    assert ir.structural_equal(infer_types(generic), ir.function(body, generic.params[0].type))


def test_what_is_unknown_stays_deferred():
    program = infer_types(ir.function(lambda x: ir.let(x, lambda y: y + 1)))
    assert isinstance(program.body.body, ir.Deferred)
    with pytest.raises(ir.IRTypeError, match=r"(?s)cannot infer.*Add"):
        lower(program)


def test_a_use_fills_in_a_parameter():
    halve = ir.function(lambda v: v * 0.5, "float16")
    program = infer_types(ir.function(lambda x: halve(x) + x))
    assert str(program.type) == "fn(float16) -> float16"


def test_a_generic_function_has_one_instance_for_each_type():
    program = ir.function(lambda x: (double(x), double(x + 1), double(x.astype("int8"))), tensor(4))
    assert [f.params[0].dtype.name for f in functions_in(infer_types(program))] == [
        "float32",
        "int8",
    ]


def test_a_let_keeps_a_function_generic():
    program = ir.function(lambda x: ir.let(double, lambda f: (f(x), f(x.astype("int8")))))
    assert [each.dtype for each in run(program, X)] == ["float32", "int8"]


def test_type_variables_reach_the_body():
    dtype, shape, length = (
        ir.TypeVar("T", "dtype"),
        ir.TypeVar("S", "shape"),
        ir.TypeVar("N", "dim"),
    )
    a, b = ir.Var("a", ir.TensorType(shape, dtype)), ir.Var("b", tensor(length))
    like = ir.Function(
        [a, b], (b + ir.Extent(length).astype("float32")).astype(dtype), [dtype, shape, length]
    )
    result = run(ir.function(lambda x: like(ir.const(0, "int8"), x[1:])), X)
    assert (result.dtype, result.tolist()) == ("int8", [4, 5, 6])


def test_a_function_has_its_own_names_for_dimensions():
    tail = ir.function(lambda v: reduce("mean", v[1:]), tensor("n"))
    program = ir.function(lambda x, y: (tail(y), tail(x[::2])), tensor("n"), tensor("m"))
    assert run(program, X, X[:2]) == (1, 2)


def test_a_captured_dimension_is_not_renamed():
    def body(x, y):
        return ir.function(lambda v: v[1:] + x[1:], tensor("n"))(y)

    program = ir.function(body, tensor("n"), tensor("m"))
    assert run(program, X, X).tolist() == [2, 4, 6]


def test_lengths_that_a_signature_equates_are_checked_at_the_call():
    first = ir.function(lambda a, b: a, tensor("n"), tensor("n"))
    program = lower(ir.function(lambda x, y: first(x, y)), X, X)
    interpret(program, X, X)
    with pytest.raises(ValueError, match=r"x\.0 and y\.0 must have the same length"):
        interpret(program, X, X[:3])


def test_functions_are_passed_and_returned():
    twice = ir.function(lambda f, v: f(f(v)))
    adder = ir.function(lambda a: ir.function(lambda b: a + b))
    program = ir.function(lambda x: (twice(double, x), twice(adder(x), x), adder(x + 1)(x)))
    assert [each[1] for each in run(program, X)] == [4, 3, 3]


def test_a_function_argument_must_fit_its_parameter():
    scalar = ir.PrimType("float32")
    apply = ir.function(lambda f, v: f(v), ir.FuncType([scalar], scalar), scalar)
    assert run(ir.function(lambda x: apply(double, x)), X[1]) == 2
    with pytest.raises(ir.IRTypeError, match="expected float32, but got bool"):
        lower(ir.function(lambda x: apply(ir.function(lambda v: v > 0), x), scalar))


def test_a_builder_may_expand_to_a_generic_call():
    quadruple = ir.generic(lambda v: double(double(v)))
    assert run(ir.function(lambda x: quadruple(quadruple(x))), X)[1] == 16


def test_a_later_write_gives_an_earlier_read_its_type():
    def body(cell, x):
        peek = ir.match(ir.read(cell), {Option.some: lambda v: v + 1, Option.none: lambda: -1})
        return ir.let(peek, lambda a: ir.sequence(ir.write(cell, Option.some(x)), (a, peek)))

    result = run(ir.function(lambda x: ir.ref(Option.none(), lambda r: body(r, x))), np.int8(5))
    assert [(each.dtype, each) for each in result] == [("int8", -1), ("int8", 6)]


def test_one_none_serves_two_types():
    none = Option.none()
    unwrap = ir.function(lambda o: ir.match(o, {Option.some: lambda v: v, Option.none: lambda: 7}))
    positive = ir.function(lambda v: unwrap(ir.if_else(v > 0, Option.some(v), none)))
    assert run(ir.function(lambda a, b: (positive(a), positive(b))), X[1], np.int8(-1)) == (1, 7)


def test_a_number_that_meets_no_type_keeps_its_own():
    body = ir.match(Option.none(), {Option.some: lambda v: v, Option.none: lambda: 2.5})
    assert run(ir.function(lambda x: body), X).dtype == np.float64


def test_an_error_shows_the_expression_and_both_types():
    program = ir.function(lambda c, x, y: ir.if_else(c, x * 2, y))
    with pytest.raises(ir.IRTypeError) as error:
        lower(program, True, X, X.astype("int8"))
    assert "expected Tensor[(x.0), float32], but got Tensor[(y.0), int8]" in str(error.value)
    assert "if c {" in str(error.value)


def test_an_annotation_on_a_let_is_checked():
    x, y = ir.Var("x", "int8"), ir.Var("y", "float32")
    with pytest.raises(ir.IRTypeError, match="expected float32, but got int8"):
        infer_types(ir.Function([x], ir.Let(y, x, y)))


def test_kinds_are_checked():
    with pytest.raises(ir.IRTypeError, match="S has kind shape, where a type is needed"):
        infer_types(ir.function(lambda x: x, ir.TupleType([ir.TypeVar("S", "shape")])))


def test_relations_give_a_function_its_result_type():
    a, b, c, d = (ir.TypeVar(name) for name in "ABCD")
    x, y = ir.Var("x", a), ir.Var("y", b)
    rules = [ir.relation("reduce", [c], [d], axis=0), ir.relation("broadcast", [a, b], [c])]

    def program(axis):
        return ir.Function([x, y], reduce("max", x * y, axis), [a, b, c, d], rules, d)

    assert run(program(0), X[:, None], X[:3]).tolist() == [0, 3, 6]
    assert program(0)(ir.Var("p", tensor("n", 1)), ir.Var("q", tensor("m"))).type == tensor("m")
    with pytest.raises(ir.IRTypeError, match=r"expected Tensor\[\(y.0\), float32\], but got"):
        lower(program(None), X[:, None], X)


def test_a_users_relation_chooses_a_dtype():
    ir.register_relation(
        "wider", lambda t: t.is_integer and dtypes.dtype(f"int{2 * t.bits}"), replace=True
    )
    narrow, wide = ir.TypeVar("T", "dtype"), ir.TypeVar("W", "dtype")
    v = ir.Var("v", narrow)
    square = ir.Function(
        [v], v.astype(wide) * v, [narrow, wide], [ir.relation("wider", [narrow], [wide])]
    )
    assert run(square, np.int8(100)) == 10_000
    assert run(ir.function(lambda x: square(square(x))), np.int8(100)) == 100_000_000
    with pytest.raises(ir.IRTypeError, match=r"relation wider\(float32, .*does not hold"):
        specialise(square, types_of([X[0]]))


def test_a_recursive_data_type_is_inferred():
    item, name = ir.TypeVar("T"), ir.GlobalTypeVar("List")
    chain = ir.data_type(name, [item], nil=(), cons=(item, name[item]))
    second = {chain.cons.of("_", chain.cons.of(..., "_")): lambda v: v * 2, "_": lambda: 0}
    program = ir.function(lambda x: ir.match(chain.cons(x, chain.cons(x + 1, chain.nil())), second))
    assert interpret(infer_types(specialise(program, types_of([X]))), X).tolist() == [2, 4, 6, 8]
    with pytest.raises(ir.IRTypeError, match="cannot compile the recursive data type List"):
        lower(program, X)


def test_nested_calls_are_inferred_without_inlining_them():
    function = double
    for _ in range(40):
        function = ir.function(lambda v, inner=function: inner(inner(v)), None)
    assert size(infer_types(ir.function(lambda x: function(x), "float32"))) < 400
