import contextlib
import ctypes
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from anyfold.runtime.launcher import Output, Runner, Step, pack
from tests.backend.float_modes import careless_float_mode
from tests.runtime.kernels import address_of, kernel, launch

either_size = pytest.mark.parametrize("tiny", [True, False])


def buffers_of(*arrays, workspace_bytes=0):
    """The workspace's address, then those that a kernel sees for `arrays`."""
    seen = np.zeros(len(arrays) + 2, np.uint64)
    launch(pack([Step(kernel("locate"), [0, 0], len(seen), 1)], workspace_bytes), seen, *arrays)
    workspace, _, *addresses = seen.tolist()
    return workspace, addresses


def test_kernels_get_the_first_element_of_any_array():
    grid = np.arange(24.0).reshape(4, 6)
    arrays = [
        grid,
        grid.T,
        grid[::-1, 1::2],
        grid[:0],
        np.broadcast_to(grid[1], (5, 6)),
        np.array(3),
        np.frombuffer(b"read-only", np.uint8),
        np.ones(3, ml_dtypes.bfloat16),
        np.ones(3, ml_dtypes.float4_e2m1fn)[::-1],
    ]
    assert buffers_of(*arrays)[1] == [array.ctypes.data for array in arrays]


def test_any_number_of_arrays():
    arrays = list(np.zeros((20_000, 1)))
    assert buffers_of(*arrays)[1] == [array.ctypes.data for array in arrays]
    assert launch(pack([])) == 0


@pytest.mark.parametrize("size", [1, 64, 1000, 1 << 20])
def test_the_workspace_is_aligned(size):
    assert buffers_of(workspace_bytes=size)[0] % 64 == 0


@pytest.mark.parametrize("size", [1 << 60, 1 << 70])
def test_an_impossible_workspace_raises(size):
    with pytest.raises(MemoryError):
        launch(pack([], size))


def test_outputs_are_made_and_follow_the_arrays():
    word = np.dtype("uint64")
    outputs = [
        Output(word, (4,), (8,)),
        Output(word, (2, 3), (8, 16)),
        Output(word, is_scalar=True),
    ]
    plan = pack([Step(kernel("locate"), [0, 0], 3, 1)], 0, outputs)
    seen, grid, scalar = Runner(plan, None, lambda *made: made)()
    assert seen[1:3].tolist() == [seen.ctypes.data, grid.ctypes.data]
    assert grid.flags.f_contiguous and grid.flags.owndata and grid.flags.writeable
    assert type(scalar) is np.uint64


def test_a_status_leads_to_recovery_and_then_applies_to_either_outcome():
    counts = np.zeros(1, np.int64)
    for status, expected in ((0, "finished"), (5, (5, counts))):
        plan = pack([Step(kernel("count"), [status, 1], 1, 1)])
        runner = Runner(plan, lambda *args: args, lambda: "finished")
        assert runner.then(lambda value: [value])(counts) == [expected]


@pytest.mark.parametrize("status", [0, 1])
@pytest.mark.parametrize(("workspace", "length"), [(1 << 20, 1), (1 << 60, 1), (1 << 20, 1 << 58)])
def test_nothing_leaks_however_a_call_ends(status, workspace, length):
    counts, held = np.zeros(1, np.int64), np.dtype("int64", copy=True)
    outputs = [Output(held, (1 << 17,), (8,)), Output(held, (length,), (8,))]
    plan = pack([Step(kernel("count"), [status, 1], 1, 1)], workspace, outputs)
    runner = Runner(plan, lambda *args: None, lambda *made: None)
    references = sys.getrefcount(counts), sys.getrefcount(held)
    tracemalloc.start()
    try:
        with contextlib.suppress(MemoryError):
            runner(counts)
        still_allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert still_allocated % (1 << 61) < 1 << 20  # NumPy reports even the request that failed
    assert counts[0] == (max(workspace, length) <= 1 << 20)
    assert (sys.getrefcount(counts), sys.getrefcount(held)) == references


def test_only_arrays_are_taken():
    with pytest.raises(TypeError, match="NumPy arrays"):
        launch(pack([]), np.zeros(1), bytearray(8))


@either_size
def test_statuses_are_ored_and_empty_steps_skipped(tiny, four_threads):
    counts = np.zeros(100, np.int64)
    steps = [
        Step(kernel("count"), [1, 1], 1, 1),
        Step(kernel("count"), [2, 1], 0, 1),
        Step(kernel("count"), [1 << 31, 100, 7, 7], 100, 4),
        Step(kernel("count"), [4, 100], 100, 1),
    ]
    assert launch(pack(steps, tiny=tiny), counts) == 1 << 31 | 4 | 1
    assert counts.tolist() == [3] + [2] * 99


@either_size
def test_a_full_status_mask_is_not_an_exception(tiny):
    plan = pack([Step(kernel("count"), [-1, 2], 2, 1)], tiny=tiny)
    assert launch(plan, np.zeros(2, np.int64)) == 0xFFFF_FFFF


@either_size
def test_only_tiny_plans_keep_the_gil(tiny):
    held = np.zeros(1, np.int64)
    step = Step(kernel("call"), [address_of(ctypes.pythonapi.PyGILState_Check), 0], 1, 1)
    launch(pack([step], tiny=tiny), held)
    assert held.astype(np.int32)[0] == tiny


@either_size
def test_kernels_run_in_the_standard_float_mode(tiny, four_threads):
    least_subnormal = 1  # as bits
    values = np.tile([0.0, 1.0], 500_000)
    expected = values.view(np.int64) + np.tile([least_subnormal, 0], 500_000)
    plan = pack([Step(kernel("add"), [least_subnormal, 0], len(values), 4)], tiny=tiny)
    with careless_float_mode():
        launch(plan, values)
    np.testing.assert_array_equal(values.view(np.int64), expected)
