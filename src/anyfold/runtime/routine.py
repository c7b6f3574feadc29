"""Structured programming in LLVM IR, for the launcher and the thread pool.

Every value is a signed 64-bit `Word`, pointers included: the calling conventions of the 64-bit
platforms pass both alike. Python code that uses a `Routine` writes the routine; it does not run it.

    routine = Routine("triangle", 1)
    total = routine.variable(0)
    with routine.count(0, routine.arguments[0]) as index:
        total.set(total.get() + index)
    routine.give(total.get())
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Self, TypeAlias, overload

from attrs import frozen

WORD_BYTES = 8

Operand: TypeAlias = "Word | int"


@frozen(eq=False)
class Word:
    """A value in a routine. Comparisons give 1 or 0."""

    routine: Routine
    name: str

    def __str__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        raise TypeError("a Word has no value until its routine runs; use Routine.when")

    def __add__(self, other: Operand) -> Word:
        return self._binary("add", other)

    def __sub__(self, other: Operand) -> Word:
        return self._binary("sub", other)

    def __mul__(self, other: Operand) -> Word:
        return self._binary("mul", other)

    def __floordiv__(self, other: Operand) -> Word:
        """The quotient of two words that are not negative."""
        return self._binary("udiv", other)

    def __and__(self, other: Operand) -> Word:
        return self._binary("and", other)

    def __or__(self, other: Operand) -> Word:
        return self._binary("or", other)

    def __lt__(self, other: Operand) -> Word:
        return self._compare("slt", other)

    def __gt__(self, other: Operand) -> Word:
        return self._compare("sgt", other)

    def __ge__(self, other: Operand) -> Word:
        return self._compare("sge", other)

    def equals(self, other: Operand) -> Word:
        return self._compare("eq", other)

    def differs(self, other: Operand) -> Word:
        return self._compare("ne", other)

    def choose(self, if_set: Operand, if_zero: Operand) -> Word:
        return self.routine.value(f"select i1 {self.as_flag()}, i64 {if_set}, i64 {if_zero}")

    def at_most(self, limit: Operand) -> Word:
        return (self < limit).choose(self, limit)

    def at_least(self, limit: Operand) -> Word:
        return (self > limit).choose(self, limit)

    def as_flag(self) -> str:
        """The name of an i1 that says whether this word is not zero."""
        return self.routine.value(f"icmp ne i64 {self}, 0").name

    def as_pointer(self) -> str:
        """The name of a ptr with this address."""
        return self.routine.value(f"inttoptr i64 {self} to ptr").name

    def __getitem__(self, index: Operand) -> Cell:
        """One of the words that start at this address."""
        base = self.as_pointer()
        pointer = self.routine.value(f"getelementptr i64, ptr {base}, i64 {index}")
        return Cell(self.routine, pointer.name)

    def _binary(self, operation: str, other: Operand) -> Word:
        return self.routine.value(f"{operation} i64 {self}, {other}")

    def _compare(self, relation: str, other: Operand) -> Word:
        return self.routine.value(f"zext i1 {self._binary(f'icmp {relation}', other)} to i64")


@frozen
class Cell:
    """A word in memory. `get` and `set` are plain; the rest are atomic, and acquire or release."""

    routine: Routine
    pointer: str

    @property
    def address(self) -> Word:
        return self.routine.value(f"ptrtoint ptr {self.pointer} to i64")

    def get(self) -> Word:
        return self.routine.value(f"load i64, ptr {self.pointer}")

    def set(self, value: Operand) -> None:
        self.routine.write(f"store i64 {value}, ptr {self.pointer}")

    def observe(self) -> Word:
        return self.routine.value(f"load atomic i64, ptr {self.pointer} acquire, align 8")

    def publish(self, value: Operand) -> None:
        self.routine.write(f"store atomic i64 {value}, ptr {self.pointer} release, align 8")

    def update(self, operation: str, value: Operand) -> Word:
        """Apply "add", "or" or "xchg" (replace), and give what was here before."""
        return self.routine.value(f"atomicrmw {operation} ptr {self.pointer}, i64 {value} acq_rel")

    def change(self, old: Operand, new: Operand) -> Word:
        """Store `new` if `old` is here, and tell whether it was."""
        value = self.routine.value
        outcome = value(f"cmpxchg ptr {self.pointer}, i64 {old}, i64 {new} acq_rel acquire")
        return value(f"zext i1 {value(f'extractvalue {{i64, i1}} {outcome}, 1')} to i64")


@frozen
class Record:
    """The address of some words that a subclass names, each with a `Field`."""

    words: ClassVar[int] = 0
    address: Word


class Field:
    """The next word of a `Record`."""

    def __set_name__(self, owner: type[Record], name: str) -> None:
        self.index = owner.words
        owner.words += 1

    @overload
    def __get__(self, record: None, owner: type) -> Self: ...
    @overload
    def __get__(self, record: Record, owner: type) -> Cell: ...
    def __get__(self, record: Record | None, owner: type) -> Self | Cell:
        return self if record is None else record.address[self.index]


class Routine:
    """A function from words to a word, written one statement at a time."""

    def __init__(self, name: str, arity: int) -> None:
        self.name = name
        self.arguments = [Word(self, f"%argument{index}") for index in range(arity)]
        self.declarations: dict[str, str] = {}  # of the symbols that it uses, by name
        self._numbers = itertools.count()
        self._allocations: list[str] = []
        self._body: list[str] = []
        self._loop_exits: list[str] = []

    def __str__(self) -> str:
        parameters = ", ".join(f"i64 {argument}" for argument in self.arguments)
        header = f"define i64 @{self.name}({parameters}) nounwind {{"
        return "\n".join([header, *self._allocations, *self._body, "ret i64 0", "}"])

    def write(self, instruction: str) -> None:
        self._body.append(instruction)

    def value(self, instruction: str) -> Word:
        """Write an instruction that has a result."""
        name = f"%{self._fresh_name()}"
        self.write(f"{name} = {instruction}")
        return Word(self, name)

    def allocate(self, words: int = 1, alignment: int = WORD_BYTES) -> Cell:
        """The first of some words on the stack."""
        name = f"%{self._fresh_name()}"
        self._allocations.append(f"{name} = alloca [{words} x i64], align {alignment}")
        return Cell(self, name)

    def allocate_here(self, words: Word) -> Word:
        """The address of a varying number of words on the stack. It must not be in a loop."""
        return Cell(self, self.value(f"alloca i64, i64 {words}").name).address

    def variable(self, initial: Operand) -> Cell:
        cell = self.allocate()
        cell.set(initial)
        return cell

    def symbol(self, name: str) -> Word:
        """The address of a variable or function that is defined elsewhere."""
        self.declarations[name] = f"@{name} = external global i64"
        return self.value(f"ptrtoint ptr @{name} to i64")

    def text(self, text: str) -> Word:
        """The address of a C string."""
        name, data = f"{self.name}.{self._fresh_name()}", text.encode() + b"\0"
        escaped = "".join(f"\\{byte:02x}" for byte in data)
        self.declarations[name] = f'@{name} = private constant [{len(data)} x i8] c"{escaped}"'
        return self.value(f"ptrtoint ptr @{name} to i64")

    def call(self, callee: str | Word, *arguments: Operand, returns: str = "i64") -> Word:
        """Call a function by name or address. `returns` is "i64", "i32" (a C int) or "void"."""
        if isinstance(callee, str):
            types = ", ".join("i64" for _ in arguments)
            self.declarations[callee] = f"declare {returns} @{callee}({types})"
        function = f"@{callee}" if isinstance(callee, str) else callee.as_pointer()
        call = f"call {returns} {function}({', '.join(f'i64 {word}' for word in arguments)})"
        if returns == "void":
            self.write(call)
            return Word(self, "poison")
        result = self.value(call)
        return result if returns == "i64" else self.value(f"zext {returns} {result} to i64")

    def give(self, result: Operand) -> None:
        """Return from the routine."""
        self._end_block(f"ret i64 {result}", self._fresh_name())

    @contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        """Run the block if the word is not zero."""
        then, after = self._fresh_name(), self._fresh_name()
        self._end_block(f"br i1 {condition.as_flag()}, label %{then}, label %{after}", then)
        yield
        self._end_block(f"br label %{after}", after)

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Repeat the block until it calls `leave`."""
        top, after = self._fresh_name(), self._fresh_name()
        self._end_block(f"br label %{top}", top)
        self._loop_exits.append(after)
        yield
        self._loop_exits.pop()
        self._end_block(f"br label %{top}", after)

    @contextmanager
    def count(self, start: Operand, stop: Word) -> Iterator[Word]:
        """Repeat the block for each index from `start` up to `stop`."""
        counter = self.variable(start)
        with self.loop():
            index = counter.get()
            self.leave_if(index >= stop)
            yield index
            counter.set(index + 1)

    def leave(self) -> None:
        """Jump out of the innermost loop."""
        self._end_block(f"br label %{self._loop_exits[-1]}", self._fresh_name())

    def leave_if(self, condition: Word) -> None:
        with self.when(condition):
            self.leave()

    def _end_block(self, terminator: str, next_label: str) -> None:
        self._body += [terminator, f"{next_label}:"]

    def _fresh_name(self) -> str:
        return f"n{next(self._numbers)}"


def module_text(*routines: Routine) -> str:
    """The LLVM module that defines these routines."""
    declarations = {name: text for each in routines for name, text in each.declarations.items()}
    for routine in routines:
        declarations.pop(routine.name, None)
    return "\n".join([*declarations.values(), *map(str, routines)])
