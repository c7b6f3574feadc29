"""What the code generator does otherwise for NVIDIA's GPUs.

The function takes the kernel's parameters, less the first two, and then the address of a 32-bit
status. Bit k of that is set if any thread meets the kernel's k-th failure.
"""

from __future__ import annotations

import re
from typing import Any

from llvmlite import ir as ll

from anyfold import ir
from anyfold.backend import arithmetic, codegen, memory
from anyfold.backend.builder import (
    I8,
    I32,
    I64,
    POINTER,
    Builder,
    LLVMType,
    Value,
    element_of,
    llvm_type,
    vector_of,
)
from anyfold.backend.remainder import exact_remainder
from anyfold.ir.counts import ceil_divide
from anyfold.ir.gpu import WARP
from anyfold.ir.writer import Writer

OLDEST_CAPABILITY = 70
"""Volta, the first whose warps are told apart by the masks that shuffles take."""

_SHARED_SPACE = 3
_STATUS_BITS = 32
_WHOLE_WARP = -1
_REGISTER_CLASSES = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
_ADA_PTX = "ptx81"  # LLVM would write 7.8, in which only later GPUs convert fp8


def gpu_target(architecture: str) -> ir.Target:
    """The target for an architecture such as "sm_90". Its PTX also runs on all later ones."""
    target = ir.Target("nvptx64-nvidia-cuda", architecture, kind="cuda")
    if capability(target) < OLDEST_CAPABILITY:
        raise ValueError(f"cannot compile for {architecture}: the oldest is sm_{OLDEST_CAPABILITY}")
    features = {_ADA_PTX} if architecture == "sm_89" else set()
    return ir.Target(target.triple, architecture, features, target.kind)


def capability(target: ir.Target) -> int:
    """The compute capability of a GPU's target, such as 89 for 8.9."""
    if (match := re.fullmatch(r"sm_(\d+)[af]?", target.cpu)) is None:
        raise ValueError(f"a GPU's architecture is a name such as 'sm_90', not {target.cpu!r}")
    return int(match[1])


def generate(procedure: ir.Procedure, target: ir.Target) -> codegen.Module:
    """The LLVM module of a kernel for a GPU."""
    generator = _Generator(target, polls=False)
    generator(procedure)
    return codegen.Module(str(generator.code.module), generator.failures, {})


def _size(type_: LLVMType) -> int:
    element = element_of(type_)
    bits = {ll.FloatType(): 32, ll.DoubleType(): 64}.get(element) or element.width
    return int(getattr(type_, "count", 1) * max(bits // 8, 1))


class _Attributes(list[str]):
    """Attributes in LLVM's own words. llvmlite's sets refuse those that it does not know."""

    def _to_list(self, type_: LLVMType) -> list[str]:
        return self


class _AlignedBuilder(Builder):
    """Every access is aligned to its whole size. If LLVM is not told, it moves byte by byte."""

    word_register = _REGISTER_CLASSES["i64"]

    def load(self, pointer: Value, typ: LLVMType, align: int | None = None) -> Value:
        return super().load(pointer, typ=typ, align=_size(typ))

    def store(self, value: Value, pointer: Value, align: int | None = None) -> Value:
        return super().store(value, pointer, align=_size(value.type))

    def special_register(self, name: str) -> Value:
        return self.zext(self.intrinsic(f"nvvm.read.ptx.sreg.{name}", I32, []), I64)


class _Generator(codegen.Generator):
    def word(self, position: int) -> Value:
        """The only words that are asked for are the failures' bits."""
        if position >= _STATUS_BITS:
            raise ValueError(f"a GPU's kernel can raise at most {_STATUS_BITS} different errors")
        return I64(1 << position)

    def visit_procedure(self, node: ir.Procedure) -> None:
        block, thread, *params = node.params
        types = [POINTER if isinstance(param.type, ir.PointerType) else I64 for param in params]
        signature = ll.FunctionType(ll.VoidType(), [*types, POINTER])
        function = ll.Function(ll.Module("anyfold"), signature, codegen.KERNEL_NAME)
        function.calling_convention = "ptx_kernel"
        function.attributes = _Attributes(["nounwind", "convergent"])
        self.code = code = _AlignedBuilder(function.append_basic_block("entry"))
        *arguments, reported = function.args
        written = {each.pointer for each in ir.walk(node) if isinstance(each, ir.Store)}
        for param, argument in zip(params, arguments, strict=True):
            self.remember(param, argument)
            if argument.type is POINTER:  # no array that is written overlaps another
                read_only = [] if param in written else ["readonly"]
                argument.attributes = _Attributes(["noalias", *read_only])
        self.remember(block, code.special_register("ctaid.x"))
        self.remember(thread, code.special_register("tid.x"))
        status = self.emit_body(node)
        with code.if_then(code.icmp_unsigned("!=", status, I32(0))):
            code.atomic_rmw("or", reported, status, "monotonic")
        code.ret_void()

    def visit_load(self, node: ir.Load) -> Value:
        return memory.load(self.code, self.address(node)[0], node.of, node.count, None, self.target)

    def visit_store(self, node: ir.Store) -> None:
        address, value = self.address(node)[0], self(node.value)
        memory.store(self.code, address, node.value.dtype, value, None, self.target)

    def visit_allocate_shared(self, node: ir.AllocateShared) -> None:
        module, room = self.code.module, ll.ArrayType(I8, node.count * node.of.itemsize)
        shared = ll.GlobalVariable(module, room, module.get_unique_name("shared"), _SHARED_SPACE)
        shared.initializer, shared.linkage = room(ll.Undefined), "internal"
        shared.type, shared.align = ll.PointerType(addrspace=_SHARED_SPACE), 16
        self.remember(node.var, self.code.addrspacecast(shared, POINTER))

    def visit_barrier(self, node: ir.Barrier) -> None:
        self.code.intrinsic("nvvm.barrier.cta.sync.aligned.all", ll.VoidType(), [I32(0)])

    def visit_exchange(self, node: ir.Exchange) -> Value:
        """A shuffle moves 32 bits."""
        code, value, dtype = self.code, self(node.value), node.dtype
        exact = ll.IntType(1 if dtype.is_bool else dtype.bits)
        words = ceil_divide(dtype.itemsize, 4)
        padded = code.zext(code.bitcast(value, exact), ll.IntType(32 * words))
        partner = code.trunc(self(node.bits), I32), I32(WARP - 1)
        received = [
            code.intrinsic("nvvm.shfl.sync.bfly.i32", I32, [I32(_WHOLE_WARP), word, *partner])
            for word in code.split(code.bitcast(padded, vector_of(I32, words)))
        ]
        joined = code.bitcast(code.join(received), padded.type)
        return code.bitcast(code.trunc(joined, exact), value.type)

    def visit_instruction(self, node: ir.Instruction) -> Value:
        if capability(self.target) < node.since:
            return self(node.equivalent)
        result, args = llvm_type(node.dtype), [self(arg) for arg in node.args]
        types = [arg.type for arg in args]
        if unfit := {str(each) for each in (result, *types)} - set(_REGISTER_CLASSES):
            raise ir.IRTypeError(f"{node.ptx!r} needs values of 16 bits or more, not {unfit}")
        classes = "=" + ",".join(_REGISTER_CLASSES[str(each)] for each in (result, *types))
        text = node.ptx.replace("\n", " ")
        return self.code.asm(ll.FunctionType(result, types), text, classes, args, side_effect=False)

    def visit_shift(self, node: ir.Shift) -> Value:
        if node.dtype.bits < 64 or isinstance(node.b, ir.IntImm):
            return self.visit_binary(node)
        # LLVM leaves an over-wide shift to the GPU, which looks at only 32 bits of the count.
        count = self.code.elementwise("umin", self(node.b), I64(64))
        return arithmetic.binary(self.code, node, self(node.a), count)

    def visit_intrinsic(self, node: ir.Intrinsic) -> Value:
        if node.name != "fmod":
            return super().visit_intrinsic(node)
        code = Writer()  # LLVM's own remainder is not exact on a GPU
        remainder = exact_remainder(code, *node.args)
        self(code.block())
        return self(remainder)

    def visit_extern_call(self, node: ir.ExternCall) -> Any:
        raise TypeError(
            f"a lowering calls the C function {node.function.name}, which a GPU cannot do; "
            "write it in IR, under the same key or with 'cuda.' in place of 'llvm.'"
        )
