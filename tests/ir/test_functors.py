import pytest

from anyfold import ir
from anyfold.ir.writer import Writer, pointer

T = ir.TypeVar("T", "dtype")
A = ir.TypeVar("A")
LIST = ir.GlobalTypeVar("List")
TENSOR = ir.TensorType(("n", 3), T)

TYPES = {
    "tensor_type": TENSOR,
    "prim_type": ir.PrimType("float32"),
    "pointer_type": ir.PointerType(ir.PrimType(T)),
    "tuple_type": ir.TupleType([TENSOR, A]),
    "func_type": ir.FuncType([A], TENSOR, [A]),
    "type_var": A,
    "incomplete_type": ir.IncompleteType("shape"),
    "type_constraint": ir.TypeConstraint(),
    "type_relation": ir.relation("identity", [TENSOR], [A]),
    "ref_type": ir.RefType(TENSOR),
    "global_type_var": LIST,
    "type_data": ir.TypeData(LIST, [A], [("nil", []), ("cons", [A, LIST[A]])]),
    "type_call": LIST[TENSOR],
}


@pytest.mark.parametrize("name", TYPES)
def test_each_type_reaches_its_own_method_with_the_extra_arguments(name):
    methods = {f"visit_{each}": lambda _, node, n, each=each: (each, node, n) for each in TYPES}
    functor = type("Namer", (ir.TypeFunctor,), methods)()
    assert functor(TYPES[name], 7) == (name, TYPES[name], 7)


@pytest.mark.parametrize("name", TYPES)
def test_a_mutator_that_changes_nothing_returns_the_same_object(name):
    assert ir.TypeMutator()(TYPES[name]) is TYPES[name]


def test_a_missing_method_names_the_functor_and_the_node():
    class Sizer(ir.TypeFunctor):
        pass

    with pytest.raises(NotImplementedError, match="Sizer has no visit_ref_type for this RefType"):
        Sizer()(TYPES["ref_type"])


def test_a_method_for_a_base_class_serves_its_subclasses():
    class Kind(ir.ExprFunctor):
        def visit_binary(self, node):
            return "binary"

        def visit_comparison(self, node):
            return "comparison"

    x = ir.Var("x", "int8")
    assert [Kind()(each) for each in (x + x, x < x)] == ["binary", "comparison"]


def test_a_mutator_rebuilds_only_the_path_to_a_change():
    class Widen(ir.TypeMutator):
        def visit_tensor_type(self, node):
            return node.replace(dtype="float64")

    kept = ir.RefType("int8")
    result = Widen()(ir.TupleType([kept, ir.RefType(TENSOR)]))
    assert result.fields[0] is kept
    assert result.fields[1] == ir.RefType(ir.TensorType(("n", 3), "float64"))


class CountAdds(ir.StmtVisitor):
    count = 0

    def visit_add(self, node):
        self.count += 1
        super().visit_add(node)


def test_a_shared_node_is_visited_once_however_deep_it_lies():
    value, counter = ir.Var("x", "float32"), CountAdds()
    for _ in range(3000):
        value = value + value
    counter(value)
    assert counter.count == 3000


def test_a_scope_forgets_what_was_first_visited_inside_it():
    value, counter = ir.Var("x", "float32") + 1, CountAdds()
    with counter.scope():
        counter(value)
    counter(value)
    with counter.scope():
        counter(value)
    assert counter.count == 2


def test_a_statement_mutator_reaches_the_expressions_in_loops():
    class Subtract(ir.StmtMutator):
        def visit_add(self, node):
            return self(node.a) - self(node.b)

    code = Writer()
    with code.loop("i", 0, 4) as i:
        code.store(pointer("out", ir.const(0).dtype), i * 8, i + 1)
    assert "out[(i * 8)] = (i - 1)" in str(Subtract()(code.block()))


@ir.node
class TwoTimes(ir.Expr):
    value: ir.Expr

    def infer_type(self):
        return self.value.type


def test_a_users_node_has_children_a_method_and_a_text_form():
    class Expand(ir.ExprMutator):
        def visit_two_times(self, node):
            return self(node.value) * 2

    x, y = ir.Var("x", "int64"), ir.Var("y", "int64")
    assert str(ir.bind(TwoTimes(x + 1), {x: y})) == "two_times((y + 1))"
    assert str(Expand()(TwoTimes(TwoTimes(x)))) == "((x * 2) * 2)"


def test_a_users_node_may_hold_a_list_of_children():
    @ir.node
    class First(ir.Expr):
        values: list[ir.Expr]

        def infer_type(self):
            return self.values[0].type

    x, y = ir.Var("x", "int64"), ir.Var("y", "int64")
    assert str(ir.bind(First([x, x + 1]), {x: y})) == "first((y, (y + 1)))"


def test_nodes_are_frozen_and_slotted():
    for node in (*TYPES.values(), ir.Var("x") + 1, TwoTimes(ir.const(1)), ir.Block([])):
        assert not hasattr(node, "__dict__")
        with pytest.raises(AttributeError):
            node.type = None


def test_keywords_are_passed_along():
    class Retype(ir.TypeMutator):
        def visit_tensor_type(self, node, *, to):
            return ir.TensorType(node.shape, to)

    retype, cell = Retype(), ir.RefType(TENSOR)
    assert [retype(cell, to=to).value.dtype for to in ("int8", "bool")] == ["int8", "bool"]


def test_a_scalar_type_can_stand_for_a_dtype():
    assert ir.bind(type=TENSOR, mapping={T: ir.PrimType("int8")}).dtype == "int8"


def test_a_dimension_may_be_written_as_text():
    assert ir.TensorType(["2 * (n + 1)"], T) == ir.TensorType([(ir.dim("n") + 1) * 2], T)
    with pytest.raises(ir.IRTypeError, match="//"):
        ir.TensorType(["n / 2"], T)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ir.FuncType([], A, ["A"]),
        lambda: ir.FuncType([], A, [], ["identity"]),
        lambda: ir.TypeData("List", [A], []),
        lambda: ir.TypeCall("List", [A]),
    ],
)
def test_a_name_is_not_a_type(make):
    with pytest.raises(ir.IRTypeError, match="must be a"):
        make()
