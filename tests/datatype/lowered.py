"""Running elementwise programs through `lower` and the evaluator, on arrays of codes."""

import numpy as np

from anyfold import datatype, dtypes, formats, ir  # noqa: F401 (formats adds its names)
from anyfold.datatype.keys import MACHINE_INTRINSICS
from anyfold.ir.evaluate import evaluate

GENERIC = ir.Target("x86_64-linux")
AVX2 = ir.Target("x86_64-linux", features={"ssse3", "avx2", "f16c", "fma"})
AVX512 = ir.Target("x86_64-linux", features=AVX2.features | {"avx512bw", "avx512vbmi"})
CUDA = ir.Target("nvptx64-nvidia-cuda", kind="cuda")
TARGETS = (GENERIC, AVX2, AVX512)

ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero", "up", "down", "odd")


def run(function, *operands, target=AVX2):
    """`function` of the operands, each a native array or a pair of a format and its codes."""
    pairs = [each if isinstance(each, tuple) else (each.dtype, each) for each in operands]
    variables = [ir.Var("x", dtype) for dtype, _ in pairs]
    lowering = datatype.Lowering(target)
    lowered = lowering(function(*variables))
    assert_lowered(lowered, target)
    bindings = {
        lowering(variable): np.asarray(values, variable.dtype.numpy)
        for variable, (_, values) in zip(variables, pairs, strict=True)
    }
    return evaluate(lowered, bindings)


def assert_lowered(expression, target):
    for node in ir.walk(expression):
        if not isinstance(node, ir.Expr):
            continue
        assert not node.dtype.is_custom and not isinstance(node, ir.Extreme)
        operands = {child.dtype for child in node.children() if isinstance(child, ir.Expr)}
        if isinstance(node, ir.Cast):
            assert not node.has_mode
            if dtypes.float16 in (ends := operands | {node.to}):
                assert target.converts_float16 and ends == {dtypes.float16, dtypes.float32}
        elif isinstance(node, ir.Binary | ir.Intrinsic):
            assert dtypes.float16 not in operands
            assert not (isinstance(node, ir.Mod) and node.dtype.is_float)
            assert isinstance(node, ir.Binary) or node.name in MACHINE_INTRINSICS


def all_codes(dtype):
    of = dtypes.dtype(dtype)
    return np.arange(1 << of.bits, dtype=of.unsigned.numpy)


def decode(dtype, codes, target=AVX2):
    """The values of codes, as float64. Native values stand for themselves."""
    return run(lambda x: x.astype("float64"), (dtype, codes), target=target)


def _cast(finish, values, dtype, rounding, overflow, random, target):
    def program(x, bits=None):
        return finish(ir.Cast(dtype, x, rounding, overflow, bits))

    return run(program, values, *([] if random is None else [random]), target=target)


def encode(values, dtype, rounding=None, overflow=None, random=None, target=AVX2):
    return _cast(lambda cast: cast, values, dtype, rounding, overflow, random, target)


def rounded(values, dtype, rounding=None, overflow=None, random=None, target=AVX2):
    """The float64 values that a cast gives. Decoding at once or later must give the same."""
    arguments = (values, dtype, rounding, overflow, random, target)
    later = decode(dtype, encode(*arguments), target)
    assert_same(_cast(lambda cast: cast.astype("float64"), *arguments), later)
    return later


def assert_same(actual, expected, note=""):
    """Equal values and equal signs of zero. Any NaN matches any other."""
    actual, expected = np.broadcast_arrays(actual, np.asarray(expected, np.float64))
    same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    wrong = np.flatnonzero(~(same | (np.isnan(actual) & np.isnan(expected))))
    assert not wrong.size, (
        f"{note}: {wrong.size} differ; at {wrong[:5]}, "
        f"{actual.ravel()[wrong[:5]]} should be {expected.ravel()[wrong[:5]]}"
    )
