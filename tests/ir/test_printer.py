"""The text form, against the files in golden/. `pytest --update-golden` rewrites them."""

from pathlib import Path

import pytest

import anyfold as af
from anyfold import dtypes, ir
from anyfold.ir import Option
from anyfold.ir.writer import Writer, pointer
from anyfold.passes.fuse import fuse
from anyfold.passes.vectorise import vectorise

GOLDEN = Path(__file__).parent / "golden"
MATRIX = ir.TensorType(("rows", "cols"), "float32")
TOTAL = af.Reducer("total", identity=0, combine=lambda a, b: a + b)


def types():
    item, dtype, name = ir.TypeVar("A"), ir.TypeVar("T", "dtype"), ir.GlobalTypeVar("List")
    tensor = ir.TensorType((ir.dim("n") * 2 - 1, 3), dtype)
    return [
        ir.data_type(name, [item], nil=(), cons=(item, name[item])).definition,
        ir.TupleType([ir.RefType(Option["int8"]), ir.PointerType(ir.PrimType("float32", 16))]),
        ir.FuncType(
            [tensor], item, [dtype, item], [ir.relation("reduce", [tensor], [item], axis=0)]
        ),
        ir.TensorType(ir.IncompleteType("shape"), "posit16"),
    ]


def expressions():
    def body(x, y):
        shared = ir.exp(x[1:, ::-1].T) - y
        narrow = ir.Cast("bfloat16", shared * shared, "toward_zero")
        return ir.check(y > 0, ValueError, "not positive", narrow).reshape(-1), ir.minimum(y, 2)

    return [ir.function(body, MATRIX, "float32"), ir.function(lambda x: abs(x) + 1)]


def language():
    def body(x, cell):
        option = ir.if_else(x > 0, Option.some(x), Option.none())
        value = ir.match(option, {Option.some: lambda v: double(v), "_": lambda: 0})
        return ir.sequence(ir.write(cell, value), ir.read(cell))

    double = ir.function(lambda v: v + v, "int64")
    return [ir.function(lambda x: ir.ref(x, lambda cell: body(x, cell)), "int64")]


def reductions():
    program = ir.function(lambda x: x / af.reduce(TOTAL, x, axis=1, keepdims=True), MATRIX)
    return [program, fuse(program)]


def loops():
    code, data, count = Writer(), pointer("data", dtypes.float32), ir.Var("count", "int64")
    with code.loop("i", 0, count, 8) as i, code.lanes(8, ir.minimum(count - i, 8)) as lane:
        offset = (i + lane) * 4
        code.store(data, offset, ir.sqrt(code.load(dtypes.float32, data, offset)))
    kernel = ir.Procedure([count, data], code.block())
    return [kernel, vectorise(kernel)]


@pytest.mark.parametrize("build", [types, expressions, language, reductions, loops])
def test_the_text_form(build, request):
    text = "\n\n".join(map(str, build())) + "\n"
    path = GOLDEN / f"{build.__name__}.txt"
    if request.config.getoption("update_golden"):
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8")


def test_variables_of_one_name_are_told_apart():
    assert str(ir.Var("x", "int8") + ir.Var("x", "int8")) == "(x + x.2)"


def test_the_text_grows_linearly_with_shared_subexpressions():
    value = ir.Var("x", "int8")
    for _ in range(2000):
        value = value * value
    assert len(str(value).splitlines()) == 2000
