"""What routines need of the processor and of CPython, whose C API is their portable library."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from anyfold.backend.machine import emit, host_target
from anyfold.ir.target import Target
from anyfold.runtime import cache, jit, objects
from anyfold.runtime.fingerprint import fingerprint
from anyfold.runtime.routine import Operand, Routine, Word, module_text

C_INT = "i32"
C_LONG = f"i{8 * ctypes.sizeof(ctypes.c_long)}"
NO_THREAD = ctypes.c_int64(ctypes.c_ulong(-1).value).value  # PYTHREAD_INVALID_THREAD_ID, as a word

# Round to nearest, keep subnormals, trap nothing. Only x86 spells that with any bit set.
_STANDARD_MXCSR = 0x1F80
_STANDARD_FPCR = 0
_MXCSR_FLAGS = 0x3F  # which only record what has happened
_MOST_CORES = 1024  # in a cpu_set_t


def install(
    entries: Sequence[str],
    write: Callable[[Target], Sequence[Routine]],
    imports: Mapping[str, int] | None = None,
) -> jit.Library:
    """Load the routines that `write` gives for this machine, and find the addresses of `entries`.

    Their code is cached under those names, so addresses must reach it through `imports`. It is
    never freed: threads run it until the process ends.
    """
    target = host_target()

    def build() -> tuple[bytes, set[str]]:
        routines = write(target)
        names = {name for routine in routines for name in routine.declarations}
        # This is part of every program's first call, and its own time goes into calls and atomics.
        object_code = emit(module_text(*routines), target, optimize=False)
        return object_code, {name for name in names if name.startswith(("Py", "_Py"))}

    key = fingerprint((entries, target), lowered=True)
    object_code, python_api = cache.remembered(lambda: key, build)
    addresses = {name: objects.address_of(name) for name in python_api}
    library = jit.load(object_code, entries, {**addresses, **(imports or {})})
    objects.keep_forever(library)
    return library


def nanoseconds(routine: Routine) -> Word:
    """Read the monotonic clock, with or without the GIL."""
    if sys.version_info < (3, 13):
        return routine.call("_PyTime_GetMonotonicClock")
    now = routine.allocate()
    routine.call("PyTime_MonotonicRaw", now.address, returns=C_INT)
    return now.get()


def pause(routine: Routine, target: Target) -> None:
    """Tell the processor that this is a spin loop."""
    if target.is_x86:
        routine.write("call void @llvm.x86.sse2.pause()")
    elif target.is_arm:
        routine.write("call void @llvm.aarch64.hint(i32 1)")  # yield


def keep_off_this_core(routine: Routine, thread: Word) -> None:
    """Confine `thread` to this thread's other cores, if it has any.

    Linux often wakes a thread on its waker's core, and leaves it there for many milliseconds.
    """
    if sys.platform != "linux":
        return
    mask, size = routine.allocate(_MOST_CORES // 64).address, _MOST_CORES // 8
    failed = routine.call("sched_getaffinity", 0, size, mask, returns=C_INT)
    core = routine.call("sched_getcpu", returns=C_INT) & (_MOST_CORES - 1)
    with routine.when(failed.equals(0)):
        word, bit = mask[core // 64], routine.value(f"shl i64 1, {core & 63}")
        word.set(word.get() - (word.get() & bit))
        routine.call("pthread_setaffinity_np", thread, size, mask, returns=C_INT)


def give_way(routine: Routine) -> None:
    """Let any other thread that wants this core have it."""
    routine.call("SwitchToThread" if sys.platform == "win32" else "sched_yield", returns=C_INT)


@contextmanager
def in_standard_float_mode(routine: Routine, target: Target) -> Iterator[None]:
    """Run the block in IEEE 754's standard mode. A switch is slow, and seldom needed."""
    mode = _get_float_mode(routine, target)
    is_odd = (mode & ~_MXCSR_FLAGS).differs(_STANDARD_MXCSR) if target.is_x86 else mode
    with routine.when(is_odd):
        set_float_mode(routine, target)
    yield
    with routine.when(is_odd):
        set_float_mode(routine, target, mode)


def _get_float_mode(routine: Routine, target: Target) -> Word:
    """Read this thread's floating-point control register."""
    if target.is_x86:
        mode = routine.variable(0)
        routine.write(f"call void @llvm.x86.sse.stmxcsr(ptr {mode.pointer})")
        return routine.value(f"zext i32 {routine.value(f'load i32, ptr {mode.pointer}')} to i64")
    return (
        routine.value("call i64 @llvm.aarch64.get.fpcr()") if target.is_arm else Word(routine, "0")
    )


def set_float_mode(routine: Routine, target: Target, mode: Operand | None = None) -> None:
    """Write this thread's floating-point control register; by default, IEEE 754's standard mode."""
    if target.is_x86:
        cell = routine.variable(_STANDARD_MXCSR if mode is None else mode)
        routine.write(f"call void @llvm.x86.sse.ldmxcsr(ptr {cell.pointer})")
    elif target.is_arm:
        fpcr = _STANDARD_FPCR if mode is None else mode
        routine.write(f"call void @llvm.aarch64.set.fpcr(i64 {fpcr})")
