"""The way from Python into kernels: a packed plan, and a JIT-made builtin that runs it.

ctypes takes over a microsecond to pass one array. A builtin that reads arrays and makes results
itself takes a tenth of that for a whole call, and making it with LLVM spares us a C extension.
"""

from __future__ import annotations

import functools
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anyfold.ir.target import CACHE_LINE_BYTES, Target
from anyfold.runtime import jit, objects, pool, system
from anyfold.runtime.abi import RAISED, Caller, PackedOutput, PackedPlan, PackedStep
from anyfold.runtime.routine import Routine, Word


class Step(NamedTuple):
    """A kernel to run over `tasks` independent tasks, on at most `threads` threads."""

    address: int
    params: Sequence[int]
    tasks: int
    threads: int
    polls: bool = False  # whether the kernel asks, within a task, if it should stop
    brief: bool = False  # too short, by itself, to pay for waking a thread


class Output(NamedTuple):
    """A new array with no gaps; or, if it `is_scalar`, a NumPy scalar."""

    dtype: np.dtype[Any]
    shape: Sequence[int] = ()
    strides: Sequence[int] = ()
    is_scalar: bool = False


class Runner(NamedTuple):
    """Call it on arrays to run a packed plan. It gives `finish(*outputs)`, or else its one output.

    If the OR of the kernels' statuses is not 0, it gives `recover(status, *arrays)` instead.

    Kernels get the buffers `[workspace, *arrays, *outputs]`: scratch memory that is private to the
    call and aligned to 64 bytes, then the address of each array's first element. They run with
    rounding to nearest and with subnormals, whatever the caller's mode. A signal handler that
    raises, as Ctrl-C's does, stops the plan between two tasks, or when a kernel polls.
    """

    packed: bytes
    recover: Callable[..., Any]
    finish: Callable[..., Any] | None = None
    kept: object = None  # owns the kernels and the dtypes, whose addresses are in `packed`

    def __call__(self, *arrays: np.ndarray[Any, Any]) -> Any:
        return _launch()(self, *arrays)

    def then(self, function: Callable[[Any], Any]) -> Any:
        """A runner that gives `function` of what this one gives."""
        recover, finish = self.recover, self.finish
        return self._replace(
            recover=lambda *args: function(recover(*args)),
            finish=function if finish is None else lambda *outputs: function(finish(*outputs)),
        )


def pack(
    steps: Iterable[Step],
    workspace_bytes: int = 0,
    outputs: Sequence[Output] = (),
    *,
    tiny: bool = False,
) -> bytes:
    """The plan that makes `outputs` and runs `steps` in order.

    A `tiny` plan is over in microseconds. It keeps the GIL, runs each step in one call on the
    calling thread, and never looks for signals.
    """
    require_addressable(workspace_bytes + CACHE_LINE_BYTES)
    busy_steps = [step for step in steps if step.tasks > 0]
    words = [workspace_bytes, not tiny, len(outputs), len(busy_steps)]
    for dtype, shape, strides, is_scalar in outputs:
        words += [id(dtype), is_scalar, len(shape), *shape, *strides]
    for step in busy_steps:
        runner = pool.step_runner() if step.polls or (step.tasks > 1 and not tiny) else 0
        threads = max(1, min(step.threads, step.tasks))
        words += [step.address, step.tasks, threads, step.brief, runner, len(step.params)]
        words += step.params
    return struct.pack(f"{len(words)}q", *words)


def require_addressable(size: int) -> None:
    if size > sys.maxsize:
        raise MemoryError(f"cannot allocate {size:,} bytes")


@functools.cache
def library() -> jit.Library:
    return system.install(["launch", "execute"], write_launcher)


@functools.cache
def _launch() -> Callable[..., Any]:
    launch = objects.builtin(None, "launch")
    objects.redirect(launch, library()["launch"])
    return launch


def write_launcher(target: Target) -> list[Routine]:
    return [_write_launch(), _write_execute(target)]


def _write_launch() -> Routine:
    """The builtin `launch(runner, *arrays)`."""
    code = Routine("launch", 4)
    arguments, count, _ = objects.call_of(code)
    with code.count(1, count) as index:
        types = objects.Object(arguments[index].get()).type.get(), code.symbol("PyArray_Type")
        with code.when(code.call("PyType_IsSubtype", *types, returns=system.C_INT).equals(0)):
            objects.set_error(code, TypeError, "a plan runs on NumPy arrays")
            code.give(0)
    code.give(code.call("execute", arguments[0].get(), arguments[1].address, count - 1))
    return code


def _write_execute(target: Target) -> Routine:
    """`execute(runner, arrays, count)` gives the call's value, or null if it raised."""
    code = Routine("execute", 3)
    runner, arrays, count = code.arguments

    def field(name: str) -> Word:
        return objects.item(runner, Runner._fields.index(name))

    plan = PackedPlan(objects.contents(field("packed")))
    output_count = plan.outputs.get()
    buffers = code.allocate_here(count + output_count + 1)
    outputs, scalars = code.allocate_here(output_count), code.allocate_here(output_count)
    with code.count(0, count) as index:
        buffers[index + 1].set(objects.Array(arrays[index].get()).data.get())

    status, result = code.variable(0), code.variable(0)
    cursor = code.variable(plan.first_output)
    with code.count(0, output_count) as index:
        output, buffer = PackedOutput(cursor.get()), buffers[count + index + 1]
        outputs[index].set(0)
        buffer.set(scalars[index].address)
        with code.when((output.is_scalar.get() | status.get()).equals(0)):
            outputs[index].set(array := _new_array(code, output))
            status.set(array.choose(0, RAISED))
            with code.when(array):
                buffer.set(objects.Array(array).data.get())
        cursor.set(output.end)

    with code.when(status.get().equals(0)):
        status.set(_run_in_workspace(code, target, plan, cursor.get(), buffers))

    cursor.set(plan.first_output)
    with code.count(0, output_count) as index:
        code.leave_if(status.get())
        output = PackedOutput(cursor.get())
        with code.when(output.is_scalar.get()):
            scalar = code.call("PyArray_Scalar", scalars[index].address, output.dtype.get(), 0)
            outputs[index].set(scalar)
            status.set(scalar.choose(0, RAISED))
        cursor.set(output.end)

    with code.when(status.get().equals(0)):
        finish = field("finish")
        with code.when(finish.equals(code.symbol("_Py_NoneStruct"))):
            code.give(outputs[0].get())
        result.set(code.call("PyObject_Vectorcall", finish, outputs, output_count, 0))
    with code.count(0, output_count) as index:
        objects.release(outputs[index].get())
    with code.when(status.get() > 0):
        number = code.call("PyLong_FromLongLong", status.get())
        result.set(objects.call_with(field("recover"), number, arrays, count))
    code.give(result.get())
    return code


def _new_array(code: Routine, output: PackedOutput) -> Word:
    dtype = objects.hold(output.dtype.get())  # NumPy takes this reference over
    geometry, data, flags, base = (output.rank.get(), output.shape, output.strides), 0, 0, 0
    kind = code.symbol("PyArray_Type")
    return code.call("PyArray_NewFromDescr", kind, dtype, *geometry, data, flags, base)


def _run_in_workspace(
    code: Routine, target: Target, plan: PackedPlan, steps: Word, buffers: Word
) -> Word:
    size, memory, status = plan.workspace_bytes.get(), code.variable(0), code.variable(0)
    with code.when(size):
        memory.set(code.call("PyMem_Malloc", size + CACHE_LINE_BYTES))
        with code.when(memory.get().equals(0)):
            code.call("PyErr_NoMemory")
            status.set(RAISED)
    buffers[0].set((memory.get() + CACHE_LINE_BYTES) & -CACHE_LINE_BYTES)

    caller = Caller(code.allocate(Caller.words).address)
    caller.last_signal_check.set(0)
    with code.when(plan.releases_gil.get()):
        caller.thread_state.set(code.call("PyEval_SaveThread"))
    with system.in_standard_float_mode(code, target):
        next_step = code.variable(steps)
        with code.count(0, plan.steps.get()):
            code.leave_if(status.get().equals(RAISED))
            step = PackedStep(next_step.get())
            runner = step.runner.get()
            with code.when(runner):
                status.set(status.get() | code.call(runner, step.address, buffers, caller.address))
            with code.when(runner.equals(0)):
                status.set(status.get() | step.run(buffers, 0, step.tasks.get(), 0))
            next_step.set(step.end)
    with code.when(plan.releases_gil.get()):
        code.call("PyEval_RestoreThread", caller.thread_state.get(), returns="void")

    with code.when(size):
        code.call("PyMem_Free", memory.get(), returns="void")
    return status.get()
