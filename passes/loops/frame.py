"""A kernel's arguments, and where in memory each element is."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from attrs import evolve, frozen

from anyfold import dtypes, ir
from anyfold.dtypes import DataType
from anyfold.ir.writer import Index, Writer, over, pieces_in, plus, pointer, quotient, times
from anyfold.passes.layout import SHORT, Layout


@frozen(eq=False)
class Span:
    """`count` positions in a row: `start`, `start + step` and so on, in row-major order.

    A span that lies within one round of the outer reduced loops knows their counters as `outer`.
    Its positions count from `origin`, where that round begins.
    """

    start: Index
    count: Index
    step: int = 1
    outer: Sequence[Index] | None = None
    origin: Index = 0
    is_reread: bool = False  # if so, it is in cache, and memory is free to fetch the next span

    def position(self, k: Index) -> Index:
        return plus(self.start, times(k, self.step))


class Frame:
    """The arguments of one kernel, made as they are asked for, and the code being written."""

    def __init__(self, function: ir.Function, layout: Layout, target: ir.Target) -> None:
        self.layout, self.target = layout, target
        self.code = Writer()
        self.arguments: dict[str, ir.Var] = {}
        self.operands = {param: k for k, param in enumerate(function.params)}
        self.first_result = len(function.params)
        self.index = ir.Var("index", dtypes.int64)  # stands for the position in hand
        self.stack_bytes = 0

        depths = range(len(layout.accesses[0].strides))
        extents: list[Index] = [self.integer(f"extent{depth}") for depth in depths]
        self.kept_extents = extents[: layout.kept_loops]
        self.reduced_extents = extents[layout.kept_loops :]
        if layout.short_row is not None:
            self.reduced_extents = [layout.short_row]

    def integer(self, name: str) -> ir.Var:
        return self.arguments.setdefault(name, ir.Var(name, dtypes.int64))

    def given(self, array: int, name: str) -> ir.Expr:
        """One of an array's arguments, in a form that shows what is known of it."""
        argument = self.integer(name)
        return argument // 2 * 2 if self.layout.accesses[array].even else argument

    def address(self, name: str, dtype: DataType) -> ir.Var:
        return self.arguments.setdefault(name, pointer(name, dtype))

    def elements_in(self, size: int) -> int:
        """How many elements of the narrowest operand fill `size` bytes."""
        return size // min((x.dtype.itemsize for x in self.operands), default=4)

    @property
    def row_length(self) -> Index:
        return functools.reduce(times, self.reduced_extents)

    def varies_in_row(self, variable: ir.Var) -> bool:
        if (array := self.operands.get(variable)) is None:
            return variable is self.index
        strides = self.layout.accesses[array].strides[self.layout.kept_loops :]
        return any(stride != 0 for stride in strides)

    def offset(self, array: int, counters: Sequence[Index]) -> Index:
        """Where an array's element is. Counters that are not given are 0."""
        access = self.layout.accesses[array]
        terms = []
        for depth, counter in enumerate(counters):
            stride = access.strides[depth]
            step = self.given(array, f"stride{array}_{depth}") if stride is None else stride
            terms.append(times(over(counter, access.repeats[depth]), step))
        return plus(*terms)

    def distances(
        self, rows: Index = 0, segments: Index = 0, positions: Index = 0
    ) -> dict[ir.Var, ir.Expr]:
        """For each operand that moves, how many bytes on is the element that much later.

        A segment is one round of the innermost loop: a whole row, if that has no other.
        """
        steps: list[Index] = [0] * len(self.layout.accesses[0].strides)
        steps[-2:] = segments, positions
        steps[self.layout.kept_loops - 1] = plus(steps[self.layout.kept_loops - 1], rows)
        offsets = {variable: self.offset(array, steps) for variable, array in self.operands.items()}
        return {
            variable: self.code.let("ahead", ir.as_expr(offset))
            for variable, offset in offsets.items()
            if not isinstance(offset, int) or offset
        }

    def read(
        self,
        variable: ir.Var,
        counters: Sequence[Index],
        count: int = 1,
        ahead: ir.Expr | None = None,
    ) -> ir.Expr:
        array, dtype = self.operands[variable], variable.dtype
        access, offset = self.layout.accesses[array], self.offset(array, counters)
        if not access.in_memory:
            return ir.as_expr(plus(self.given(array, f"array{array}"), offset))
        source = self.address(f"array{array}", dtype)
        return self.code.let(
            "v", ir.Load(self.held_as(variable), source, ir.as_expr(offset), count, None, ahead)
        )

    def held_as(self, variable: ir.Var) -> DataType:
        swapped = self.layout.accesses[self.operands[variable]].swapped
        return variable.dtype.unsigned if swapped else variable.dtype

    def native_order(self, variable: ir.Var, value: ir.Expr) -> ir.Expr:
        if not self.layout.accesses[self.operands[variable]].swapped:
            return value
        return ir.reinterpret(ir.byteswap(value), variable.dtype)

    def read_back(self, result: int, dtype: DataType) -> ir.Var:
        """An operand that stands for what has been written to a result."""
        variable = ir.Var("written", dtype)
        self.operands[variable] = self.first_result + result
        return variable

    @property
    def reads_back(self) -> bool:
        return any(array >= self.first_result for array in self.operands.values())

    def write(self, result: int, counters: Sequence[Index], value: ir.Expr) -> None:
        array = self.first_result + result
        self.code.store(
            self.address(f"array{array}", value.dtype), self.offset(array, counters), value
        )

    def unravel(self, flat: Index, extents: Sequence[Index]) -> list[Index]:
        """The counters of nested loops, given their row-major position."""
        counters: list[Index] = []
        for extent in reversed(extents[1:]):
            rest = self.code.index("outer", quotient(flat, extent))
            counters.append(self.code.index("inner", flat - times(rest, extent)))
            flat = rest
        return [flat, *reversed(counters)] if extents else []

    def counters(self, span: Span, position: Index) -> list[Index]:
        """The counters of the reduced loops at a position in `span`."""
        if span.outer is None:
            return self.unravel(position, self.reduced_extents)
        return [*span.outer, position]

    def rounds(self, count: Index) -> Iterator[Index]:
        """Each k in `range(count)`: unrolled if that is short and known, else as a loop."""
        if isinstance(count, int) and count <= SHORT:
            yield from range(count)
        else:
            with self.code.loop("k", 0, count) as k:
                yield k

    def pieces(self, span: Span, length: Index) -> Iterator[Span]:
        """`span`, `length` positions at a time."""
        if isinstance(span.count, int) and isinstance(length, int):
            for done in range(0, span.count, length):
                yield evolve(span, start=span.position(done), count=min(span.count - done, length))
            return
        with self.code.loop("piece", 0, pieces_in(span.count, length)) as piece:
            first = self.code.let("first", piece * length)
            count = self.code.let("count", ir.minimum(span.count - first, length))
            yield evolve(span, start=span.position(first), count=count)

    def segments(self, span: Span) -> Iterator[Span]:
        """The parts of `span` that each lie within the innermost reduced loop."""
        *outer_extents, inner = self.reduced_extents
        if not outer_extents:
            yield span
            return
        stop = self.code.index("stop", plus(span.start, span.count))
        first, end = quotient(span.start, inner), pieces_in(stop, inner)
        with self.code.loop("segment", first, end) as segment:
            origin = self.code.let("origin", segment * inner)
            outer = self.unravel(segment, outer_extents)
            bounds = [ir.maximum(span.start - origin, 0), ir.minimum(stop - origin, inner)]
            block = max(access.repeats[-1] for access in self.layout.accesses)
            if block > 1:  # vectors can share a block's scale only from a block's start on
                bounds.insert(1, (bounds[0] + block - 1) // block * block)
            for start, end in itertools.pairwise([self.code.let("bound", x) for x in bounds]):
                count = self.code.let("count", ir.maximum(ir.minimum(end, bounds[-1]) - start, 0))
                yield Span(start, count, 1, outer, origin)
