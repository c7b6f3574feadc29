import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anyfold.runtime import pool
from anyfold.runtime.launcher import Step, pack
from tests.runtime.kernels import KERNEL_TYPE, address_of, kernel, launch, needs_posix, run_script

pytestmark = pytest.mark.usefixtures("four_threads")
PATIENCE = 60  # seconds until a wait counts as a deadlock


def count_each_task(tasks, threads, repeats=1):
    counts = np.zeros(tasks + 1, np.int64)
    plan = pack([Step(kernel("count"), [0, 0], tasks, threads)])
    for _ in range(repeats):
        launch(plan, counts)
    return counts.tolist() == [repeats] * tasks + [0]


def test_set_and_get():
    pool.set_num_threads(np.int8(3))
    assert pool.get_num_threads() == 3


@pytest.mark.parametrize(
    ("n", "error"),
    [(0, ValueError), (-1, ValueError), (10**30, ValueError)]
    + [(n, TypeError) for n in (2.0, "2", None, True)],
)
def test_bad_thread_counts_raise(n, error):
    with pytest.raises(error, match="number of threads"):
        pool.set_num_threads(n)
    assert pool.get_num_threads() == 4


@pytest.mark.parametrize(
    ("text", "expected"), [("7", 7), (" 5,2", 5), ("", None), ("0", None), ("many", None)]
)
def test_the_default_follows_openmp(text, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 2, 4}, raising=False)
    assert pool._default_num_threads() == (expected or 3)


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
@pytest.mark.parametrize("tasks", [1, 2, 5, 64, 10_007])
def test_every_task_runs_exactly_once(tasks, threads):
    pool.set_num_threads(threads)
    assert count_each_task(tasks, threads, repeats=100)


def test_a_step_sees_all_of_the_one_before():
    size = 50_000
    result = np.zeros(size, np.int64)
    for offset in range(50):
        steps = [
            Step(kernel("fill"), [offset, 0], size, 4),
            Step(kernel("reverse"), [size, 0], size, 3),
        ]
        launch(pack(steps, 8 * size), result)
        np.testing.assert_array_equal(result, np.arange(size)[::-1] + offset)


def test_a_plan_uses_the_thread_count_at_launch_and_splits_contiguously():
    first_tasks = {}

    @KERNEL_TYPE
    def meet(buffers, params, first, end):
        if threading.get_ident() not in first_tasks:
            first_tasks[threading.get_ident()] = first
            barrier.wait(PATIENCE)  # so that nobody steals from a thread that has not begun
        return 0

    plan = pack([Step(address_of(meet), [], 120, 4)])
    for limit, expected in [(3, [0, 40, 80]), (1, [0]), (8, [0, 30, 60, 90]), (2, [0, 60])]:
        pool.set_num_threads(limit)
        barrier = threading.Barrier(len(expected))
        first_tasks.clear()
        launch(plan)
        assert sorted(first_tasks.values()) == expected
        assert first_tasks[threading.get_ident()] == 0


def test_the_caller_steals_from_a_stalled_worker_and_waits_for_it():
    caller, done = threading.get_ident(), []
    stalled, rest_done = threading.Event(), threading.Event()

    @KERNEL_TYPE
    def work(buffers, params, first, end):
        if threading.get_ident() != caller:
            stalled.set()
            rest_done.wait(PATIENCE)
            threading.Event().wait(0.01)  # outlasts the caller's spinning
            done.extend(range(first, end))
            return 8
        stalled.wait(PATIENCE)
        done.extend(range(first, end))
        if len(done) == 99:
            rest_done.set()
        return 0

    assert launch(pack([Step(address_of(work), [], 100, 2)])) == 8
    assert done == [*range(50), *range(51, 100), 50]


def test_python_threads_launch_at_once_with_workspaces_of_their_own():
    def check(offset):
        size, result = 2000, np.zeros(2000, np.int64)
        fill = Step(kernel("fill"), [offset, 0], size, 4)
        plan = pack([fill, Step(kernel("reverse"), [size, 0], size, 4)], 8 * size)
        for _ in range(200):
            result[:] = -1
            launch(plan, result)
            np.testing.assert_array_equal(result, np.arange(size)[::-1] + offset)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(check, range(4)))


def test_a_kernel_may_launch_another_plan():
    results = []

    @KERNEL_TYPE
    def nest(buffers, params, first, end):
        results.extend(count_each_task(100, 4) for _ in range(first, end))
        return 0

    launch(pack([Step(address_of(nest), [], 40, 4)]))
    assert results == [True] * 40


@needs_posix
def test_ctrl_c_stops_every_thread_and_leaves_the_pool_usable():
    script = """
        pool.set_num_threads(3)
        usleep = address_of(ctypes.CDLL(None).usleep)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for threads in (1, 3):
            slept, later = np.full(1_000_000, 7), Step(kernel("count"), [0, 0], 1, 1)
            plan = pack([Step(kernel("call"), [usleep, 1000], len(slept), threads), later])
            launch(pack([]))  # compiles the launcher
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                launch(plan, slept)
            except KeyboardInterrupt:
                at_the_stop = slept.copy()
                threading.Event().wait(0.02)
                print(slept[-1] == 7, (slept == at_the_stop).all(), slept[0] != 1)
        counts = np.zeros(1000, np.int64)
        launch(pack([Step(kernel("count"), [0, 0], 1000, 3)]), counts)
        print((counts == 1).all())
    """
    assert run_script(script).split() == ["True"] * 7


@needs_posix
def test_a_child_forked_at_any_moment_gets_workers_of_its_own_and_can_compile():
    script = """
        from anyfold.backend.machine import emit, host_target
        pool.set_num_threads(3)
        barrier = threading.Barrier(3)
        meet = KERNEL_TYPE(lambda *arguments: 1 << barrier.wait(60))
        needs_three_threads = pack([Step(address_of(meet), [], 3, 3)])
        busy_plan = pack([Step(kernel("count"), [0, 0], 100_000, 3)])
        launch(pack([]))  # compiles the launcher

        def compile_something():
            return emit("define void @f() { ret void }", host_target())

        def repeat(action):
            while True:
                action()

        counts = np.zeros(100_000, np.int64)
        for action in (compile_something, lambda: launch(busy_plan, counts)):
            threading.Thread(target=repeat, args=[action], daemon=True).start()
        for _ in range(8):
            threading.Event().wait(0.005)
            if (child := os.fork()) == 0:
                os._exit(launch(needs_three_threads) if compile_something() else 0)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    # The script also shows that the interpreter exits cleanly with a plan running.
    assert run_script(script).split() == ["7"] * 8


@needs_posix
def test_a_fork_inside_a_parallel_call_raises_in_the_child():
    script = """
        pool.set_num_threads(2)
        parent, children = os.getpid(), []

        @KERNEL_TYPE
        def fork_once(buffers, params, first, end):
            if threading.get_ident() == threading.main_thread().ident and not children:
                children.append(os.fork())
                forked.set()
            forked.wait(60)
            return 0

        forked = threading.Event()
        try:
            launch(pack([Step(address_of(fork_once), [], 10, 2)]))
        except RuntimeError as error:
            print(os.getpid() != parent, error, flush=True)
            os._exit(0)
        os.waitpid(children[0], 0)
    """
    assert run_script(script) == "True the process forked in the middle of this call"


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="reads Linux's thread list")
def test_workers_start_on_demand_and_sleep_when_idle():
    script = """
        def state(thread):
            with open(f"/proc/self/task/{thread}/stat") as file:
                return file.read().rpartition(")")[2].split()[0]

        others = set(os.listdir("/proc/self/task"))
        for threads in (1, 3, 2, 9):
            plan = pack([Step(kernel("count"), [0, 0], 100, threads)])
            launch(plan, np.zeros(100, np.int64))
            workers = set(os.listdir("/proc/self/task")) - others
            print(len(workers))
        while any(state(worker) != "S" for worker in workers):
            threading.Event().wait(0.01)
    """
    assert run_script(script, OMP_NUM_THREADS="5").split() == ["0", "2", "2", "4"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts the process's threads")
def test_a_brief_step_starts_no_worker_until_many_have_come_in_a_row():
    script = """
    pool.set_num_threads(2)
    counts = np.zeros(64, np.int64)
    plan = pack([Step(kernel("count"), [0, 0], len(counts), 2, brief=True)])
    before = len(os.listdir("/proc/self/task"))
    for calls in (1, 5000):
        for _ in range(calls):
            launch(plan, counts)
        print(len(os.listdir("/proc/self/task")) - before, *set(counts))
    """
    assert run_script(script).splitlines() == ["0 1", "1 5001"]
