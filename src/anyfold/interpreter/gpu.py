"""The meaning of a GPU's kernels.

All threads run in step, each value being an array with one entry a thread. Real threads do not,
so whatever would depend on their timing is refused: two threads that touch the same byte with no
Barrier between them, and a Barrier or an Exchange that only some threads reach.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from anyfold import ir
from anyfold.interpreter.kernels import UNINITIALISED, Machine
from anyfold.ir.evaluate import Values
from anyfold.ir.gpu import BLOCK, WARP

_NOBODY, _SEVERAL = -1, -2


def run_grid(
    procedure: ir.Procedure, blocks: int, args: Sequence[int | tuple[Any, int]]
) -> list[ir.Failure]:
    """Like `run_kernel`. `args` are for the parameters after those of the block and the thread."""
    memories = {id(arg[0]): _Memory(arg[0]) for arg in args if isinstance(arg, tuple)}
    values = [
        _Pointer(memories[id(arg[0])], arg[1], 0, len(arg[0]))
        if isinstance(arg, tuple)
        else np.int64(arg)
        for arg in args
    ]
    threads = np.arange(blocks * BLOCK)
    grid = _Grid(dict(zip(procedure.params, [*divmod(threads, BLOCK), *values], strict=True)))
    grid.threads, grid.running, grid.shared = threads, np.ones(len(threads), bool), []
    with np.errstate(all="ignore"):
        grid(procedure.body)
    return grid.failures


class _Memory:
    """Bytes, and which thread has read or written each since all last met."""

    def __init__(self, data: np.ndarray[Any, Any]) -> None:
        self.data = data
        self.reader, self.writer = np.full((2, len(data)), _NOBODY, np.int32)

    def is_race(self, places: Values, threads: Values, *, writing: bool) -> bool:
        """Note that `threads` touch `places`, and say whether that is a race."""
        writer, reader = self.writer[places], self.reader[places]
        written = (writer != _NOBODY) & (writer != threads)
        read = (reader != _NOBODY) & (reader != threads)
        record = self.writer if writing else self.reader
        record[places] = threads
        together = record[places] != threads
        if not writing:
            record[places[read | together]] = _SEVERAL
        return bool(np.any(written | read | together if writing else written))


class _Pointer(NamedTuple):
    """`offset` within the `size` bytes that each thread has from its `base` on."""

    memory: _Memory
    offset: int
    base: Values
    size: int


class _Grid(Machine):
    threads: Values
    running: Values  # for each thread, whether it is in the branch or loop in hand
    shared: list[_Memory]

    def each(self, value: Values) -> Values:
        return np.broadcast_to(value, self.threads.shape)

    @contextlib.contextmanager
    def only(self, running: Values) -> Iterator[None]:
        outer, self.running = self.running, running
        with self.scope():
            yield
        self.running = outer

    def visit_if_then(self, node: ir.IfThen) -> None:
        if (running := self.running & self(node.condition)).any():
            with self.only(running):
                self(node.then)

    def visit_for(self, node: ir.For) -> None:
        counter, stop = self(node.start), self(node.stop)
        while (running := self.running & (counter < stop)).any():
            with self.only(running):
                self.remember(node.var, counter)
                self(node.body)
            counter = counter + node.step

    def allocate(self, node: ir.Allocate, owners: Values) -> _Memory:
        size = node.count * node.of.itemsize
        memory = _Memory(np.full((owners[-1] + 1) * size, UNINITIALISED, np.uint8))
        self.remember(node.var, _Pointer(memory, 0, owners * size, size))
        return memory

    def visit_allocate(self, node: ir.Allocate) -> None:
        self.allocate(node, self.threads)

    def visit_allocate_shared(self, node: ir.AllocateShared) -> None:
        self.shared.append(self.allocate(node, self.threads // BLOCK))

    def expect_together(self, node: ir.Node, count: int) -> None:
        groups = self.running.reshape(-1, count)
        if np.any(groups != groups[:, :1]):
            raise ir.CompilerError(f"only some of {count} neighbouring threads reach {node}")

    def visit_barrier(self, node: ir.Barrier) -> None:
        self.expect_together(node, BLOCK)
        met = self.running[::BLOCK]
        for memory in self.shared:
            for record in (memory.reader, memory.writer):
                record.reshape(len(met), -1)[met] = _NOBODY

    def visit_exchange(self, node: ir.Exchange) -> Values:
        self.expect_together(node, WARP)
        bits = np.where(self.running, self(node.bits), 0)
        if np.any((bits < 0) | (bits >= WARP)):
            raise ir.CompilerError(f"{node} reaches outside the warp")
        return self.each(self(node.value))[self.threads ^ bits]

    def touch(self, node: ir.Load | ir.Store, model: ir.Expr) -> tuple[Values, Values]:
        """The memory of `node`, and for each running thread the bytes of it that are touched."""
        memory, offset, base, size = self(node.pointer)
        length = model.lanes * model.dtype.itemsize
        starts = self.each(offset + self(node.offset))[self.running]
        if starts.min() < 0 or starts.max() + length > size:
            touched = f"{starts.min()} to {starts.max() + length}"
            raise ir.CompilerError(f"bytes {touched} of {size} are touched by {node}")
        starts = starts + self.each(base)[self.running]
        if np.any((memory.data.ctypes.data + starts) % length):
            raise ir.CompilerError(f"{node} is not aligned to its {length} bytes")
        places, threads = starts[:, None] + np.arange(length), self.threads[self.running, None]
        if memory.is_race(places, threads, writing=isinstance(node, ir.Store)):
            raise ir.CompilerError(f"threads race in {node}")
        return memory.data, places

    def visit_load(self, node: ir.Load) -> Values:
        data, places = self.touch(node, node)
        loaded = np.zeros((len(self.threads), node.count), node.of.numpy)
        loaded[self.running] = data[places].view(node.of.numpy)
        return loaded if node.count > 1 else loaded[:, 0]

    def visit_store(self, node: ir.Store) -> None:
        data, places = self.touch(node, node.value)
        values = self(node.value) if node.value.lanes > 1 else self.each(self(node.value))[:, None]
        data[places] = values[self.running].view(np.uint8)

    def visit_shuffle(self, node: ir.Shuffle) -> Values:
        (lane,) = node.indices
        return self(node.value)[:, lane]

    def visit_check(self, node: ir.Check) -> Values:
        if np.any(self.running & ~self(node.condition)):
            self.failures.append(node.error)
        return self(node.value)
