import collections
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype, ir

X = np.arange(12, dtype="float32").reshape(3, 4)


@af.jit
def affine(x, slope=2, *, offset=0.5):
    """A line."""
    return x * slope + offset


def counted(function, **options):
    traces = []

    def traced(*args, **keywords):
        traces.append(args)
        return function(*args, **keywords)

    return af.jit(traced, **options), traces


def test_defaults_and_keywords():
    np.testing.assert_array_equal(affine(X), X * 2 + 0.5, strict=True)
    np.testing.assert_array_equal(affine(offset=X[0], x=X), X * 2 + X[0], strict=True)
    with pytest.raises(TypeError, match="missing 1 required"):
        affine(slope=X)


def test_a_new_number_or_shape_traces_nothing():
    scale, traces = counted(lambda x, factor: x * (1 - factor))
    for x, factor in [(X, 0.1), (X, 7.5), (X[:2, :3].copy(), -0.0)]:
        np.testing.assert_array_equal(scale(x, factor), x * (1 - factor), strict=True)
    assert len(traces) == 1


def test_numbers_adopt_the_other_format():
    add = af.jit(lambda x, number: x + number)
    small = np.array([100], "int8")
    for x, number in [(small, 100), (small, 0.5), (X.astype("float16"), 0.1), (X, np.float64(0.1))]:
        np.testing.assert_array_equal(add(x, number), x + number, strict=True)
    assert add(af.cast(X, "posit16"), 0.5).dtype is af.dtype("posit16")
    with pytest.raises(OverflowError):
        add(small, 300)


def test_settings_are_static():
    @af.jit(static="axis")
    def total(x, dtype, axis, keep=False):
        return af.sum(x.astype(dtype) if dtype else x, axis, keepdims=keep)

    assert total(X, "int8", 0).dtype == np.int64
    assert total(X, None, axis=1, keep=True).tolist() == [[6], [22], [38]]
    assert total(X, np.float64, (0, 1)) == 66


def test_equal_settings_of_different_kinds_stay_apart():
    f = af.jit(lambda x, factor: x * factor, static=["factor"])
    ones = np.ones(2, "int8")
    assert (f(ones, 1).dtype, f(ones, 1.0).dtype) == (np.int8, np.float64)
    assert [np.signbit(f(ones, zero)[0]) for zero in (0.0, -0.0)] == [False, True]


def test_a_number_used_as_a_setting_says_what_to_do():
    with pytest.raises(TypeError) as caught:
        af.jit(lambda x, axis: af.sum(x, axis))(X, 0)
    assert "static=['axis']" in caught.value.__notes__[0]


def test_lengths_take_part_in_arithmetic():
    mean = af.jit(lambda x: af.sum(x, 1) / x.shape[1])
    np.testing.assert_array_equal(mean(X), X.mean(1), strict=True)


def test_results_keep_their_structure():
    class Range(NamedTuple):
        low: object
        high: object

    result = af.jit(lambda x: {"range": Range(af.min(x), af.max(x)), "more": [x, 3]})(X)
    assert type(result["range"]) is Range and result["range"] == (0, 11)
    assert result["more"][0].tolist() == X.tolist() and result["more"][1] == 3


def test_block_tensors_in_and_out():
    x = np.arange(35, dtype="float32") % 4
    q, total = af.jit(lambda q: (af.cast(q * 2, "nvfp4"), af.sum(q)))(af.cast(x, "mxint8"))
    assert (q.dtype.name, q.shape, total) == ("nvfp4", (35,), x.sum())
    np.testing.assert_array_equal(q.codes, af.cast(x * 2, "nvfp4").codes)


def test_programs_call_each_other():
    x = ir.Var("x", ir.TensorType(("n", "m"), "float32"))
    negate = af.compile(ir.Function([x], -x))
    np.testing.assert_array_equal(af.jit(lambda x: negate(affine(x, 3)))(X), -(X * 3 + 0.5))


def test_numbers_and_blocks_given_to_an_ir_function():
    T = ir.TypeVar("T", kind="dtype")
    x, factor = ir.Var("x", ir.TensorType(("n",), T)), ir.Var("factor", T)
    scale = af.compile(ir.Function([x, factor], x * factor, type_params=[T]))
    np.testing.assert_array_equal(scale(X[0], factor=0.1), X[0] * 0.1, strict=True)
    assert scale(af.cast(X[0], "mxfp4"), np.float32(2)).tolist() == [0, 2, 4, 6]
    with pytest.raises(TypeError, match="Python float"):
        scale(np.arange(3), 0.5)
    with pytest.raises(TypeError, match="got 1 arguments"):
        scale(X[0])


def test_a_generic_ir_function_may_return_blocks():
    T = ir.TypeVar("T", kind="dtype")
    x = ir.Var("x", ir.TensorType(("n",), T))
    q = af.compile(ir.Function([x], af.cast(x, "mxfp4"), type_params=[T]))(X[0])
    assert q.dtype is af.dtype("mxfp4") and q.tolist() == [0, 1, 2, 3]


def test_a_generic_ir_function_may_cast_to_its_type_parameter():
    T = ir.TypeVar("T", kind="dtype")
    x = ir.Var("x", ir.TensorType(("n",), T))
    halve = af.compile(ir.Function([x], af.cast(x / 2, T, rounding="up"), type_params=[T]))
    assert halve(np.arange(4)).tolist() == [0, 1, 1, 2]


def test_no_stale_kernel_runs():
    def define(step):
        datatype.register("jit_steps", bits=8, replace=True)
        datatype.lowering("llvm.Cast.float32.jit_steps")(lambda code: code.astype("float32") * step)

    total = af.jit(lambda x: af.sum(x))
    for step in (1, 3):
        define(step)
        t = af.from_bits(np.array([1, 2], "uint8"), "jit_steps")
        assert total(t) == np.asarray(t).sum() == 3 * step


def test_it_looks_like_its_function():
    assert (affine.__name__, affine.__doc__) == ("affine", "A line.")
    assert repr(affine) == "<Compiled affine(x, slope, offset)>"
    assert pickle.loads(pickle.dumps(affine)) is affine
    kernel = affine.specialize(X, offset=1.0)
    assert repr(kernel).startswith("<Kernel affine(x: Tensor[")
    assert kernel(X, offset=1.0)[0, 0] == 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: af.jit(3), "Python function"),
        (lambda: af.compile(len), "ir.Function"),
        (lambda: af.jit(lambda x: x, static="y"), "no parameter 'y'"),
        (lambda: af.jit(lambda x: None)(X), "returned None"),
        (lambda: af.jit(lambda named: named[0])({0: X}), "one by one"),
        (lambda: af.jit(lambda x: x)(np.array(["a"])), "string"),
        (lambda: af.jit(lambda x: x)(1j), "complex"),
        (lambda: af.jit(lambda x, y: x + y)(X, X[:2]), "broadcast"),
        (lambda: af.jit(lambda x: x if x > 0 else -x)(X), "ir.where"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_options_may_be_constant_arrays():
    mask, start = np.array([[True], [False]]), np.array([10.0, 20, 30])
    program = af.jit(lambda x: af.sum(x, axis=0, where=mask, initial=start))
    assert program(np.ones((2, 3))).tolist() == [11, 21, 31]
    for shape in ((3, 3), (2, 4), (1, 3)):
        with pytest.raises(ValueError, match=r"broadcast|longer"):
            program(np.ones(shape))


@pytest.mark.parametrize("passes", [abs, [3]])
def test_passes_are_a_list_of_functions(passes):
    with pytest.raises(TypeError, match="passes="):
        af.jit(lambda x: x, passes=passes)


def test_a_target_may_name_only_its_processor():
    def assembly(*args, **options):
        program = af.jit(lambda x: af.sum(x), target=af.Target(*args, **options))
        return program.specialize(np.ones(100, np.float32)).assembly

    assert ".target sm_80" in assembly("cuda", "sm_80")
    if af.host_target().is_x86:
        assert "ymm" not in assembly("llvm", "generic")
        assert "ymm" in (avx2 := assembly("llvm", cpu="x86-64-v3"))
        assert "zmm" not in avx2


@pytest.mark.parametrize("error", [OverflowError, OverflowError("too big")])
def test_a_check_takes_an_exception_or_its_class(error):
    checked = af.jit(lambda x: ir.Check(x < 2, error, x))
    assert checked(np.ones(1)) == 1
    with pytest.raises(OverflowError):
        checked(np.full(1, 2.0))
    with pytest.raises(TypeError, match="exception"):
        ir.Check(ir.const(True), "too big", ir.const(1))


def test_the_matrix_operator():
    w = np.array([[1.0, 2], [3, 4]])
    assert af.jit(lambda x: w @ x @ x.T @ w)(w).tolist() == (w @ w @ w.T @ w).tolist()


def test_a_traced_function_takes_tuples_of_arrays():
    Layer = collections.namedtuple("Layer", "weights gain axes")

    @af.jit
    def total(layer, rest):
        (first,), second = rest
        return af.sum(layer.weights * layer.gain - first, layer.axes) + second

    for a, b in ((X, X), (X, X + 1), (X + 2, X)):  # the first must not decide which is which
        for gain in (2, 4):
            got = total(Layer(a, gain, (0,)), rest=((b,), b[0]))
            np.testing.assert_allclose(got, (a * gain - b).sum(0) + b[0], atol=1e-4)


def test_an_ir_function_takes_tuples_of_arrays():
    T = ir.TypeVar("T", kind="dtype")
    row = ir.TensorType(("n",), T)
    pair, scale = ir.Var("pair", ir.TupleType([row, row])), ir.Var("scale", T)
    program = af.compile(ir.Function([pair, scale], (pair[0] - pair[1]) * scale, type_params=[T]))
    a, b = np.float32([5, 7]), np.float32([1, 2])
    assert program((a, b), 2.0).tolist() == [8, 10]
    assert program(scale=np.float32(2), pair=(b, a)).tolist() == [-8, -10]
    with pytest.raises(TypeError, match="expected arguments of type"):
        program(a, 2.0)


def test_a_static_torch_tensor_reaches_the_function_as_it_is():
    torch = pytest.importorskip("torch")
    scaled = af.jit(lambda x, weight: x * weight.detach().item(), static="weight")
    for factor in (2.0, 3.0):
        weight = torch.tensor(factor, requires_grad=True)
        assert scaled(torch.ones(2), weight).tolist() == [factor, factor]
