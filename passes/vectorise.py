"""Replaces each Lanes loop by vector code.

    for lane in lanes(8) {
      v = x[((i + lane) * 4)] as float32        v = x[(i * 4)] as float32x8
      y[(lane * 4)] = (v * scale)               y[0] = (v * broadcast(scale, 8))
    }

A value that is the same in all lanes stays a scalar. An integer that differs from lane to lane by
constants stays a Ramp, which is how a load is known to be contiguous.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TypeGuard

from anyfold import dtypes, ir
from anyfold.ir.writer import Index, Writer, over, plus, times
from anyfold.passes.layout import SHORT
from anyfold.passes.stepped_loads import load_in_steps

# With no loop, a gather can fill a register. Through the stack, it must wait for its stores.
_MOST_UNROLLED_LANES = 16


def vectorise(procedure: ir.Procedure) -> ir.Procedure:
    """`procedure` with no Lanes loop left."""
    result: ir.Procedure = _FindLanes()(procedure)
    return result


class _Multiples(ir.ExprFunctor):
    """A number that surely divides a scalar integer. For zero, which all divide, that is 0."""

    def visit_expr(self, node: ir.Expr) -> int:
        return 1

    def visit_int_imm(self, node: ir.IntImm) -> int:
        return abs(node.value)

    def visit_mul(self, node: ir.Mul) -> int:
        return int(self(node.a) * self(node.b))

    def visit_cast(self, node: ir.Cast) -> int:
        wraps = node.value.dtype.is_integer
        return math.gcd(self(node.value), 1 << node.to.bits) if wraps else 1

    def visit_add(self, node: ir.Binary) -> int:
        return math.gcd(self(node.a), self(node.b))

    visit_sub = visit_min = visit_max = visit_add

    def quotient(self, value: ir.Expr, divisor: int) -> Index:
        """`value // divisor`, which is exact. Term by term, it stays linear in the counters."""
        match value:
            case ir.Add(a, b) if self(a) % divisor == self(b) % divisor == 0:
                return plus(self.quotient(a, divisor), self.quotient(b, divisor))
            case ir.Mul(a, ir.IntImm(_, factor)) if factor % divisor == 0:
                return times(a, factor // divisor)
        return over(value, divisor)

    def learn(self, statement: ir.Bind | ir.For) -> None:
        if isinstance(statement, ir.For):
            self.remember(statement.var, math.gcd(self(statement.start), statement.step))
        elif statement.var.type == ir.PrimType(dtypes.int64):
            self.remember(statement.var, self(statement.value))


class _FindLanes(ir.StmtMutator):
    reach = (ir.Stmt,)

    def __init__(self) -> None:
        self.multiples = _Multiples()
        self.stack: set[ir.Var] = set()

    def visit_allocate(self, node: ir.Allocate) -> ir.Stmt:
        self.stack.add(node.var)
        return node

    def visit_bind(self, node: ir.Bind) -> ir.Stmt:
        self.multiples.learn(node)
        return node

    def visit_for(self, node: ir.For) -> ir.Stmt:
        self.multiples.learn(node)
        return node.map_children(lambda child: self(child) if child is node.body else child)

    def visit_lanes(self, node: ir.Lanes) -> ir.Stmt:
        widen = _WidenStatements(node, self.multiples, self.stack)
        widen(node.body)
        return widen.code.block()


def _ramp(base: Index, offsets: Sequence[int]) -> ir.Expr:
    if len(set(offsets)) == 1:
        return ir.as_expr(plus(base, offsets[0]))
    return ir.Ramp(ir.as_expr(base), offsets)


def _repeats(value: ir.Expr) -> TypeGuard[ir.Shuffle]:
    """Whether `value` spreads all the lanes of a shorter vector."""
    if not isinstance(value, ir.Shuffle):
        return False
    return len(set(value.indices)) == value.value.lanes < value.lanes


class _Widen(ir.ExprMutator):
    """Gives an expression's value in all lanes: a scalar, a Ramp or a vector."""

    def __init__(self, loop: ir.Lanes, multiples: _Multiples) -> None:
        self.count, self.multiples = loop.count, multiples
        self.remember(loop.var, _ramp(0, range(loop.count)))
        self.halves: dict[tuple[ir.Expr, int], ir.Expr] = {}
        self.is_active = None if loop.active is None else ir.FirstLanes(loop.active, loop.count)

    def spread(self, value: ir.Expr) -> ir.Expr:
        return value if value.lanes > 1 else ir.Broadcast(value, self.count)

    def affine(self, value: ir.Expr) -> tuple[Index, Sequence[int]] | None:
        """An int64 as a scalar plus a constant for each lane, if it is that."""
        if value.dtype is not dtypes.int64 or not (value.lanes == 1 or isinstance(value, ir.Ramp)):
            return None
        base, offsets = (
            (value.base, value.offsets)
            if isinstance(value, ir.Ramp)
            else (value, (0,) * self.count)
        )
        return base.value if isinstance(base, ir.IntImm) else base, offsets

    def visit_var(self, node: ir.Var) -> ir.Expr:
        return node

    def visit_expr(self, node: ir.Expr) -> ir.Expr:
        vectors = [value for child in node.children() if (value := self(child)).lanes > 1]
        if not vectors:
            return node.map_children(self)
        if _repeats(first := vectors[0]) and all(
            _repeats(each) and each.indices == first.indices for each in vectors
        ):
            # Lanes that share a block's scale share the work on it too.
            def once(child: ir.Expr) -> ir.Expr:
                value = self(child)
                return value.value if value.lanes > 1 else ir.Broadcast(value, first.value.lanes)

            return ir.Shuffle(node.map_children(once), first.indices)
        return node.map_children(lambda child: self.spread(self(child)))

    def visit_binary(self, node: ir.Binary) -> ir.Expr:
        a, b = self(node.a), self(node.b)
        match node, a, b:
            case ir.BitAnd(), ir.Ramp(base), ir.IntImm(_, 1) if self.multiples(base) % 2 == 0:
                return ir.Ramp(ir.const(0, a.dtype), [offset % 2 for offset in a.offsets])
        if isinstance(a, ir.Ramp) or isinstance(b, ir.Ramp):
            left, right = self.affine(a), self.affine(b)
            if left and right and (ramp := self.combine_ramps(node, *left, *right)) is not None:
                return ramp
        return self.visit_expr(node)

    def combine_ramps(
        self,
        node: ir.Binary,
        a: Index,
        a_offsets: Sequence[int],
        b: Index,
        b_offsets: Sequence[int],
    ) -> ir.Expr | None:
        def each(function: Callable[[int, int], int], others: Sequence[int]) -> list[int]:
            return list(map(function, a_offsets, others))

        if isinstance(node, ir.Add):
            return _ramp(plus(a, b), each(operator.add, b_offsets))
        if isinstance(node, ir.Sub):
            return _ramp(
                plus(a, times(b, -1)) if isinstance(b, int) else a - b,
                each(operator.sub, b_offsets),
            )
        if not isinstance(b, int) or any(b_offsets):
            return None
        if isinstance(node, ir.Mul):
            return _ramp(times(a, b), [offset * b for offset in a_offsets])
        if isinstance(node, ir.Div | ir.Mod) and b > 0:
            divides, multiple = isinstance(node, ir.Div), self.multiples(ir.as_expr(a))
            if multiple % b == 0:
                offsets = each(operator.floordiv if divides else operator.mod, [b] * self.count)
                return _ramp(self.multiples.quotient(ir.as_expr(a), b) if divides else 0, offsets)
            if b % multiple == 0 and 0 <= min(a_offsets) <= max(a_offsets) < multiple:
                return ir.as_expr(a // b) if divides else _ramp(a % b, a_offsets)
        return None

    def visit_cast(self, node: ir.Cast) -> ir.Expr:
        value = self(node.value)
        if isinstance(value, ir.Ramp) and node.to.is_integer and node.to.bits <= value.dtype.bits:
            return ir.Ramp(ir.Cast(node.to, value.base), value.offsets)  # both wrap alike
        return self.visit_expr(node)

    def visit_shuffle(self, node: ir.Shuffle) -> ir.Expr:
        # Halve the lanes' rows step by step: their other positions share those steps.
        (position,), length, value = node.indices, node.value.lanes, self(node.value)
        while length % 2 == 0:
            length //= 2
            side, position = divmod(position, length)
            starts = range(side * length, value.lanes, 2 * length)
            half = ir.Shuffle(value, [start + k for start in starts for k in range(length)])
            value = self.halves.setdefault((value, side), half)
        return value if length == 1 else ir.Shuffle(value, range(position, value.lanes, length))

    def visit_check(self, node: ir.Check) -> ir.Expr:
        holds, value = self(node.condition), self(node.value)
        if holds.lanes > 1 and self.is_active is not None:
            holds = ir.Select(self.is_active, holds, self.spread(ir.const(True)))
        if holds.lanes > 1 or value.lanes > 1:
            holds, value = self.spread(holds), self.spread(value)
        return ir.Check(holds, node.error, value)


class _WidenStatements(ir.StmtFunctor):
    """Writes the vector form of each statement in the body of `loop`."""

    def __init__(self, loop: ir.Lanes, multiples: _Multiples, stack: set[ir.Var]) -> None:
        self.loop, self.multiples, self.stack = loop, multiples, stack
        self.widen = _Widen(loop, multiples)
        self.code = Writer()
        self.private: set[ir.Var] = set()  # allocated in the loop, so each lane has its own

    def uniform(self, value: ir.Expr) -> ir.Expr:
        result: ir.Expr = self.widen(value)
        if result.lanes > 1:
            raise ir.CompilerError(f"this must be the same in all lanes: {value}")
        return result

    def visit_block(self, node: ir.Block) -> None:
        for statement in node.statements:
            self(statement)

    def visit_allocate(self, node: ir.Allocate) -> None:
        self.private.add(node.var)
        self.code.add(ir.Allocate(node.var, node.of, node.count * self.loop.count))

    def visit_for(self, node: ir.For) -> None:
        start, stop = self.uniform(node.start), self.uniform(node.stop)
        self.multiples.learn(node)
        with self.code.nested(lambda body: ir.For(node.var, start, stop, node.step, body)):
            self(node.body)

    def visit_if_then(self, node: ir.IfThen) -> None:
        with self.code.when(self.uniform(node.condition)):
            self(node.then)

    def visit_bind(self, node: ir.Bind) -> None:
        value = self.load(node.value) if isinstance(node.value, ir.Load) else self.widen(node.value)
        if value.type == node.var.type:
            self.code.add(ir.Bind(node.var, value))
            self.multiples.learn(node)
        elif _repeats(value):
            shorter = self.code.let(node.var.name, value.value)
            self.widen.remember(node.var, ir.Shuffle(shorter, value.indices))
        else:
            self.widen.remember(node.var, self.code.let(node.var.name, value))

    def pattern(self, access: ir.Load | ir.Store, size: int) -> tuple[Index, list[int]] | None:
        """The offset of the lowest element touched, and each lane's element counted from it."""
        count = self.loop.count
        affine = self.widen.affine(self.widen(access.offset))
        if affine is None or any(offset % size for offset in affine[1]):
            return None
        if access.pointer in self.private:
            return times(affine[0], count), list(range(count))
        lowest = min(affine[1])
        return plus(affine[0], lowest), [(offset - lowest) // size for offset in affine[1]]

    def is_padded(self, pointer: ir.Var) -> bool:
        return pointer in self.private or pointer in self.stack

    def load(self, node: ir.Load) -> ir.Expr:
        count, size = self.loop.count, node.of.itemsize
        active = None if self.is_padded(node.pointer) else self.loop.active
        found = self.pattern(node, size)
        if found is not None and node.pointer in self.private and node.count > 1:
            # Private memory holds all the lanes' first elements, then their second, and so on.
            held = self.code.load(node.of, node.pointer, found[0], count * node.count)
            return ir.Shuffle(held, [k * count + n for n in found[1] for k in range(node.count)])
        if found is not None:
            offset, elements = ir.as_expr(found[0]), found[1]
            reach = max(elements) + node.count
            if reach == 1:
                return ir.Load(node.of, node.pointer, offset)
            needed = None if active is None else _elements_reached(elements, active, node.count)
            if reach <= count * SHORT and (active is None or needed is not None):
                ahead = None if node.ahead is None else self.uniform(node.ahead)
                whole = ir.Load(node.of, node.pointer, offset, reach, needed, ahead)
                if node.count > 1 or elements == list(range(count)):
                    return whole
                return ir.Shuffle(self.code.let("spread", whole), elements)
        if (stepped := load_in_steps(node, self.loop, self.widen, self.code)) is not None:
            return stepped
        gathered = self.code.allocate("gathered", node.of, count * node.count)
        if active is not None:  # so that no lane is undefined
            self.code.store(gathered, 0, ir.Broadcast(ir.const(0, node.of), count * node.count))
        for lane, offset in self.one_by_one(node.offset):
            own = self.code.load(node.of, node.pointer, offset, node.count)
            self.code.store(gathered, lane * (size * node.count), own)
        return ir.Load(node.of, gathered, ir.const(0), count * node.count)

    def visit_store(self, node: ir.Store) -> None:
        code, count, dtype = self.code, self.loop.count, node.value.dtype
        value = self.widen.spread(self.widen(node.value))
        found, each = self.pattern(node, dtype.itemsize), node.value.lanes
        if each > 1:
            if found is None or found[1] != list(range(0, count * each, each)):
                raise ir.CompilerError(f"the lanes' vectors must lie end to end: {node}")
            active = self.loop.active
            code.store(node.pointer, found[0], value, None if active is None else active * each)
        elif found is None or found[1] != list(range(count)):
            scattered = code.allocate("scattered", dtype, count)
            code.store(scattered, 0, value)
            for lane, offset in self.one_by_one(node.offset):
                code.store(node.pointer, offset, code.load(dtype, scattered, lane * dtype.itemsize))
        elif node.pointer in self.private or self.widen.is_active is None:
            code.store(node.pointer, found[0], value)
        elif node.pointer in self.stack:
            old = code.load(dtype, node.pointer, found[0], count)
            code.store(node.pointer, found[0], ir.Select(self.widen.is_active, value, old))
        else:
            code.store(node.pointer, found[0], value, self.loop.active)

    def one_by_one(self, offset: ir.Expr) -> Iterator[tuple[Index, ir.Expr]]:
        """Loop over the active lanes in scalar code, giving each with its `offset`."""
        for lane in self.active_lanes():
            yield lane, ir.bind(offset, {self.loop.var: ir.as_expr(lane)})

    def active_lanes(self) -> Iterator[Index]:
        count, active = self.loop.count, self.loop.active
        if active is None and count <= _MOST_UNROLLED_LANES:
            yield from range(count)
            return
        unrolled = math.gcd(count, 4) if active is None else 1
        with self.code.loop("lane", 0, count if active is None else active, unrolled) as first:
            yield from (plus(first, k) for k in range(unrolled))


def _elements_reached(elements: list[int], active: ir.Expr, each: int) -> ir.Expr | None:
    """How many elements from the lowest on cover the `active` lanes, which read `each` apiece."""
    lanes = range(len(elements))
    step, repeat = elements[1], elements.count(0)
    if step and elements == [lane * step for lane in lanes]:
        return ir.as_expr(plus(times(active, step), each - step))
    if elements == [lane // repeat for lane in lanes]:
        return (active - 1) // repeat + 1
    return None
