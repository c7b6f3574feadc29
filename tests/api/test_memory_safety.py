"""No kernel reads or writes outside its arrays, whatever the tail's length."""

import functools
import itertools
import types

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype, ir
from anyfold.api import plan
from anyfold.runtime.launcher import pack
from tests.api.guards import guarded
from tests.runtime.kernels import launch, needs_posix

pytestmark = needs_posix

# Every tail of the widest vectors, and either side of tiles, panels and chunks.
LENGTHS = [*range(9, 74), 127, 129, 255, 257, 1023, 1025, 4097, 70_001]

# Each makes a view from `draw(shape)` and a length, and names the axis to reduce.
LAYOUTS = {
    "flat": lambda draw, n: (draw(n), None),
    "rows": lambda draw, n: (draw((3, n)), 1),
    "many rows": lambda draw, n: (draw((n, 13)), 1),
    "rows of 3": lambda draw, n: (draw((n, 3)), 1),
    "rows of 8": lambda draw, n: (draw((n, 8)), 1),
    "gapped rows of 2": lambda draw, n: (draw((n, 3))[:, :2], 1),
    "columns": lambda draw, n: (draw((19, n)), 0),
    "3 columns": lambda draw, n: (draw((n, 3)), 0),
    "middle": lambda draw, n: (draw((2, 5, n)), 1),
    "reversed": lambda draw, n: (draw(n)[::-1], None),
    "reversed columns": lambda draw, n: (draw((5, n))[::-1, ::-1], 0),
    "every 2nd": lambda draw, n: (draw(2 * n)[::2], None),
    "every 3rd column": lambda draw, n: (draw((5, 3 * n))[:, ::3], 0),
    "every 4th": lambda draw, n: (draw(4 * n)[::4], None),
    "every 7th": lambda draw, n: (draw(7 * n)[::7], None),
    "sliced": lambda draw, n: (draw((3, n + 2))[:, 1:-1], None),
    "broadcast": lambda draw, n: (np.broadcast_to(draw(n), (5, n)), 0),
}

# Codes below 8 are small finite numbers in each. The last four are read through tables.
FORMATS = (
    "float32 float64 int8 int64 float16 bfloat16 posit16 float8_e4m3fn posit8 nf4 float4_e2m1fn"
)


@functools.cache
def softmax(axis):
    def function(x):
        wide = x.astype("float32")
        powers = ir.exp(wide - af.max(wide, axis, keepdims=True))
        return powers / af.sum(powers, axis, keepdims=True)

    return af.jit(function)


OPERATIONS = {
    "sum": af.sum,
    "argmax": af.argmax,
    "var": af.var,
    "cast": lambda x, axis: af.cast(x, "float8_e5m2"),
    "max and min": lambda x, axis: af.reduce(("max", "min"), x, axis)[1],
    "softmax": lambda x, axis: softmax(axis)(x),
    "dot": lambda x, axis: af.dot(x, x, axis),
}


@pytest.fixture(scope="module", autouse=True)
def side():
    """Which end of the arrays is guarded now. The results that kernels write are guarded too."""
    side = types.SimpleNamespace(now="after")

    def guarded_runner(packed, recover, finish, kept):
        def run(*arrays):
            made = [
                guarded(np.ndarray(x.shape, x.dtype, strides=x.strides), side.now) for x in kept[1]
            ]
            if status := launch(packed, *arrays, *made):
                return recover(status, *arrays)
            return finish(*made) if finish else made[0]

        return run

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "pack", lambda steps, size, _, tiny: pack(steps, size, tiny=tiny))
        patch.setattr(plan, "Runner", guarded_runner)
        datatype.revisions.announce_change()  # drops the plans made so far
        yield side
    datatype.revisions.announce_change()


def check(layout, format, operation, side):
    random, dtype = np.random.default_rng(0), af.dtype(format)
    for length in LENGTHS:
        codes, axis = LAYOUTS[layout](
            lambda shape: random.integers(0, 8, shape, dtype.unsigned.numpy), length
        )
        expected = OPERATIONS[operation](af.from_bits(codes, dtype), axis)
        for side.now in ("before", "after"):
            result = OPERATIONS[operation](af.from_bits(guarded(codes, side.now), dtype), axis)
            assert af.bits(result).tobytes() == af.bits(expected).tobytes()


@pytest.mark.parametrize(
    ("layout", "format", "operation"),
    list(zip([*LAYOUTS] * 2, itertools.cycle(FORMATS.split()), itertools.cycle(OPERATIONS))),
)
def test_every_tail(layout, format, operation, side):
    check(layout, format, operation, side)


def guard_tensor(tensor, side):
    arrays = tuple(guarded(array, side) for array in tensor.stored.arrays)
    return af.Tensor.of(tensor.stored._replace(arrays=arrays))


BLOCK_CASES = {
    "mxfp4": lambda q, x: af.sum(q, 1),
    "nvfp4": lambda q, x: af.matmul(q, x[0]),
    "mxfp8_e4m3": lambda q, x: af.max(q.T, 1),
    "mxint8": lambda q, x: af.sum(q),
    "mxfp6_e2m3": lambda q, x: af.cast(q, "float32"),
}


@pytest.mark.parametrize(("format", "operation"), BLOCK_CASES.items(), ids=BLOCK_CASES)
def test_every_tail_of_packed_codes_and_scales(format, operation, side):
    for length in LENGTHS:
        x = np.random.default_rng(length).normal(size=(3, length)).astype("float32")
        expected = operation(af.cast(x, format), x)
        for side.now in ("before", "after"):
            q = guard_tensor(af.cast(guarded(x, side.now), format), side.now)
            assert operation(q, guarded(x, side.now)).tobytes() == expected.tobytes()


OPTION_CASES = {
    "where": lambda x, keep: af.mean(x, 0, where=keep),
    "sequential": lambda x, keep: af.sum(x, 1, acc="bfloat16"),
    "pairwise": lambda x, keep: af.sum(x, 0, acc=af.Accumulator("float16", order="pairwise")),
    "exact": lambda x, keep: af.sum(x, 1, acc="exact"),
    "groups": lambda x, keep: af.matmul(x, x.T, acc=af.tensor_core("a100", "float16")),
}


@pytest.mark.parametrize("operation", OPTION_CASES.values(), ids=OPTION_CASES)
def test_every_tail_with_options(operation, side):
    for length in LENGTHS:
        x = np.random.default_rng(length).normal(size=(3, length)).astype("float16")
        expected = operation(x, x > -1)
        for side.now in ("before", "after"):
            result = operation(guarded(x, side.now), guarded(x > -1, side.now))
            assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0)])
def test_nothing_is_read_of_an_empty_array(shape):
    x = guarded(np.ones(shape, "float32"), "after")
    for axis in (None, 0, -1):
        np.testing.assert_array_equal(af.sum(x, axis), np.sum(np.zeros(shape), axis))


@pytest.mark.parametrize("entries", [3, 300])
def test_an_index_past_a_table_gives_its_last_entry(entries):
    table = np.arange(entries, dtype="float32")
    indices = np.array([0, entries, 2**31, 2**32 - 1] * 9, "uint32")
    found = af.jit(lambda index: ir.lookup(table, index))(indices)
    np.testing.assert_array_equal(found, np.minimum(indices, entries - 1))
