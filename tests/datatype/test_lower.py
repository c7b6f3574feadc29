import numpy as np
import pytest

from anyfold import datatype, dtypes, ir
from tests.datatype.lowered import AVX2, AVX512, GENERIC, assert_lowered, decode, run


def tables_in(expression):
    return [node.table.entries for node in ir.walk(expression) if isinstance(node, ir.Lookup)]


def test_native_code_is_left_as_it_is():
    x = ir.Var("x", "float32")
    program = ir.where(x < 0, ir.sqrt(-x), x.astype("int32").astype("float32"))
    assert datatype.lower(program, GENERIC) is program


def test_functions_of_tensors_keep_their_shapes():
    x = ir.Var("x", ir.TensorType(("rows", 3), "posit8"))
    y = ir.Var("y", ir.TensorType((3,), "bfloat16"))
    function = ir.Function([x, y], ir.Tuple([x.T + 1, ir.exp(x.astype("bfloat16") * y)]))
    lowered = datatype.lower(function, AVX2)
    codes = ir.TensorType(("rows", 3), "uint8")
    results = ir.TupleType([ir.TensorType((3, "rows"), "uint8"), ir.TensorType(("rows", 3), "u16")])
    assert lowered.type == ir.FuncType([codes, ir.TensorType((3,), "uint16")], results)
    assert not ir.free_variables(lowered)
    assert_lowered(lowered.body.fields[1], AVX2)


def test_a_lowering_that_ignores_its_operand_keeps_the_shape(top_bits):
    dtype = top_bits()
    datatype.lowering(f"llvm.Call.intrin.isnan.{dtype}")(lambda code: False)
    x = ir.Var("x", ir.TensorType((5,), dtype))
    assert datatype.lower(ir.isnan(x), AVX2).shape == (5,)


def test_a_lowering_is_traced_once(top_bits):
    dtype, calls = top_bits(), []
    datatype.lowering(f"llvm.Add.{dtype}")(lambda a, b: calls.append(a) or a + b)
    assert run(lambda x: x + x + x, (dtype, [1])) == run(lambda x: x + (x + x), (dtype, [1])) == 3
    assert len(calls) == 1


def test_a_long_chain_of_operations():
    def chain(x):
        for _ in range(400):
            x = x + 1
        return x.astype("float32")

    assert run(chain, ("bfloat16", [0])) == 256


def test_a_costly_decode_of_a_users_narrow_format_becomes_a_table(name):
    dtype = datatype.register(name, 6)

    @datatype.lowering(f"llvm.Cast.float32.{name}")
    def powers_of_two(code):
        magnitude = ir.rint(ir.exp((code & 31).astype("float32") * np.float32(np.log(2)) / 4))
        return ir.where(code > 31, -magnitude, magnitude)

    assert isinstance(datatype.lower(ir.Var("x", dtype).astype("float32"), AVX2), ir.Lookup)
    assert decode(dtype, [8, 40, 0xC8]).tolist() == [4, -4, 4]


@pytest.mark.parametrize(
    ("source", "target", "is_tabulated"),
    [
        ("float8_e5m2", AVX2, False),
        ("float8_e4m3fn", AVX2, False),
        ("float4_e2m1fn", AVX2, True),
        ("float8_e5m2", AVX512, True),
        ("posit8", AVX512, True),
    ],
)
def test_tables_are_used_only_where_they_are_cheaper(source, target, is_tabulated):
    decoded = datatype.lower(ir.Var("x", source).astype(dtypes.float32), target)
    assert bool(tables_in(decoded)) == is_tabulated
