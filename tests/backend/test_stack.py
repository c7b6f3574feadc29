"""Vectors of any length, at any place in an array on the stack, act as slices do."""

import random

import numpy as np
import pytest

from anyfold import dtypes, ir
from anyfold.backend import codegen
from anyfold.backend.machine import emit, host_target
from anyfold.ir.writer import Writer, pointer
from anyfold.runtime import jit
from anyfold.runtime.launcher import Runner, Step, pack


@pytest.mark.parametrize("length", [3, 8, 28, 70])
@pytest.mark.parametrize("name", ["uint8", "float32", "int64"])
def test_copies_between_overlapping_slices(name, length):
    dtype, rng, code = dtypes.dtype(name), random.Random(length), Writer()
    array, room = pointer("array", dtype), code.allocate("room", dtype, length)
    values = np.arange(length).astype(name)
    expected = values.copy()
    code.store(room, 0, code.load(dtype, array, 0, length))
    for _ in range(6):
        count = rng.randint(2, max(length // 2, 2))
        source, target = (rng.randint(0, length - count) for _ in range(2))
        moved = code.load(dtype, room, source * dtype.itemsize, count)
        code.store(room, target * dtype.itemsize, moved)
        expected[target : target + count] = expected[source : source + count].copy()
    code.store(array, 0, code.load(dtype, room, 0, length))

    tasks = [ir.Var(bound, dtypes.int64) for bound in ("first_task", "end_task")]
    module = codegen.generate(ir.Procedure([*tasks, array], code.block()), host_target())
    library = jit.load(emit(module.text, host_target()), [codegen.KERNEL_NAME])
    first_array = [1, 0]
    plan = pack([Step(library[codegen.KERNEL_NAME], first_array, 1, 1)], tiny=True)
    Runner(plan, None, lambda: None)(values)
    np.testing.assert_array_equal(values, expected)
