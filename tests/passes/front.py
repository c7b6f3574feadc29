"""What the tests of the front passes share."""

import numpy as np

from anyfold import ir
from anyfold.interpreter import interpret
from anyfold.passes.front import FRONT_PASSES
from anyfold.passes.infer_types import infer_types
from anyfold.passes.specialise import specialise

LANGUAGE = (
    ir.Let, ir.Deferred, ir.Literal, ir.Call, ir.If, ir.Match, ir.Constructor, ir.RefCreate,
    ir.RefAccess, ir.IncompleteType, ir.TypeVar,
)  # fmt: skip


def tensor(*shape, dtype="float32"):
    return ir.TensorType(shape, dtype)


def types_of(arrays):
    return [ir.TensorType(np.shape(array), np.asarray(array).dtype) for array in arrays]


def lower(function, *arrays):
    function = specialise(function, types_of(arrays)) if arrays else function
    for each in FRONT_PASSES:
        function = each(function)
    assert not [node for node in ir.walk(function) if isinstance(node, LANGUAGE)]
    return function


def assert_same(actual, expected):
    if isinstance(expected, tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def run(function, *arrays):
    """The program's result, which must be the same before and after it is lowered."""
    expected = interpret(infer_types(specialise(function, types_of(arrays))), *arrays)
    assert_same(interpret(lower(function, *arrays), *arrays), expected)
    return expected


def size(node):
    return len(list(ir.walk(node)))
