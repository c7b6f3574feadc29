"""Writes a verified, vectorised kernel as an LLVM module.

The function is `i32 kernel(ptr buffers, ptr words, i64 first_task, i64 end_task, ptr watch)`.
`words` holds one word for each integer parameter, and a buffer's number and an offset for each
pointer. Then comes, for each of the kernel's failures, the status bit that reports it. A kernel
that `polls` looks at `watch` now and then, to see if it should stop.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from llvmlite import ir as ll

from anyfold import dtypes, ir
from anyfold.backend import arithmetic, memory, tables, widening
from anyfold.backend.builder import (
    I1,
    I32,
    I64,
    POINTER,
    Builder,
    Value,
    constant,
    constants,
    llvm_type,
)
from anyfold.backend.polling import Poller
from anyfold.backend.stack import Room
from anyfold.backend.streams import Parts, streams_of
from anyfold.dtypes import DataType, Kind
from anyfold.ir.writer import Index

KERNEL_NAME = "kernel"
MAX_STACK_BYTES = 1 << 20


class Module(NamedTuple):
    text: str
    failures: list[ir.Failure]
    imports: dict[str, ir.Extern]


def generate(procedure: ir.Procedure, target: ir.Target, *, polls: bool = False) -> Module:
    """The LLVM module of a kernel for a CPU."""
    generator = Generator(target, polls=polls)
    generator(procedure)
    imports = {name: extern for extern, name in generator.externs.items()}
    return Module(str(generator.code.module), generator.failures, imports)


class Generator(ir.StmtFunctor):
    """Emits each statement, and gives each expression's LLVM value. Users' names are not used."""

    def __init__(self, target: ir.Target, *, polls: bool) -> None:
        self.target = target
        signature = ll.FunctionType(I32, [POINTER, POINTER, I64, I64, POINTER])
        function = ll.Function(ll.Module("anyfold"), signature, KERNEL_NAME)
        function.attributes.add("nounwind")
        self.code = Builder(function.append_basic_block("entry"))
        self.poller = Poller(self.code) if polls else None
        self.failures: list[ir.Failure] = []
        self.externs: dict[ir.Extern, str] = {}
        self.words_used = 0
        self.stack_bytes = 0
        self.rooms: dict[ir.Var, Room] = {}
        self.arrays: set[ir.Var] = set()  # the pointers that are not to the stack
        self.rebased: dict[ir.Node, tuple[Value, ...]] = {}  # a stream's base, then its offsets

    def word(self, position: int) -> Value:
        words = self.code.function.args[1]
        return self.code.load(self.code.at(words, 8 * position), typ=I64)

    def next_word(self) -> Value:
        self.words_used += 1
        return self.word(self.words_used - 1)

    def visit_procedure(self, node: ir.Procedure) -> None:
        code = self.code
        buffers, _, *task_range, _ = code.function.args
        for param, value in zip(node.params[:2], task_range, strict=True):
            self.remember(param, value)
        for param in node.params[2:]:
            value = self.next_word()
            if isinstance(param.type, ir.PointerType):
                buffer = code.load(code.gep(buffers, [value], source_etype=POINTER), typ=POINTER)
                value = code.at(buffer, self.next_word())
                self.arrays.add(param)
            self.remember(param, value)
        code.ret(self.emit_body(node))

    def emit_body(self, node: ir.Procedure) -> Value:
        """Emit a kernel's statements, once its parameters have values. Gives its final status."""
        code = self.code
        body = code.append_basic_block("body")
        code.branch(body)
        code.position_at_end(body)
        self.status = code.stack(I32, 1, 4)
        code.store(I32(0), self.status)
        self(node.body)
        return code.load(self.status, typ=I32)

    def visit_block(self, node: ir.Block) -> None:
        for statement in node.statements:
            self(statement)

    def visit_bind(self, node: ir.Bind) -> None:
        self.remember(node.var, self(node.value))

    def visit_allocate(self, node: ir.Allocate) -> None:
        self.stack_bytes += node.count * node.of.itemsize
        if self.stack_bytes > MAX_STACK_BYTES:
            raise ValueError(
                f"this program's reductions would keep over {MAX_STACK_BYTES >> 20} MiB of state "
                "on the stack; use fewer at once, or smaller states"
            )
        self.rooms[node.var] = room = Room(self.code, node, self.target)
        self.remember(node.var, room.address)

    def visit_for(self, node: ir.For) -> None:
        """LLVM would spend a quarter of its time studying counters, so it sees only a stream's."""
        code, start, stop = self.code, self(node.start), self(node.stop)
        if streams := streams_of(node, self.arrays):
            self.find_bases(streams)
            stop = code.conceal(stop)
        before = code.block
        test, body, after = (code.append_basic_block(name) for name in ("test", "loop", "after"))
        code.branch(test)
        code.position_at_end(test)
        counter = code.phi(I64)
        counter.add_incoming(start, before)
        code.cbranch(code.icmp_signed("<", counter, stop), body, after)
        code.position_at_end(body)
        with self.scope():
            self.remember(node.var, counter)
            self(node.body)
        if self.poller:
            self.poller.count_round()
        following = code.add(counter, I64(node.step), flags=["nsw"])
        counter.add_incoming(following if streams else code.conceal(following), code.block)
        code.branch(test)
        code.position_at_end(after)

    def find_bases(self, streams: dict[ir.Load | ir.Store, Parts]) -> None:
        """Work out the fixed part of each address, before its loop."""

        @functools.cache
        def base(pointer: ir.Var, fixed: Index) -> Value:
            return self.code.conceal(self.advance(self(pointer), fixed))

        for access, (fixed, *rest) in streams.items():
            self.rebased[access] = base(access.pointer, fixed), *rest

    def visit_if_then(self, node: ir.IfThen) -> None:
        code, condition = self.code, self(node.condition)
        then, after = (code.append_basic_block(name) for name in ("then", "after"))
        code.cbranch(condition, then, after)
        code.position_at_end(then)
        with self.scope():
            self(node.then)
        code.branch(after)
        code.position_at_end(after)

    def advance(self, address: Value, offset: Index) -> Value:
        if isinstance(offset, ir.IntImm):
            offset = offset.value
        return self.code.at(address, offset if isinstance(offset, int) else self(offset))

    def address(self, node: ir.Load | ir.Store) -> tuple[Value, Value]:
        active = None if node.active is None else self(node.active)
        base, *offsets = self.rebased.pop(node, None) or (self(node.pointer), node.offset)
        return functools.reduce(self.advance, offsets, base), active

    def visit_load(self, node: ir.Load) -> Value:
        room = self.rooms.get(node.pointer)
        if room and (first := room.awkward_start(node.offset, node)) is not None:
            return room.load(first, node.count)
        address, active = self.address(node)
        if node.ahead is not None and room is None:
            later = self.advance(address, node.ahead)
            memory.prefetch(self.code, later, node.count * node.of.itemsize)
        return memory.load(self.code, address, node.of, node.count, active, self.target)

    def visit_store(self, node: ir.Store) -> None:
        room = self.rooms.get(node.pointer)
        if room and (first := room.awkward_start(node.offset, node.value)) is not None:
            room.store(first, self(node.value))
            return
        (address, active), dtype, value = self.address(node), node.value.dtype, self(node.value)
        memory.store(self.code, address, dtype, value, active, self.target)

    def visit_first_lanes(self, node: ir.FirstLanes) -> Value:
        return memory.first_lanes(self.code, node.count, self(node.active), self.target)

    def visit_int_imm(self, node: ir.IntImm | ir.FloatImm, lanes: int = 1) -> Value:
        if not node.of.is_float:
            return constant(llvm_type(node.of, lanes), node.value)
        with np.errstate(all="ignore"):
            number = np.array(node.value, node.of.numpy)
        held = number.view(np.uint16) if node.of is dtypes.float16 else number
        return constant(llvm_type(node.of, lanes), held.item())

    visit_float_imm = visit_int_imm

    def visit_broadcast(self, node: ir.Broadcast) -> Value:
        if isinstance(node.value, ir.IntImm | ir.FloatImm):
            return self.visit_int_imm(node.value, node.count)
        return self.code.splat(self(node.value), node.count)

    def visit_ramp(self, node: ir.Ramp) -> Value:
        offsets = constants(llvm_type(node.dtype), tuple(node.offsets))
        return self.code.add(self.code.splat(self(node.base), node.lanes), offsets)

    def visit_shuffle(self, node: ir.Shuffle) -> Value:
        register = self.target.vector_bytes // node.dtype.itemsize
        return self.code.permute(self.code.as_vector(self(node.value)), node.indices, register)

    def visit_binary(self, node: ir.Binary) -> Value:
        return (
            widening.into_high_halves(self.code, node, self, self.target)
            or widening.add_in_multiplier(self.code, node, self, self.target)
            or arithmetic.binary(self.code, node, self(node.a), self(node.b))
        )

    def visit_intrinsic(self, node: ir.Intrinsic) -> Value:
        return arithmetic.intrinsic(self.code, node, [self(arg) for arg in node.args])

    def visit_cast(self, node: ir.Cast) -> Value:
        value, source = self(node.value), node.value.dtype
        by_halves = self.target.is_x86 and "avx512dq" not in self.target.features and node.lanes > 1
        if by_halves and (source, node.to) == (dtypes.int64, dtypes.float64):
            return arithmetic.int64_to_float64(self.code, value)
        return value if source is node.to else arithmetic.cast(self.code, value, source, node.to)

    def visit_reinterpret(self, node: ir.Reinterpret) -> Value:
        return self.code.bitcast(self(node.value), llvm_type(node.to, node.lanes))

    def visit_select(self, node: ir.Select) -> Value:
        return self.code.select(self(node.condition), self(node.if_true), self(node.if_false))

    def visit_lookup(self, node: ir.Lookup) -> Value:
        return tables.lookup(self.code, node, self(node.index), self.target)

    def visit_check(self, node: ir.Check) -> Value:
        code, holds = self.code, self(node.condition)
        if node.error not in self.failures:
            self.failures.append(node.error)
        if node.lanes > 1:
            holds = code.intrinsic("vector.reduce.and", I1, [holds], [holds.type])
        with code.goto_entry_block():
            bit = code.trunc(self.word(self.words_used + self.failures.index(node.error)), I32)
        status = code.or_(code.load(self.status, typ=I32), code.select(holds, I32(0), bit))
        code.store(status, self.status)
        return self(node.value)

    def visit_extern_call(self, node: ir.ExternCall) -> Value:
        code = self.code
        name = self.externs.setdefault(node.function, f"anyfold_extern{len(self.externs)}")
        signature = ll.FunctionType(
            llvm_type(node.returns), [llvm_type(x.dtype) for x in node.args]
        )
        callee = code.module.globals.get(name) or ll.Function(code.module, signature, name)
        if callee.ftype != signature:
            raise ir.IRTypeError(f"{node.function.name} is called with two different signatures")
        extensions = {k: _extension(arg.dtype) for k, arg in enumerate(node.args)}
        columns = [code.split(self(arg)) for arg in node.args]
        rows = [[column[lane] for column in columns] for lane in range(node.lanes)]
        return code.join([code.call(callee, row, arg_attrs=extensions) for row in rows])


def _extension(dtype: DataType) -> tuple[str, ...]:
    """How C passes an integer that is narrower than an int."""
    if dtype.itemsize >= 4:
        return ()
    return ("signext",) if dtype.kind is Kind.INT else ("zeroext",)
