"""llvmlite's IRBuilder, with the forms that it lacks, and quicker in its commonest steps."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from llvmlite import ir as ll

from anyfold import dtypes
from anyfold.dtypes import DataType
from anyfold.ir.counts import floor_power_of_two

Value: TypeAlias = Any
LLVMType: TypeAlias = Any
_Emitter = TypeVar("_Emitter", bound=Callable[..., Value])

I1, I8, I32, I64 = (ll.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = ll.PointerType()


@functools.cache
def vector_of(element: LLVMType, lanes: int) -> LLVMType:
    return element if lanes == 1 else ll.VectorType(element, lanes)


@functools.cache
def llvm_type(dtype: DataType, lanes: int = 1) -> LLVMType:
    """A float16 is held as its bits, lest LLVM call a helper for it that the JIT does not have."""
    floats = {dtypes.float32: ll.FloatType(), dtypes.float64: ll.DoubleType(), dtypes.bool_: I1}
    return vector_of(floats[dtype] if dtype in floats else ll.IntType(dtype.bits), lanes)


def lanes_of(value: Value) -> int:
    return int(getattr(value.type, "count", 1))


def element_of(type_: LLVMType) -> LLVMType:
    return getattr(type_, "element", type_)


class _Literal(ll.FormattedConstant):  # type: ignore[misc]
    """A constant in LLVM's own words. llvmlite's would repeat the text for each lane."""

    def __init__(self, type_: LLVMType, text: str) -> None:
        self.type, self.constant = type_, text

    def get_reference(self) -> str:
        return self.constant

    def __hash__(self) -> int:
        return hash(self.constant)


def constant(type_: LLVMType, number: float) -> Value:
    """`number` in every lane. A float must be exact in the type."""
    element = element_of(type_)
    if isinstance(element, ll.IntType):
        text = str(int(number) % (1 << element.width))
    else:
        text = "0x" + struct.pack(">d", number).hex()
    return _Literal(type_, text if element is type_ else f"splat ({element} {text})")


def poison(type_: LLVMType) -> Value:
    """A value for lanes that are never used."""
    return _Literal(type_, "poison")


_integer = functools.lru_cache(maxsize=1024)(ll.Constant)  # each keeps its text


@functools.lru_cache(maxsize=512)
def constants(element: LLVMType, numbers: tuple[int, ...]) -> Value:
    values = [_integer(element, number % (1 << element.width)) for number in numbers]
    return ll.Constant(ll.VectorType(element, len(numbers)), values)


def _mangle(type_: LLVMType) -> str:
    if isinstance(type_, ll.VectorType):
        return f"v{type_.count}{_mangle(type_.element)}"
    return str(type_.intrinsic_name)


def once_a_block(emit: _Emitter) -> _Emitter:
    """For a pure function of a Builder and values: asked again, it gives the same instructions."""

    @functools.wraps(emit)
    def reuse(code: Builder, *args: Hashable) -> Value:
        key = emit, code.block, args
        if key not in code.emitted:
            code.emitted[key] = emit(code, *args)
        return code.emitted[key]

    return cast(_Emitter, reuse)


class _Numbering:
    """Names a function's values. llvmlite's own scope would search for a free name each time."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def register(self, name: str, deduplicate: bool) -> str:
        return f"{name}_{next(self._numbers)}"


class Builder(ll.IRBuilder):  # type: ignore[misc]
    word_register = "r"  # inline assembly's name for one that holds 64 bits

    def __init__(self, block: Value) -> None:
        super().__init__(block)
        self.emitted: dict[Hashable, Value] = {}
        self.function.scope = block.scope = _Numbering()

    def intrinsic(
        self,
        name: str,
        returns: LLVMType,
        args: Sequence[Value],
        overloads: Sequence[LLVMType] = (),
    ) -> Value:
        name = ".".join(["llvm", name, *map(_mangle, overloads)])
        if name not in (declared := self.module.globals):
            ll.Function(self.module, ll.FunctionType(returns, [arg.type for arg in args]), name)
        return self.call(declared[name], args)

    def elementwise(self, name: str, *args: Value) -> Value:
        """An intrinsic whose result has the type of its first argument."""
        return self.intrinsic(name, args[0].type, args, [args[0].type])

    def freeze(self, value: Value) -> Value:
        """`value`, with some fixed number wherever it is poison."""
        frozen = ll.Instruction(self.block, value.type, "freeze", [value])
        self._insert(frozen)
        return frozen

    def conceal(self, value: Value) -> Value:
        """`value`, at no cost, but LLVM cannot see how it came about."""
        signature = ll.FunctionType(value.type, [value.type])
        same = ll.InlineAsm(signature, "", f"={self.word_register},0")
        return self.call(same, [value], attrs=("readnone", "nounwind"))

    @once_a_block
    def at(self, pointer: Value, offset: Value | int) -> Value:
        """The address that is `offset` bytes on."""
        if isinstance(offset, int):
            return self.at(pointer, constant(I64, offset)) if offset else pointer
        return self.gep(pointer, [offset], source_etype=I8)

    def stack(self, element: LLVMType, count: int, align: int) -> Value:
        """Room on the stack, made at the function's entry so that it can become registers."""
        with self.goto_entry_block():
            room = self.alloca(ll.ArrayType(element, count))
        room.type, room.align = POINTER, align
        return room

    def splat(self, value: Value, lanes: int) -> Value:
        return value if lanes == 1 else self.lanes(self.as_vector(value), (0,) * lanes)

    def as_vector(self, value: Value) -> Value:
        if isinstance(value.type, ll.VectorType):
            return value
        return self.insert_element(ll.VectorType(value.type, 1)(ll.Undefined), value, I32(0))

    def lanes(self, value: Value, indices: Sequence[int], second: Value = None) -> Value:
        """The lanes at `indices` of `value` followed by `second`. One lane is a scalar."""
        if len(indices) == 1:
            return self.extract_element(value, I32(indices[0]))
        other = _Literal(value.type, "zeroinitializer") if second is None else second
        return self._shuffle(value, other, tuple(indices))

    @once_a_block
    def _shuffle(self, first: Value, second: Value, indices: tuple[int, ...]) -> Value:
        return self.shuffle_vector(first, second, constants(I32, indices))

    def permute(self, value: Value, indices: Sequence[int], register: int) -> Value:
        """Like `lanes`, but a register at a time where each draws on only two.

        LLVM would fuse successive long shuffles into one, and so lose the steps that they share.
        """
        groups = [indices[k : k + register] for k in range(0, len(indices), register)]
        starts = [min(group) // register * register for group in groups]
        is_local = all(
            max(g) < start + 2 * register for g, start in zip(groups, starts, strict=True)
        )
        if len(groups) == 1 or len(indices) % register or not is_local:
            return self.lanes(value, indices)
        parts = []
        for group, start in zip(groups, starts, strict=True):
            first, second = (self.resize(value, register, start + k) for k in (0, register))
            parts.append(self.lanes(first, [index - start for index in group], second))
        return self.concatenate(parts)

    def resize(self, value: Value, count: int, start: int = 0) -> Value:
        """`count` lanes of `value` from `start` on, with zeros past its end."""
        have = lanes_of(value)
        if (start, count) == (0, have):
            return value
        return self.lanes(value, [min(lane, have) for lane in range(start, start + count)])

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """Vectors of one length, end to end."""
        if len(parts) == 1:
            return parts[0]
        half = floor_power_of_two(len(parts) - 1)
        first, second = self.concatenate(parts[:half]), self.concatenate(parts[half:])
        total = lanes_of(first) + lanes_of(second)
        return self.lanes(first, range(total), self.resize(second, lanes_of(first)))

    def join(self, scalars: Sequence[Value]) -> Value:
        """The vector of `scalars`, or the only one."""
        if len(scalars) == 1:
            return scalars[0]
        vector = ll.VectorType(scalars[0].type, len(scalars))(ll.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = self.insert_element(vector, scalar, I32(lane))
        return vector

    def split(self, value: Value) -> list[Value]:
        if not isinstance(value.type, ll.VectorType):
            return [value]
        return [self.extract_element(value, I32(lane)) for lane in range(value.type.count)]
