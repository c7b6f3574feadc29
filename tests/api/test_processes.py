"""The array functions among threads, processes, signals and other libraries."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anyfold as af
from anyfold import ir
from tests.backend.float_modes import careless_float_mode
from tests.runtime.kernels import needs_posix, run_script


def test_threads_compile_register_and_call_at_once():
    x = np.arange(100_000, dtype="int32")
    codes, start = np.ones(50, "uint8"), threading.Barrier(6)

    def work(number):
        start.wait()
        for turn in (1, 2, 3):
            # Replacing a format drops every thread's programs, even those being compiled.
            book = af.formats.Table(f"threaded{number}", [0, turn], replace=True)
            assert af.sum(af.from_bits(codes, book)) == 50 * turn
            assert af.sum(x[number:]) == sum(range(number, len(x)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(start.parties) as threads:
            list(threads.map(work, range(start.parties), timeout=120))
    finally:
        sys.setswitchinterval(interval)


@needs_posix
def test_fork_and_spawn_while_other_threads_compile_and_call():
    script = """
    import itertools, multiprocessing
    import anyfold as af

    af.set_num_threads(3)
    x, done = np.ones(1 << 20, "float32"), threading.Event()

    def keep_busy(compiling):
        for k in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            assert (af.jit(lambda v: v + k)(x)[0] - k if compiling else af.mean(x)) == 1

    threads = [threading.Thread(target=keep_busy, args=[k]) for k in (False, True)]
    [thread.start() for thread in threads]
    for method in ("fork", "fork", "fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as children:
            done.set() if method == "spawn" else None
            print(children.apply_async(af.sum, [x]).get(100))
    [thread.join() for thread in threads]
    """
    assert run_script(script).split() == [str(np.float32(1 << 20))] * 4


@needs_posix
def test_ctrl_c_stops_a_task_that_would_take_days():
    script = """
    import anyfold as af
    from anyfold.runtime.launcher import Runner

    def interrupt(number, frame):
        if frame.f_code is Runner.__call__.__code__:
            raise KeyboardInterrupt

    af.set_num_threads(3)
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    in_order = af.Reducer("in order", identity=0, combine=lambda a, b: a + b, order="sequential")
    ones = np.broadcast_to(np.float32(1), (1000, 1 << 50))
    for reduction, x in ((in_order, ones[0]), (in_order, ones), ("sum", ones[0])):
        try:
            af.reduce(reduction, x, -1)
        except KeyboardInterrupt:
            print("stopped")
    signal.setitimer(signal.ITIMER_REAL, 0)
    print(af.sum(ones[0, :1_000_000]))
    """
    assert run_script(script).split() == [*["stopped"] * 3, str(np.float32(1e6))]


def test_the_interpreter_exits_while_threads_call_and_compile():
    script = """
    import atexit, itertools
    import anyfold as af

    af.set_num_threads(3)
    x, started = np.ones(1 << 20, "float32"), threading.Barrier(4)

    def forever(call):
        af.sum(x)
        started.wait()
        for k in itertools.count():
            call(k)

    endless = np.broadcast_to(x[0], 1 << 50)
    calls = lambda k: af.sum(x), lambda k: af.sum(endless), lambda k: af.jit(lambda v: v + k)(x)
    for call in calls:
        threading.Thread(target=forever, args=[call], daemon=True).start()
    started.wait()
    atexit.register(lambda: print(af.max(x)))
    """
    assert run_script(script) == "1.0"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_follow_affinity_and_any_number_can_share_one_core():
    script = """
    import anyfold as af

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(pool._default_num_threads())
    x, results = np.random.default_rng(0).normal(size=1 << 21), set()
    for threads in (1, 2, 7, 64):
        af.set_num_threads(threads)
        results |= {af.sum(x).tobytes() for _ in range(5)}
    print(len(results))
    """
    assert run_script(script, OMP_NUM_THREADS="").split() == ["1", "1"]


def test_compiling_and_running_ignore_the_callers_float_mode():
    tiny = np.array([1, 2, 4], "uint32").view("float32")
    smallest = float(tiny[0])
    # The formats and the kernels are all new, and so are made in here.
    with careless_float_mode(), np.errstate(all="raise"):
        book = af.formats.Table("subnormals", [0, tiny[0], 1], replace=True)
        results = [
            af.sum(tiny[::-1], keepdims=True),
            af.jit(lambda v: af.sum(v + ir.const(smallest, "float32") * 3))(tiny),
            af.sum(af.from_bits(np.ones(5, "uint8"), book)),
            af.sum(af.from_bits(np.ones(3, "uint32"), "float_e8m22")),
            af.sum(af.from_bits(np.ones(9, "uint64"), "float_e11m51")),
        ]
    assert [af.bits(result).item() for result in results] == [7, 16, 5, 6, 18]
