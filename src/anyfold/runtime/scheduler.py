"""The thread pool's machine code: how the tasks of a step are shared among threads.

Each thread has a `Slot` with one contiguous range of the tasks, so that a repeated call finds its
data in the same core's cache. A thread takes chunks from its own range, then from the others'.
Slot 0 is the caller's. A worker's slot is also its mailbox, and goes through these states:

    IDLE     -> SLEEPING   the worker has spun for long enough
    IDLE     -> OFFERED    the caller has a job
    SLEEPING -> OFFERED    the same, and the caller wakes the worker
    OFFERED  -> RUNNING    the worker takes the job
    OFFERED  -> IDLE       the caller has run out of tasks first, and takes the offer back
    RUNNING  -> AWAITED    the caller has spun for long enough
    RUNNING  -> IDLE       the worker has run out of tasks
    AWAITED  -> IDLE       the same, and the worker wakes the caller

So the caller never waits for a worker that has not begun, and does all the work if none does.
A brief step is offered only to workers that are awake, unless such steps keep coming.
Threads sleep on CPython's locks, used as semaphores: held at rest, released once for each wake-up.
"""

from __future__ import annotations

from attrs import frozen

from anyfold.ir.target import CACHE_LINE_BYTES, Target
from anyfold.runtime import objects, system
from anyfold.runtime.abi import RAISED, Caller, PackedStep, Watch
from anyfold.runtime.routine import (
    WORD_BYTES,
    Cell,
    Field,
    Operand,
    Record,
    Routine,
    Word,
)

MAX_THREADS = 1024
POOL_SYMBOL = "anyfold_pool"
SLOT_BYTES = 2 * CACHE_LINE_BYTES  # processors fetch lines in pairs

IDLE, SLEEPING, OFFERED, RUNNING, AWAITED = range(5)

SPIN_NANOSECONDS = 100_000
# A worker may be on the very core that its caller needs, so after this long it spins politely.
EAGER_NANOSECONDS = 10_000
SIGNAL_CHECK_NANOSECONDS = 50_000_000
# Chunks are sized to take about this long at most, so that every thread soon notices Ctrl-C.
CHUNK_NANOSECONDS = 5_000_000
# They grow by steps, because a few quick tasks say little about the rest.
CHUNK_GROWTH = 16


class Pool(Record):
    """What all calls share. It starts as zeros, and the slots follow it."""

    thread_limit = Field()
    main_thread = Field()  # the only one that runs signal handlers
    forks = Field()
    busy = Field()  # set by the one caller that may use the workers and the slots
    workers = Field()
    burst_start = Field()  # since when steps have followed one another closely
    last_step_end = Field()


class Slot(Record):
    next_task = Field()
    end_task = Field()
    state = Field()
    job = Field()
    wake_worker = Field()
    wake_caller = Field()
    thread = Field()


class Job(Record):
    """One run of a step. It lives on the caller's stack."""

    step = Field()
    buffers = Field()
    threads = Field()
    slots = Field()
    status = Field()  # RAISED tells every thread to stop


@frozen
class Scheduler:
    """Writes the routines of the pool, which is at `POOL_SYMBOL`."""

    target: Target

    def routines(self) -> tuple[Routine, ...]:
        return self._run_step(), self._run_tasks(), self._should_stop(), self._serve()

    def _run_step(self) -> Routine:
        """`run_step(step, buffers, caller)` runs every task, and gives the status or RAISED."""
        code = Routine("run_step", 3)
        step_address, buffers, caller = code.arguments
        pool, step = _pool(code), PackedStep(step_address)
        job = Job(code.allocate(SLOT_BYTES // WORD_BYTES, CACHE_LINE_BYTES).address)
        job.step.set(step.address)
        job.buffers.set(buffers)
        job.status.set(0)

        # A caller that finds the pool busy works alone, from a slot of its own. That covers other
        # Python threads, signal handlers, and kernels that call back into Python.
        job.threads.set(1)
        job.slots.set(code.allocate(Slot.words).address)
        wanted = step.threads.get().at_most(pool.thread_limit.observe())
        has_pool, wakes = code.variable(0), code.variable(0)
        with code.when(wanted > 1), code.when(pool.busy.change(0, 1)):
            has_pool.set(1)
            wakes.set(step.brief.get().equals(0) | _in_long_burst(code, pool))
            with code.when(wakes.get()):
                self._start_workers(code, pool, wanted - 1)
            job.threads.set(wanted.at_most(pool.workers.get() + 1))
            job.slots.set(_first_slot(code))

        threads, tasks, forks = job.threads.get(), step.tasks.get(), pool.forks.get()
        with code.count(0, threads) as index:
            slot = _slot(job.slots.get(), index)
            slot.next_task.set(index * tasks // threads)
            slot.end_task.set((index + 1) * tasks // threads)
        with code.count(1, threads) as index:
            _offer(code, _slot(_first_slot(code), index), job, wakes.get())
        watch = _watch(code, job.address, caller)
        code.call("run_tasks", watch, 0)
        with code.count(1, threads) as index:
            self._collect(code, _slot(_first_slot(code), index), watch, forks)

        with code.when(has_pool.get()):
            pool.last_step_end.set(system.nanoseconds(code))
            pool.busy.publish(0)
            with code.when(pool.forks.get().differs(forks) & job.status.get().differs(RAISED)):
                _raise_forked(code, Caller(caller))
                code.give(RAISED)
        code.give(job.status.get())
        return code

    def _start_workers(self, code: Routine, pool: Pool, wanted: Word) -> None:
        """Have `wanted` workers, or as many as the system allows."""
        with code.count(pool.workers.get(), wanted) as started:
            slot = _slot(_first_slot(code), started + 1)
            for semaphore in (slot.wake_worker, slot.wake_caller):
                with code.when(semaphore.get().equals(0)):  # else left from a failed attempt
                    semaphore.set(code.call("PyThread_allocate_lock"))
                    code.leave_if(semaphore.get().equals(0))
                    _sleep(code, semaphore)  # a new lock is free, so this only takes it
            start = (code.symbol("serve"), slot.address)
            thread = code.call("PyThread_start_new_thread", *start, returns=system.C_LONG)
            code.leave_if(thread.equals(system.NO_THREAD))
            slot.thread.set(thread)
            system.keep_off_this_core(code, thread)
            pool.workers.set(started + 1)

    def _collect(self, code: Routine, slot: Slot, watch: Word, forks: Word) -> None:
        """Take back an offer, or wait for the worker that took it."""
        with code.when(slot.state.change(OFFERED, IDLE).equals(0)):
            self._spin(code, slot, until_not=RUNNING)
            with code.when(slot.state.change(RUNNING, AWAITED)), code.loop():
                code.leave_if(_nap(code, slot.wake_caller))
                code.call("should_stop", watch)  # only this thread can tell the worker
                code.leave_if(_pool(code).forks.get().differs(forks))

    def _serve(self) -> Routine:
        """`serve(slot)` is a worker's whole life."""
        code = Routine("serve", 1)
        slot = Slot(code.arguments[0])
        index = (slot.address - _first_slot(code)) // SLOT_BYTES
        with code.loop():
            timed_out = self._spin(code, slot, until_not=IDLE)
            with code.when(timed_out), code.when(slot.state.change(IDLE, SLEEPING)):
                _sleep(code, slot.wake_worker)
            with code.when(slot.state.change(OFFERED, RUNNING)):
                system.set_float_mode(code, self.target)
                code.call("run_tasks", _watch(code, slot.job.get(), 0), index)
                with code.when(slot.state.update("xchg", IDLE).equals(AWAITED)):
                    _wake(code, slot.wake_caller)
        return code

    def _spin(self, code: Routine, slot: Slot, *, until_not: int) -> Word:
        """Wait briefly for the slot to leave a state, and tell whether time ran out."""
        timed_out = code.variable(0)
        with code.when(slot.state.observe().equals(until_not)):
            start = system.nanoseconds(code)
            with code.loop():
                system.pause(code, self.target)
                code.leave_if(slot.state.observe().differs(until_not))
                waited = system.nanoseconds(code) - start
                timed_out.set(waited > SPIN_NANOSECONDS)
                code.leave_if(timed_out.get())
                if until_not == IDLE:
                    with code.when(waited > EAGER_NANOSECONDS):
                        system.give_way(code)
        return timed_out.get()

    def _run_tasks(self) -> Routine:
        """`run_tasks(watch, slot_index)` works until no task is left."""
        code = Routine("run_tasks", 2)
        watch, own_index = code.arguments
        job = Job(Watch(watch).job.get())
        step, threads = PackedStep(job.step.get()), job.threads.get()
        chunk_limit = code.variable(1)
        chunk_start = code.variable(system.nanoseconds(code))

        with code.count(own_index, own_index + threads) as index:
            slot = _slot(job.slots.get(), (index < threads).choose(index, index - threads))
            with code.loop():
                first, end = _claim_chunk(code, slot, chunk_limit.get(), shared=threads > 1)
                with code.when(code.call("should_stop", watch)):
                    code.give(0)
                status = step.run(job.buffers.get(), first, end, watch)
                with code.when(status):
                    job.status.update("or", status)

                now, size = system.nanoseconds(code), end - first
                affordable = size * CHUNK_NANOSECONDS // (now - chunk_start.get() + 1)
                chunk_limit.set(affordable.at_most(size * CHUNK_GROWTH).at_least(1))
                chunk_start.set(now)
        return code

    def _should_stop(self) -> Routine:
        """`should_stop(watch)` tells whether a signal handler has raised during the job."""
        code = Routine("should_stop", 1)
        watch = Watch(code.arguments[0])
        job, caller = Job(watch.job.get()), watch.caller.get()
        with code.when(job.status.observe().equals(RAISED)):
            code.give(1)
        with code.when(caller):
            self._check_signals(code, job, Caller(caller))
        return code

    def _check_signals(self, code: Routine, job: Job, caller: Caller) -> None:
        """Now and then, let Python run its signal handlers. If one raises, stop the job."""
        last_check, now = caller.last_signal_check, system.nanoseconds(code)
        with code.when(last_check.get().equals(0)):
            last_check.set(now)
        with code.when(now - last_check.get() > SIGNAL_CHECK_NANOSECONDS):
            # Another thread has no handlers to run. Worse, taking the GIL as the interpreter exits
            # would end it, and free the stack that holds the job.
            thread = code.call("PyThread_get_thread_ident", returns=system.C_LONG)
            with code.when(thread.equals(_pool(code).main_thread.get())):
                with caller.holding_gil():
                    raised = code.call("PyErr_CheckSignals", returns=system.C_INT)
                with code.when(raised):
                    job.status.update("or", RAISED)
                    code.give(1)
                system.set_float_mode(code, self.target)  # a handler may have changed it
            last_check.set(system.nanoseconds(code))


def _pool(code: Routine) -> Pool:
    return Pool(code.symbol(POOL_SYMBOL))


def _first_slot(code: Routine) -> Word:
    return code.symbol(POOL_SYMBOL) + SLOT_BYTES


def _slot(slots: Word, index: Word) -> Slot:
    return Slot(slots + index * SLOT_BYTES)


def _watch(code: Routine, job: Word, caller: Operand) -> Word:
    watch = Watch(code.allocate(Watch.words).address)
    watch.should_stop.set(code.symbol("should_stop"))
    watch.job.set(job)
    watch.caller.set(caller)
    return watch.address


def _in_long_burst(code: Routine, pool: Pool) -> Word:
    """Whether a worker would have been of use for a while now, had it been awake."""
    now = system.nanoseconds(code)
    with code.when(now - pool.last_step_end.get() > SPIN_NANOSECONDS):
        pool.burst_start.set(now)
    return now - pool.burst_start.get() > 2 * SPIN_NANOSECONDS


def _offer(code: Routine, slot: Slot, job: Job, wakes: Word) -> None:
    slot.job.set(job.address)
    with code.when(slot.state.change(IDLE, OFFERED).equals(0) & wakes):
        slot.state.publish(OFFERED)  # it was SLEEPING, which only the caller ends
        system.keep_off_this_core(code, slot.thread.get())
        _wake(code, slot.wake_worker)


def _claim_chunk(code: Routine, slot: Slot, limit: Word, *, shared: Word) -> tuple[Word, Word]:
    """Take up to `limit` tasks from a slot, or leave the enclosing loop if it has none."""
    end = slot.end_task.get()
    left = end - slot.next_task.observe()
    code.leave_if(left < 1)
    # Leaving half makes the chunks shrink towards the end, so that threads finish together.
    size = shared.choose((left + 1) // 2, left).at_most(limit)
    first = slot.next_task.update("add", size)
    code.leave_if(first >= end)
    return first, (first + size).at_most(end)


def _raise_forked(code: Routine, caller: Caller) -> None:
    """A signal handler or a callback forked, and the workers' chunks stayed in the parent."""
    with caller.holding_gil():
        objects.set_error(code, RuntimeError, "the process forked in the middle of this call")


def _sleep(code: Routine, semaphore: Cell) -> None:
    wait = 1
    code.call("PyThread_acquire_lock", semaphore.get(), wait, returns=system.C_INT)


def _nap(code: Routine, semaphore: Cell) -> Word:
    """Sleep until it is time to look for signals, and tell whether a wake-up came first."""
    microseconds, wakes_on_signals = SIGNAL_CHECK_NANOSECONDS // 1000, 0
    arguments = semaphore.get(), microseconds, wakes_on_signals
    return code.call("PyThread_acquire_lock_timed", *arguments, returns=system.C_INT)


def _wake(code: Routine, semaphore: Cell) -> None:
    code.call("PyThread_release_lock", semaphore.get(), returns="void")
