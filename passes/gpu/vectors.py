"""Reads and writes a vector's worth of each array: in one access, where its alignment allows."""

from __future__ import annotations

from collections.abc import Sequence

from anyfold import ir
from anyfold.ir.writer import Index, plus
from anyfold.passes.gpu.schedule import Threading
from anyfold.passes.layout import Schedule
from anyfold.passes.loops.frame import Frame


class Vector:
    """`count` neighbouring elements, from the one with these loop `counters` on.

    Without the counters of the reduced loops, only what is the same all along a row may be used.
    """

    def __init__(
        self, frame: Frame, threading: Threading, counters: Sequence[Index], count: int
    ) -> None:
        self.frame, self.threading, self.counters, self.count = frame, threading, counters, count
        across = threading.layout.schedule is Schedule.ACROSS
        self.depth = threading.layout.kept_loops - 1 if across else len(counters) - 1
        self.loaded: dict[ir.Var, list[ir.Expr]] = {}

    def counters_of(self, lane: int) -> list[Index]:
        return [plus(k, lane) if at == self.depth else k for at, k in enumerate(self.counters)]

    def is_one_access(self, array: int) -> bool:
        return self.threading.aligned[array] and self.count == self.threading.vector > 1

    def evaluate_at(self, lane: int, values: Sequence[ir.Expr]) -> list[ir.Expr]:
        return list(map(_Read(self, lane), values))

    def read(self, variable: ir.Var) -> list[ir.Expr]:
        """An operand at each of the elements. It is loaded when it is first asked for."""
        if variable not in self.loaded:
            self.loaded[variable] = [
                self.frame.native_order(variable, value) for value in self.load(variable)
            ]
        return self.loaded[variable]

    def load(self, variable: ir.Var) -> list[ir.Expr]:
        frame, lanes = self.frame, range(self.count)
        array = frame.operands[variable]
        access = frame.layout.accesses[array]
        repeat = access.repeats[self.depth]
        if access.strides[self.depth] == 0 or repeat % self.count == 0:
            return [frame.read(variable, self.counters)] * self.count
        if self.is_one_access(array):
            whole = frame.read(variable, self.counters, self.count // repeat)
            return [ir.Shuffle(whole, [lane // repeat]) for lane in lanes]
        return [frame.read(variable, self.counters_of(lane)) for lane in lanes]

    def write(self, result: int, values: Sequence[ir.Expr]) -> None:
        frame, code, dtype = self.frame, self.frame.code, values[0].dtype
        if not self.is_one_access(len(frame.operands) + result):
            for lane, value in enumerate(values):
                frame.write(result, self.counters_of(lane), value)
            return
        packed = code.allocate("packed", dtype, self.count)
        for lane, value in enumerate(values):
            code.store(packed, lane * dtype.itemsize, value)
        frame.write(result, self.counters, code.load(dtype, packed, 0, self.count))


class _Read(ir.ExprMutator):
    def __init__(self, vector: Vector, lane: int) -> None:
        self.vector, self.lane = vector, lane

    def visit_var(self, variable: ir.Var) -> ir.Expr:
        if variable not in self.vector.frame.operands:
            return variable
        return self.vector.read(variable)[self.lane]
