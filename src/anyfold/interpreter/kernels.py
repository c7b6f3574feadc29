"""The meaning of kernels, before or after vectorisation. Every access to memory is checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anyfold import ir
from anyfold.ir.evaluate import Evaluator, Values

UNINITIALISED = 0xCD  # a byte that makes conspicuous numbers


class Pointer(NamedTuple):
    memory: np.ndarray[Any, Any]  # of bytes
    offset: int = 0


def run_kernel(procedure: ir.Procedure, args: Sequence[int | tuple[Any, int]]) -> list[ir.Failure]:
    """Run a kernel, and give its failures. A pointer is an array of bytes and an offset in it."""
    values = [Pointer(*arg) if isinstance(arg, tuple) else np.int64(arg) for arg in args]
    machine = Machine(dict(zip(procedure.params, values, strict=True)))
    with np.errstate(all="ignore"):
        machine(procedure.body)
    return machine.failures


class Machine(Evaluator):
    """A vector is an array of its lanes."""

    def visit_block(self, node: ir.Block) -> None:
        for statement in node.statements:
            self(statement)

    def visit_bind(self, node: ir.Bind) -> None:
        self.remember(node.var, self(node.value))

    def visit_allocate(self, node: ir.Allocate) -> None:
        memory = np.full(node.count * node.of.itemsize, UNINITIALISED, np.uint8)
        self.remember(node.var, Pointer(memory))

    def repeat(self, node: ir.For | ir.Lanes, values: range) -> None:
        for value in values:
            with self.scope():
                self.remember(node.var, np.int64(value))
                self(node.body)

    def visit_for(self, node: ir.For) -> None:
        self.repeat(node, range(self(node.start), self(node.stop), node.step))

    def visit_lanes(self, node: ir.Lanes) -> None:
        self.repeat(node, range(self.active(node, node.count)))

    def visit_if_then(self, node: ir.IfThen) -> None:
        if self(node.condition):
            with self.scope():
                self(node.then)

    def active(self, node: ir.Load | ir.Store | ir.Lanes, count: int) -> int:
        active = count if node.active is None else int(self(node.active))
        if not 0 < active <= count:
            raise ir.CompilerError(f"{active} of {count} lanes are active in {node}")
        return active

    def memory(self, node: ir.Load | ir.Store, model: ir.Expr) -> Values:
        """The elements that `node` touches."""
        memory, offset = self(node.pointer)
        start = offset + int(self(node.offset))
        stop = start + self.active(node, model.lanes) * model.dtype.itemsize
        if start < 0 or stop > len(memory):
            raise ir.CompilerError(
                f"bytes {start} to {stop} of {len(memory)} are touched by {node}"
            )
        return memory[start:stop].view(model.dtype.numpy)

    def visit_load(self, node: ir.Load) -> Values:
        loaded = self.memory(node, node)
        return np.pad(loaded, (0, node.count - len(loaded))) if node.count > 1 else loaded[0]

    def visit_store(self, node: ir.Store) -> None:
        memory = self.memory(node, node.value)
        memory[:] = np.atleast_1d(self(node.value))[: len(memory)]

    def visit_ramp(self, node: ir.Ramp) -> Values:
        return self(node.base) + np.array(node.offsets).astype(node.dtype.numpy)

    def visit_broadcast(self, node: ir.Broadcast) -> Values:
        return np.full(node.count, self(node.value))

    def visit_first_lanes(self, node: ir.FirstLanes) -> Values:
        return np.arange(node.count) < self(node.active)

    def visit_shuffle(self, node: ir.Shuffle) -> Values:
        return np.atleast_1d(self(node.value))[list(node.indices)].squeeze()
