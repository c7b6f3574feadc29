"""The process's one thread pool: its size and its memory. `scheduler` writes the code it runs."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import threading

from anyfold.runtime import objects, system
from anyfold.runtime.routine import WORD_BYTES
from anyfold.runtime.scheduler import MAX_THREADS, POOL_SYMBOL, SLOT_BYTES, Pool, Scheduler

# The Pool record, then a slot for each thread, each on cache lines of its own.
_POOL_BYTES = SLOT_BYTES * (1 + MAX_THREADS)
_memory = ctypes.create_string_buffer(_POOL_BYTES + SLOT_BYTES)
objects.keep_forever(_memory)
_address = (ctypes.addressof(_memory) + SLOT_BYTES) & -SLOT_BYTES
_words = (ctypes.c_int64 * (_POOL_BYTES // WORD_BYTES)).from_address(_address)


def set_num_threads(n: int) -> None:
    """Use at most `n` threads for a call, the calling one included. Results do not depend on it."""
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {n!r:.60}")
    if not 1 <= operator.index(n) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {n}")
    _words[Pool.thread_limit.index] = operator.index(n)


def get_num_threads() -> int:
    """The most threads that a call uses.

    It starts as `OMP_NUM_THREADS` if that is set, else as the number of CPUs open to the process.
    """
    return int(_words[Pool.thread_limit.index])


@functools.cache
def step_runner() -> int:
    """The address of `run_step(step, buffers, caller)`, compiled when a plan first needs it."""
    imports = {POOL_SYMBOL: _address}
    return system.install(["run_step"], lambda target: Scheduler(target).routines(), imports)[
        "run_step"
    ]


def _default_num_threads() -> int:
    try:
        # OpenMP takes a list, with a number for each level of nesting.
        requested = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0])
    except ValueError:
        requested = 0
    if requested > 0:
        return requested
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _forget_workers() -> None:
    """Start afresh in a forked child, where only the thread that forked is left."""
    thread_limit, forks = get_num_threads(), _words[Pool.forks.index]
    ctypes.memset(_address, 0, _POOL_BYTES)
    _words[Pool.forks.index] = forks + 1
    _words[Pool.main_thread.index] = threading.get_ident()
    set_num_threads(thread_limit)


set_num_threads(min(_default_num_threads(), MAX_THREADS))
_words[Pool.main_thread.index] = threading.main_thread().ident or 0
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
