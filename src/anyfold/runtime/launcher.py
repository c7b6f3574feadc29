"""The way from Python into kernels: a plan of steps, and a JIT-made builtin that runs it.

ctypes takes over a microsecond to pass one array. A `METH_FASTCALL` builtin that reads arrays
through the buffer protocol takes a tenth of that, and making it with LLVM spares us a C extension.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from anyfold.ir.target import Target
from anyfold.runtime import pool, system
from anyfold.runtime.abi import RAISED, Caller, PackedPlan, PackedStep
from anyfold.runtime.routine import CACHE_LINE_BYTES, WORD_BYTES, Routine, Word

# From CPython's stable ABI.
_METH_FASTCALL = 0x80
_PYBUF_STRIDES = 0x18  # asks for no format string, which ml_dtypes arrays cannot give
_PY_BUFFER_BYTES = 80  # the data pointer comes first

_MAX_WORKSPACE_BYTES = sys.maxsize // 2  # never granted, and far enough from overflow


class Step(NamedTuple):
    """A kernel to run over `tasks` independent tasks, on at most `threads` threads."""

    address: int
    params: Sequence[int]
    tasks: int
    threads: int
    polls: bool = False  # whether the kernel asks, within a task, if it should stop
    brief: bool = False  # too short, by itself, to pay for waking a thread


def pack(steps: Iterable[Step], workspace_bytes: int = 0, *, tiny: bool = False) -> bytes:
    """The plan that runs `steps` in order. It does not keep their libraries alive.

    A `tiny` plan is over in microseconds. It keeps the GIL, runs each step in one call on the
    calling thread, and never looks for signals.
    """
    if workspace_bytes < 0:
        raise ValueError(f"a workspace cannot have {workspace_bytes} bytes")
    busy_steps = [step for step in steps if step.tasks > 0]
    words = [min(workspace_bytes, _MAX_WORKSPACE_BYTES), not tiny, len(busy_steps)]
    for step in busy_steps:
        runner = pool.step_runner() if step.polls or (step.tasks > 1 and not tiny) else 0
        threads = max(1, min(step.threads, step.tasks))
        words += [step.address, step.tasks, threads, step.brief, runner, len(step.params)]
        words += step.params
    return struct.pack(f"{len(words)}q", *words)


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def get_launch() -> Callable[..., int]:
    """The builtin `launch(plan, *arrays)`, which returns the OR of its kernels' statuses.

    Kernels get the buffers `[workspace, *arrays]`: scratch memory that is private to the call and
    aligned to 64 bytes, then the address of each array's first element. They run with rounding to
    nearest and with subnormals, whatever the caller's mode. A signal handler that raises, as
    Ctrl-C's does, stops the plan between two tasks, or when a kernel polls.
    """
    address = system.install("launch", lambda target: [write_launch(target)])
    definition = _PyMethodDef(b"launch", address, _METH_FASTCALL, b"Run a plan on some arrays.")
    system.keep_forever(definition)
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    make_builtin = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    launch: Callable[..., int] = make_builtin(ctypes.addressof(definition), None, None)
    return launch


def write_launch(target: Target) -> Routine:
    """The C function `launch(self, arguments, argument_count)`. It returns null to raise."""
    code = Routine("launch", 3)
    _, arguments, argument_count = code.arguments
    with code.when(argument_count.equals(0)):
        system.set_error(code, TypeError, "launch() needs a plan")
        code.give(0)
    plan = PackedPlan(code.call("PyBytes_AsString", arguments[0].get()))
    with code.when(plan.address.equals(0)):
        code.give(0)

    # One allocation holds the buffers, the views and the workspace. Buffers and views are
    # numbered like the arguments, so the workspace takes the place of the plan.
    table_bytes = argument_count * (WORD_BYTES + _PY_BUFFER_BYTES)
    buffers = code.call("PyMem_Malloc", table_bytes + CACHE_LINE_BYTES + plan.workspace_bytes.get())
    with code.when(buffers.equals(0)):
        code.give(code.call("PyErr_NoMemory"))
    views = buffers[argument_count].address
    buffers[0].set((buffers + table_bytes + CACHE_LINE_BYTES) & -CACHE_LINE_BYTES)

    filled = code.variable(1)
    with code.count(1, argument_count) as index:
        view = views + index * _PY_BUFFER_BYTES
        request = (arguments[index].get(), view, _PYBUF_STRIDES)
        code.leave_if(code.call("PyObject_GetBuffer", *request, returns=system.C_INT))
        buffers[index].set(view[0].get())
        filled.set(index + 1)

    status = code.variable(RAISED)
    with code.when(filled.get().equals(argument_count)):
        status.set(_run_plan(code, target, plan, buffers))

    with code.count(1, filled.get()) as index:
        code.call("PyBuffer_Release", views + index * _PY_BUFFER_BYTES, returns="void")
    code.call("PyMem_Free", buffers, returns="void")
    with code.when(status.get().differs(RAISED)):
        code.give(code.call("PyLong_FromLongLong", status.get()))
    return code


def _run_plan(code: Routine, target: Target, plan: PackedPlan, buffers: Word) -> Word:
    caller = Caller(code.allocate(Caller.words).address)
    caller.last_signal_check.set(0)
    with code.when(plan.releases_gil.get()):
        caller.thread_state.set(code.call("PyEval_SaveThread"))
    callers_mode = system.get_float_mode(code, target)
    system.set_float_mode(code, target)

    status = code.variable(0)
    next_step = code.variable(plan.address[plan.words].address)
    with code.count(0, plan.steps.get()):
        step = PackedStep(next_step.get())
        runner = step.runner.get()
        with code.when(runner):
            status.set(status.get() | code.call(runner, step.address, buffers, caller.address))
        with code.when(runner.equals(0)):
            status.set(status.get() | step.run(buffers, 0, step.tasks.get(), 0))
        code.leave_if(status.get().equals(RAISED))
        next_step.set(step.end)

    system.set_float_mode(code, target, callers_mode)
    with code.when(plan.releases_gil.get()):
        code.call("PyEval_RestoreThread", caller.thread_state.get(), returns="void")
    return status.get()
