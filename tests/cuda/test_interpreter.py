"""The interpreter refuses kernels whose results would depend on a real GPU's timing."""

import numpy as np
import pytest

from anyfold import dtypes, ir
from anyfold.interpreter import run_grid
from anyfold.ir.gpu import BLOCK
from anyfold.ir.writer import Writer, pointer


def run(write, blocks=2):
    """Each thread stores `write(code, thread, shared, output)`."""
    code, (block, thread) = Writer(), (ir.Var(name, "int64") for name in ("block", "thread"))
    shared, output = (pointer(name, dtypes.int64) for name in ("shared", "output"))
    code.add(ir.AllocateShared(shared, dtypes.int64, BLOCK))
    code.store(shared, thread * 8, thread + block * BLOCK)
    code.store(output, (block * BLOCK + thread) * 8, write(code, thread, shared, output))
    results = np.zeros(blocks * BLOCK, np.int64)
    kernel = ir.Procedure([block, thread, output], code.block())
    assert not run_grid(kernel, blocks, [(results.view(np.uint8), 0)])
    return results


def read_a_neighbour(code, thread, shared, output):
    return code.load(dtypes.int64, shared, (thread ^ 64) * 8)


def test_threads_meet_through_shuffles_and_shared_memory():
    def write(code, *variables):
        code.add(ir.Barrier())
        return code.let("v", ir.Exchange(read_a_neighbour(code, *variables), ir.const(3)))

    np.testing.assert_array_equal(run(write), np.arange(2 * BLOCK) ^ 67)


def overwrite_what_is_being_read(code, thread, shared, output):
    code.add(ir.Barrier())
    value = read_a_neighbour(code, thread, shared, output)
    code.store(shared, thread * 8, value)
    return value


def store_together(code, thread, shared, output):
    code.store(output, 0, thread)
    return thread


def wait_in_a_branch(code, thread, shared, output):
    with code.when(thread < 64):
        code.add(ir.Barrier())
    return thread


def shuffle_in_a_loop(code, thread, shared, output):
    with code.loop("k", 0, thread % 2):
        code.let("v", ir.Exchange(thread, ir.const(1)))
    return thread


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (read_a_neighbour, "race"),
        (overwrite_what_is_being_read, "race"),
        (store_together, "race"),
        (wait_in_a_branch, "only some of 256"),
        (shuffle_in_a_loop, "only some of 32"),
        (lambda code, t, *_: code.let("v", ir.Exchange(t, ir.const(32))), "outside the warp"),
        (lambda code, t, shared, _: code.load(dtypes.int64, shared, t * 8 + 8), "are touched"),
        (lambda code, t, _, output: code.load(dtypes.int64, output, 4), "not aligned"),
    ],
)
def test_faults_are_refused(write, complaint):
    with pytest.raises(ir.CompilerError, match=complaint):
        run(write)
