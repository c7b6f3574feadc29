"""How kernels are called, and the records that the launcher and the thread pool share.

A kernel is `i32 kernel(ptr buffers, ptr params, i64 first_task, i64 end_task, ptr watch)`. It runs
the tasks in [first_task, end_task), which are independent, and returns a mask of status bits.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from anyfold.runtime.routine import Field, Operand, Record, Word

RAISED = -1
"""In place of a status: a Python exception is set. It survives an OR with any status."""


class PackedPlan(Record):
    """The start of a plan's bytes. Its outputs follow, and then its steps."""

    workspace_bytes = Field()
    releases_gil = Field()
    outputs = Field()
    steps = Field()

    @property
    def first_output(self) -> Word:
        return self.address[self.words].address


class PackedOutput(Record):
    """An output in a plan's bytes. Its shape and strides follow."""

    dtype = Field()
    is_scalar = Field()
    rank = Field()

    @property
    def shape(self) -> Word:
        return self.address[self.words].address

    @property
    def strides(self) -> Word:
        return self.shape[self.rank.get()].address

    @property
    def end(self) -> Word:
        return self.strides[self.rank.get()].address


class PackedStep(Record):
    """A step in a plan's bytes. Its params follow, and then the next step."""

    kernel = Field()
    tasks = Field()
    threads = Field()
    brief = Field()
    runner = Field()  # the pool's `run_step`, or 0 to call the kernel directly
    param_count = Field()

    @property
    def params(self) -> Word:
        return self.address[self.words].address

    @property
    def end(self) -> Word:
        return self.params[self.param_count.get()].address

    def run(self, buffers: Word, first_task: Operand, end_task: Word, watch: Operand) -> Word:
        """Call the kernel and give its status."""
        arguments = (buffers, self.params, first_task, end_task, watch)
        return self.address.routine.call(self.kernel.get(), *arguments, returns="i32")


class Watch(Record):
    """What one thread needs in order to ask whether its step has been interrupted."""

    should_stop = Field()  # a function of this record
    job = Field()
    caller = Field()  # 0 in a worker


class Caller(Record):
    """The Python thread that launched a plan and has released the GIL."""

    thread_state = Field()
    last_signal_check = Field()  # 0 until the clock is first read

    @contextmanager
    def holding_gil(self) -> Iterator[None]:
        """Take the GIL back for the length of the block."""
        code = self.address.routine
        code.call("PyEval_RestoreThread", self.thread_state.get(), returns="void")
        yield
        code.call("PyEval_SaveThread")
