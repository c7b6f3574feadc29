import ctypes
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from anyfold.runtime.launcher import Step, get_launch, pack
from tests.backend.float_modes import careless_float_mode
from tests.runtime.kernels import address_of, kernel

either_size = pytest.mark.parametrize("tiny", [True, False])


def buffers_of(*arrays, workspace_bytes=0):
    """The workspace's address, then those that a kernel sees for `arrays`."""
    seen = np.zeros(len(arrays) + 2, np.uint64)
    get_launch()(
        pack([Step(kernel("locate"), [0, 0], len(seen), 1)], workspace_bytes), seen, *arrays
    )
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
    assert get_launch()(pack([])) == 0


@pytest.mark.parametrize("size", [1, 64, 1000, 1 << 20])
def test_the_workspace_is_aligned(size):
    assert buffers_of(workspace_bytes=size)[0] % 64 == 0


@pytest.mark.parametrize("size", [1 << 60, 1 << 70])
def test_an_impossible_workspace_raises(size):
    with pytest.raises(MemoryError):
        get_launch()(pack([], size))


def test_a_negative_workspace_is_refused():
    with pytest.raises(ValueError, match="-1 bytes"):
        pack([], -1)


@pytest.mark.parametrize("arguments", [(), ("plan",), (None, np.zeros(1))])
def test_the_plan_must_be_bytes(arguments):
    with pytest.raises(TypeError):
        get_launch()(*arguments)


def test_buffers_and_memory_are_released_on_success_and_failure():
    launch, counts, resizable = get_launch(), np.zeros(1, np.int64), bytearray(8)
    plan = pack([Step(kernel("count"), [0, 0], 1, 1)], 1 << 20)
    references = sys.getrefcount(counts)
    tracemalloc.start()
    try:
        launch(plan, counts, resizable)
        with pytest.raises(TypeError, match="bytes-like"):
            launch(plan, counts, resizable, object(), counts)
        still_allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert still_allocated < 1 << 20
    assert counts[0] == 1
    assert sys.getrefcount(counts) == references
    resizable.append(0)  # raises while any view of it is held


@either_size
def test_statuses_are_ored_and_empty_steps_skipped(tiny, four_threads):
    counts = np.zeros(100, np.int64)
    steps = [
        Step(kernel("count"), [1, 1], 1, 1),
        Step(kernel("count"), [2, 1], 0, 1),
        Step(kernel("count"), [1 << 31, 100, 7, 7], 100, 4),
        Step(kernel("count"), [4, 100], 100, 1),
    ]
    assert get_launch()(pack(steps, tiny=tiny), counts) == 1 << 31 | 4 | 1
    assert counts.tolist() == [3] + [2] * 99


@either_size
def test_a_full_status_mask_is_not_an_exception(tiny):
    plan = pack([Step(kernel("count"), [-1, 2], 2, 1)], tiny=tiny)
    assert get_launch()(plan, np.zeros(2, np.int64)) == 0xFFFF_FFFF


@either_size
def test_only_tiny_plans_keep_the_gil(tiny):
    held = np.zeros(1, np.int64)
    step = Step(kernel("call"), [address_of(ctypes.pythonapi.PyGILState_Check), 0], 1, 1)
    get_launch()(pack([step], tiny=tiny), held)
    assert held.astype(np.int32)[0] == tiny


@either_size
def test_kernels_run_in_the_standard_float_mode(tiny, four_threads):
    least_subnormal = 1  # as bits
    values = np.tile([0.0, 1.0], 500_000)
    expected = values.view(np.int64) + np.tile([least_subnormal, 0], 500_000)
    plan = pack([Step(kernel("add"), [least_subnormal, 0], len(values), 4)], tiny=tiny)
    launch = get_launch()
    with careless_float_mode():
        launch(plan, values)
    np.testing.assert_array_equal(values.view(np.int64), expected)
