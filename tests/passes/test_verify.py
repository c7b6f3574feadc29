import pytest

import anyfold as af
from anyfold import dtypes, ir
from anyfold.ir.writer import pointer
from anyfold.passes.verify import verify_kernel, verify_program
from tests.passes.front import tensor

x, y = ir.Var("x", tensor("n")), ir.Var("y", "float32")
data, i, zero = pointer("data", dtypes.float32), ir.Var("i", "int64"), ir.const(0)
load = ir.Load(dtypes.float32, data, zero)


@ir.node
class Unknown(ir.Expr):
    value: ir.Expr

    def infer_type(self):
        return self.value.type


def test_well_formed_ir_passes():
    program = ir.Function([x], af.sum(x[1:]))
    loop = ir.For(i, zero, zero, 1, ir.Store(data, i, y))
    kernel = ir.Procedure([data], ir.Block([ir.Bind(y, load), loop]))
    assert verify_program(program) is program
    assert verify_kernel(kernel) is kernel


@pytest.mark.parametrize(
    ("params", "body", "message"),
    [
        ([x], x + y, "y cannot be used outside its scope"),
        ([y], ir.Broadcast(y, 4), "Broadcast belongs in a kernel"),
        ([x], Unknown(x), "no pass has lowered this Unknown"),
        ([x], ir.let(x, abs), "no pass has lowered this Let"),
        (
            [x, y],
            af.reduce(af.Reducer("scaled", identity=0, combine=lambda a, b: a * y + b), x),
            "y cannot be used inside a reducer",
        ),
    ],
)
def test_a_malformed_program_is_refused(params, body, message):
    with pytest.raises(ir.IRTypeError, match=message):
        verify_program(ir.Function(params, body))


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ([ir.Store(data, zero, y), ir.Bind(y, load)], "outside its scope"),
        ([ir.For(i, zero, zero, 1, ir.Block([])), ir.Store(data, zero, i)], "outside its scope"),
        ([ir.Block([ir.Bind(y, load)]), ir.Store(data, zero, y)], "outside its scope"),
        ([ir.Store(data, zero, load)], "only as the value of a Bind"),
        ([ir.Bind(i, load)], "int64 variable is bound to a float32"),
        ([ir.Store(data, zero, ir.Extent("n"))], "Extent belongs in a program"),
        ([ir.Store(data, zero, ir.const(1, "posit8"))], "posit8 has not been lowered"),
        ([ir.IfThen(zero, ir.Block([]))], "a branch needs one bool"),
    ],
)
def test_a_malformed_kernel_is_refused(statements, message):
    with pytest.raises(ir.CompilerError, match=message):
        verify_kernel(ir.Procedure([data], ir.Block(statements)))
