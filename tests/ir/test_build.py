"""Arithmetic inside programs, through the JIT and against NumPy."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anyfold as af
from anyfold import dtypes, ir
from anyfold.interpreter import interpret

INTS = np.array([-128, -7, -1, 0, 1, 2, 5, 127], np.int8)
FLOATS = np.array([-7.5, -1, -0.0, 0.1, 3, 1e30, np.inf, np.nan], np.float32)
OPERATORS = (
    operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod,
    operator.lt, operator.ge, operator.eq, operator.ne,
)  # fmt: skip
BIT_OPERATORS = (operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift)


def assert_as_numpy(function, *args):
    with np.errstate(all="ignore"):
        expected = function(*args)
    for ours, theirs in zip(af.jit(function)(*args), expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)


def test_native_types_promote_as_in_numpy():
    for a in dtypes.NATIVE:
        for b in dtypes.NATIVE:
            assert (ir.Var("a", a) * ir.Var("b", b)).dtype.numpy == np.promote_types(a.name, b.name)


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        ("int8", 1, "int8"),
        ("int8", 1.5, "float64"),
        ("bool", 1, "int64"),
        ("float16", 1.5, "float16"),
        ("float16", np.float32(1), "float32"),
        ("posit16", 1.5, "posit16"),
        ("posit16", ir.dim("n") ** -0.5, "posit16"),
        ("float16", 1 - ir.Number(ir.Var("beta", "float64")), "float16"),
        ("int4", 0.5, "float64"),
        ("bfloat16", ir.Var("y", "float32"), "float32"),
        ("float8_e4m3fn", ir.Var("y", "float16"), "float16"),
    ],
)
def test_the_format_of_a_result(dtype, other, expected):
    assert (ir.Var("x", dtype) * other).dtype.name == expected
    assert (other * ir.Var("x", dtype)).dtype.name == expected


@pytest.mark.parametrize("other", ["float16", "posit16", "int32"])
def test_other_mixes_say_which_cast_to_add(other):
    with pytest.raises(ir.IRTypeError, match=r"no common format; cast one, as in \.astype"):
        ir.Var("x", "bfloat16") + ir.Var("y", other)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_a_constant_must_fit(dtype):
    with pytest.raises(OverflowError, match=f"200 does not fit {dtype}"):
        ir.Var("x", dtype) + 200


def test_a_number_that_comes_with_the_call_must_fit_too():
    add = af.jit(lambda x, n: x + n)
    assert_array_equal(add(INTS, 100), INTS + 100, strict=True)
    with pytest.raises(OverflowError, match="does not fit int8"):
        add(INTS, 200)


def test_integers_wrap_and_nothing_is_undefined():
    def every(a, b):
        results = [each(a, b) for each in OPERATORS + BIT_OPERATORS]
        return [*results, -a, abs(a), ~a, a**5, a**0, a ** (b & 127)]

    assert_as_numpy(every, INTS[:, None], INTS)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_floats_round_at_each_operation(dtype):
    def every(a, b):
        return [
            *(each(a, b) for each in OPERATORS),
            a * b + a,
            np.sqrt(a),
            np.floor(a),
            np.isnan(a),
        ]

    values = FLOATS.astype(dtype)
    with np.errstate(all="ignore"):
        expected = every(values[:, None], values)
    for ours, theirs in zip(af.jit(every)(values[:, None], values), expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert_array_equal(ours.astype(float), theirs.astype(float))


def test_integers_of_any_width_take_bit_operations():
    a, b = np.arange(-8, 8)[:, None], np.arange(8)
    every = af.jit(lambda a, b: [*(each(a, b) for each in BIT_OPERATORS), ~a])
    expected = [*(each(a, b) for each in BIT_OPERATORS), ~a]
    for ours, theirs in zip(every(af.cast(a, "int4"), af.cast(b, "int4")), expected, strict=True):
        assert_array_equal(ours.astype(int), (theirs + 8) % 16 - 8)


def test_integers_compare_by_value():
    signed, unsigned = np.array([-1, 2**63 - 1, 5]), np.array([2**64 - 1, 2**63, 5], np.uint64)
    assert_as_numpy(lambda a, b: [a < b, a == b, b > -1, a >= 2**70, b != -1], signed, unsigned)
    assert_as_numpy(lambda x, limit: [x < limit], INTS, 300)


def test_astype_truncates_and_saturates_floats_and_wraps_integers():
    to_int8 = af.jit(lambda x, y: (x.astype("int8"), y.astype("uint8")))(FLOATS, INTS)
    assert to_int8[0].tolist() == [-7, -1, 0, 0, 3, 127, 127, 0]
    assert_array_equal(to_int8[1], INTS.view(np.uint8))


def test_elementary_functions_work_on_a_custom_format():
    references = {
        ir.abs: abs, ir.sqrt: math.sqrt, ir.rsqrt: lambda v: v**-0.5, ir.exp: math.exp,
        ir.log: math.log, ir.log1p: math.log1p, ir.tanh: math.tanh, ir.erf: math.erf,
        ir.sigmoid: lambda v: 1 / (1 + math.exp(-v)), ir.floor: math.floor,
        lambda v: ir.pow(v, 1.5): lambda v: v**1.5,
    }  # fmt: skip
    values = [0.125, 0.75, 1.5, 3]
    results = af.jit(lambda x: [each(x) for each in references])(af.cast(values, "posit16"))
    expected = af.cast(
        [[float(each(v)) for v in values] for each in references.values()], "posit16"
    )
    assert_array_equal([af.bits(each) for each in results], af.bits(expected))


def test_arrays_and_lengths_are_operands():
    weights, scales = np.arange(4, dtype=">f4"), np.array([[1], [2], [4]], ml_dtypes.bfloat16)

    def scaled(x):
        return [
            weights * x / x.shape[1],
            x * scales - x.size,
            x * x.shape[-1] ** -0.5,
            x * -(x.size % 5),
        ]

    assert_as_numpy(scaled, np.arange(12, dtype=np.float32).reshape(3, 4))
    with pytest.raises(ir.IRTypeError, match="pass this one as an argument"):
        ir.Var("x", "float64") + np.zeros(100_000)


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x if x > 0 else -x, r"ir\.where"),
        (lambda x: (x > 0) and (x < 1), r"& \| ~"),
        (lambda x: max(x, 0), r"ir\.maximum"),
        (lambda x: math.exp(x[0]), r"functions of anyfold"),
        (lambda x: np.where(x > 0, x, 0), r"functions of anyfold"),
        (lambda x: [x[k] for k in range(x.shape[0])], "not known until the call"),
        (lambda x: x[x > 0], r"for a mask, use ir\.where"),
        (lambda x: ir.Add(x, 1), r"ir\.const"),
    ],
)
def test_what_cannot_be_traced_says_what_to_use(function, advice):
    with pytest.raises(TypeError, match=advice):
        af.jit(function)(FLOATS)


def test_a_function_has_distinct_parameters():
    x = ir.Var("x", "float32")
    with pytest.raises(ir.IRTypeError, match="distinct Vars"):
        ir.Function([x, x], x)


def test_the_interpreter_keeps_the_shape_where_a_lowering_is_a_constant():
    program = ir.function(lambda x: ir.isnan(x), ir.TensorType(("n",), "int4"))
    assert interpret(program, [1, 2]).tolist() == [False, False]
