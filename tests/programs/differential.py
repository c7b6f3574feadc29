"""Runs a program after every pass and after the JIT. All must agree with the interpreter.

For a long run over random programs: python -m tests.programs.differential FIRST_SEED COUNT
"""

import itertools
import math
import sys
import traceback

import numpy as np
from numpy.lib.array_utils import byte_bounds

import anyfold as af
from anyfold import ir
from anyfold.api.program import Geometry, Program
from anyfold.interpreter import interpret, run_kernel
from anyfold.passes.layout import Strided
from anyfold.passes.partition import arguments, partition
from anyfold.passes.specialise import specialise
from tests.programs.generator import LARGE_LENGTHS, SMALL_LENGTHS, generate

MOST_ELEMENTS_IN_LOOPS = 200  # loops are interpreted one operation at a time


def check(function, args, *, loops=True):
    formats = [af.dtype(arg.dtype) for arg in args]
    codes = [af.bits(x) if of.is_custom else x for x, of in zip(args, formats, strict=True)]
    types = [ir.TensorType(x.shape, of) for x, of in zip(codes, formats, strict=True)]
    program = Program(lambda: specialise(function, types), af.host_target())
    stages = program.stages()
    names = list(stages)[list(stages).index("infer_types") :]
    exact, inexact = stages["infer_types"].body.type.fields
    result_types = [*exact.fields, *inexact.fields]
    expected = _leaves(interpret(stages["infer_types"], *codes))

    def compare(stage, results):
        for k, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
            ours, theirs = (_values(each, result_types[k].dtype) for each in (ours, theirs))
            note = f"result {k} after {stage}"
            assert ours.shape == theirs.shape, note
            if k >= len(exact.fields):
                np.testing.assert_allclose(ours, theirs, rtol=1e-5, err_msg=note)
            else:
                np.testing.assert_array_equal(ours, theirs, note)
                zeros = theirs == 0
                np.testing.assert_array_equal(
                    np.signbit(ours) & zeros, np.signbit(theirs) & zeros, note
                )

    for earlier, name in itertools.pairwise(names):
        if stages[name] is not stages[earlier]:
            try:
                compare(name, _leaves(interpret(stages[name], *codes)))
            except RuntimeError as error:  # the hopeful variant may give up
                assert str(error) == ir.RETRY.message
    if loops and max(np.size(x) for x in (*codes, *expected)) <= MOST_ELEMENTS_IN_LOOPS:
        placer, places = program.place([Geometry(x.dtype, x.shape, x.strides) for x in codes])
        kernels = [_stages_of(launch, program.target) for launch in placer.launches]
        for stage in ("lower_to_loops", "vectorise"):
            calls = [(stages[stage], *rest) for stages, *rest in kernels]
            if outputs := _run_loops(calls, placer.workspace_bytes, codes, places):
                pairs = zip(places, result_types, outputs, strict=True)
                results = [np.ndarray(p.shape, t.dtype.numpy, x, 0, p.strides) for p, t, x in pairs]
                compare(stage, results)
    results = _leaves(af.compile(function)(*args))
    assert [af.dtype(x.dtype) for x in results] == [each.dtype for each in result_types]
    compare("the JIT", [af.bits(x) if af.dtype(x.dtype).is_custom else x for x in results])


def _leaves(value):
    return [x for field in value for x in _leaves(field)] if isinstance(value, tuple) else [value]


def _values(codes, dtype):
    """The numbers that these codes stand for. NaNs differ only in their codes."""
    if not dtype.is_custom:
        return np.asarray(codes)
    code = ir.Var("code", dtype)
    return np.asarray(interpret(ir.Function([code], code.astype("float64")), codes))


def _memory(array):
    """The bytes that an array spans, and where its first element lies in them."""
    low, high = byte_bounds(array)
    memory, start = np.zeros(high - low, np.uint8), array.ctypes.data - low
    np.ndarray(array.shape, array.dtype, memory, start, array.strides)[...] = array
    return memory, start


def _stages_of(launch, target):
    """A kernel after each pass, its count of tasks, and its other arguments by name."""
    stages = {}
    lowered, _ = launch.nest.to_llvm(launch.layout, target, stages)
    cut = partition(launch.loops, launch.layout, launch.nest.traits, lowered.widest_panel, 1)
    assert cut.chunks == 1
    arrays = {f"array{k}": array for k, array in enumerate(launch.arrays)}
    return stages, cut.panels, {**arguments(launch.loops, cut, merging=False), **arrays}


def _run_loops(calls, workspace_bytes, arrays, places):
    """The bytes of each result, from interpreted kernels; None if they ask for a retry."""
    outputs = [np.zeros(math.prod(each.shape) * each.itemsize, np.uint8) for each in places]
    buffers = [(np.zeros(workspace_bytes, np.uint8), 0), *map(_memory, arrays)]
    buffers += [(output, 0) for output in outputs]

    def argument(value):
        if not isinstance(value, Strided):
            return value
        if value.buffer is None:
            return value.offset
        memory, start = buffers[value.buffer]
        return memory, start + value.offset

    failures = []
    for kernel, tasks, values in calls:
        given = {"partials": (np.zeros(0, np.uint8), 0), **values}
        failures += run_kernel(
            kernel, [0, tasks, *[argument(given[p.name]) for p in kernel.params[2:]]]
        )
    assert ir.RETRY in failures or not failures
    return None if failures else outputs


def check_seed(seed):
    """One seed in four has lengths that reach tiles and the tails of long rows. In another,
    the loops are interpreted too.
    """
    lengths = SMALL_LENGTHS if seed % 4 else LARGE_LENGTHS
    check(*generate(seed, lengths=lengths), loops=seed % 4 == 1)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failed = []
    for seed in range(first, first + count):
        try:
            check_seed(seed)
        except Exception:
            failed.append(seed)
            print(f"seed {seed}: {traceback.format_exc(-2)}", flush=True)
    print(f"{count - len(failed)} of {count} programs agree; failed seeds: {failed}")
    sys.exit(bool(failed))
