"""Small kernels for testing the runtime, and a way to run a script in a process of its own."""

import ctypes
import functools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import anyfold
from anyfold.backend.machine import emit, host_target
from anyfold.runtime import jit
from anyfold.runtime.launcher import Runner

PACKAGE = Path(anyfold.__file__).parent

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")

# Each body runs once for each %task, and gives a %status.
_BODIES = {
    # array0[task] += 1; the status is params[0] for the last of params[1] tasks
    "count": """
        %cell = getelementptr i64, ptr %array0, i64 %task
        atomicrmw add ptr %cell, i64 1 monotonic
        %is_last = icmp eq i64 %next, %param1
        %status = select i1 %is_last, i64 %param0, i64 0""",
    # array0[task] = the address of buffers[task]
    "locate": """
        %source = getelementptr i64, ptr %buffers, i64 %task
        %address = load i64, ptr %source
        %cell = getelementptr i64, ptr %array0, i64 %task
        store i64 %address, ptr %cell
        %status = add i64 0, 0""",
    # workspace[task] = task + params[0]
    "fill": """
        %cell = getelementptr i64, ptr %workspace, i64 %task
        %value = add i64 %task, %param0
        store i64 %value, ptr %cell
        %status = add i64 0, 0""",
    # array0[task] = workspace[params[0] - 1 - task]
    "reverse": """
        %mirror = sub i64 %param0, %next
        %source = getelementptr i64, ptr %workspace, i64 %mirror
        %value = load i64, ptr %source
        %cell = getelementptr i64, ptr %array0, i64 %task
        store i64 %value, ptr %cell
        %status = add i64 0, 0""",
    # array0[task] += params[0], as float64
    "add": """
        %cell = getelementptr double, ptr %array0, i64 %task
        %old = load double, ptr %cell
        %term = bitcast i64 %param0 to double
        %new = fadd double %old, %term
        store double %new, ptr %cell
        %status = add i64 0, 0""",
    # array0[task] = the function at params[0], called on params[1]
    "call": """
        %function = inttoptr i64 %param0 to ptr
        %result = call i64 %function(i64 %param1)
        %cell = getelementptr i64, ptr %array0, i64 %task
        store i64 %result, ptr %cell
        %status = add i64 0, 0""",
}

_KERNEL = """
define i32 @{name}(ptr %buffers, ptr %params, i64 %first, i64 %end) {{
entry:
  %workspace = load ptr, ptr %buffers
  %array0_at = getelementptr ptr, ptr %buffers, i64 1
  %array0 = load ptr, ptr %array0_at
  %param0 = load i64, ptr %params
  %param1_at = getelementptr i64, ptr %params, i64 1
  %param1 = load i64, ptr %param1_at
  br label %loop
loop:
  %task = phi i64 [%first, %entry], [%next, %loop]
  %so_far = phi i64 [0, %entry], [%statuses, %loop]
  %next = add i64 %task, 1
  {body}
  %statuses = or i64 %so_far, %status
  %more = icmp slt i64 %next, %end
  br i1 %more, label %loop, label %done
done:
  %mask = trunc i64 %statuses to i32
  ret i32 %mask
}}
"""

KERNEL_TYPE = ctypes.CFUNCTYPE(
    ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64
)
"""Makes a kernel of a Python function."""


@functools.cache
def _library():
    text = "".join(_KERNEL.format(name=name, body=body) for name, body in _BODIES.items())
    return jit.load(emit(text, host_target()), list(_BODIES))


def kernel(name):
    return _library()[name]


def launch(plan, *arrays):
    """Run a plan that has no outputs, and give its status."""
    return Runner(plan, lambda status, *arrays: status, lambda: 0)(*arrays)


def address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def run_script(script, package=PACKAGE, **environment):
    """Run Python code, which must end cleanly, and give what it printed."""
    folders = [package.parent, Path(__file__).parents[2]]
    preamble = """
        import ctypes, os, signal, threading
        import numpy as np
        from anyfold.runtime import pool
        from anyfold.runtime.launcher import Step, pack
        from tests.runtime.kernels import KERNEL_TYPE, address_of, kernel, launch
    """
    code = textwrap.dedent(preamble) + textwrap.dedent(script)
    result = subprocess.run(
        # Python 3.12 warns of any fork in a process that has threads.
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders)), **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()
