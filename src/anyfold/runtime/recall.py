"""The machine code of a shortcut: it writes a key for a call, and runs the plan kept under it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from anyfold.ir.target import Target
from anyfold.ir.types import MAX_RANK
from anyfold.runtime import launcher, objects, system
from anyfold.runtime.launcher import Runner
from anyfold.runtime.routine import WORD_BYTES, Field, Operand, Record, Routine, Word

BUCKETS = 256

_KEY_WORDS = 512
_MOST_WORDS_AN_OBJECT = 3 + 2 * MAX_RANK
_ADDRESS, _NUMBER = range(2)  # a description starts with one of these, or with a type
_MIXER = 0x2545_F491_4F6C_DD1D
_TUPLE_FLAG = 1 << 26  # Py_TPFLAGS_TUPLE_SUBCLASS


class Entry(NamedTuple):
    key: bytes
    numbers: tuple[object, ...]  # for each, None if it is free, or else the value it is pinned to
    runner: Callable[..., Any]
    next: Entry | None  # in the same bucket
    named: list[object]  # held, so that the addresses in the key are not reused


class Table(NamedTuple):
    """A hash table. A dict would need a new integer for each lookup."""

    buckets: list[Entry | None]
    on_miss: Callable[..., Any]
    holder: type
    slots: tuple[str, ...]
    native: type = Runner  # the runners that `recall` executes itself; it calls others


def is_number(value: object) -> bool:
    """Whether a key has only the type of `value`, where that is an argument by itself."""
    if type(value) is int:
        return -(2**63) <= value < 2**63
    return type(value) is float or issubclass(type(value), np.generic)


def bucket_of(key: bytes) -> int:
    """A key starts with the number of its bucket."""
    return int.from_bytes(key[:WORD_BYTES], sys.byteorder)


@functools.cache
def address() -> int:
    imports = {"execute": launcher.library()["execute"]}
    return system.install(["recall"], write_recall, imports)["recall"]


class _Scan(Record):
    """A key in the making."""

    table = Field()
    met = Field()  # a list that gets each object; or null, as it is on the way to a hit
    key = Field()
    length = Field()
    arrays = Field()  # with room after them for the free numbers
    array_count = Field()
    numbers = Field()

    def put(self, *words: Operand) -> None:
        length = self.length.get()
        start = self.key.get()[length].address
        for position, word in enumerate(words):
            start[position].set(word)
        self.length.set(length + len(words))

    def meet(self, value: Word) -> None:
        code = self.address.routine
        with code.when(self.met.get()):
            self.fail_if(code.call("PyList_Append", self.met.get(), value, returns=system.C_INT))

    def fail_if(self, condition: Word) -> None:
        """Leave the key too long to use."""
        code = self.address.routine
        with code.when(condition):
            code.call("PyErr_Clear", returns="void")
            self.length.set(_KEY_WORDS)
            code.give(0)

    def require_room(self) -> None:
        self.fail_if(self.length.get() >= _KEY_WORDS - _MOST_WORDS_AN_OBJECT)

    def describe(self, value: Word) -> None:
        self.address.routine.call("describe", self.address, value)

    def run(self, runner: Word, count: Word) -> Word:
        """Call `runner` on the first `count` of `arrays`."""
        code, call = self.address.routine, (runner, self.arrays.get(), count)
        is_native = objects.Object(runner).type.get().equals(self.setting("native"))
        result = code.variable(0)
        with code.when(is_native):
            result.set(code.call("execute", *call))
        with code.when(is_native.equals(0)):
            result.set(code.call("PyObject_Vectorcall", *call, 0))
        return result.get()

    def match_numbers(self, wanted: Word) -> Word:
        """Add to `arrays` the free numbers, and give its length; or -1 if a pinned one differs."""
        code = self.address.routine
        count = code.variable(self.array_count.get())
        with code.count(0, objects.Sized(wanted).length.get()) as index:
            given, known = self.numbers.get()[index].get(), objects.item(wanted, index)
            with code.when(given.differs(known)):
                is_free = known.equals(code.symbol("_Py_NoneStruct"))
                with (
                    code.when(is_free.equals(0)),
                    code.when(_are_equal_ints(given, known).equals(0)),
                ):
                    count.set(-1)
                    code.leave()
                self.arrays.get()[count.get()].set(given)
                count.set(count.get() + is_free)
        return count.get()

    def setting(self, name: str) -> Word:
        return objects.item(self.table.get(), Table._fields.index(name))


def _are_equal_ints(a: Word, b: Word) -> Word:
    """They have one type. Other numbers may be equal and yet differ, as 0.0 and -0.0 do."""
    code = a.routine
    equal = code.variable(0)
    with code.when(objects.Object(a).type.get().equals(code.symbol("PyLong_Type"))):
        equal.set(code.call("PyLong_AsLongLong", a).equals(code.call("PyLong_AsLongLong", b)))
    return equal.get()


def _integer(value: Word) -> tuple[Word, Word]:
    """A Python int as a word, and whether it fits one."""
    code = value.routine
    overflow = code.variable(0)
    number = code.call("PyLong_AsLongLongAndOverflow", value, overflow.address)
    return number, overflow.get().equals(0)


def _is_number(value: Word) -> Word:
    """`is_number`, in machine code."""
    code, kind = value.routine, objects.Object(value).type.get()
    is_int = kind.equals(code.symbol("PyLong_Type"))
    answer = code.variable(kind.equals(code.symbol("PyFloat_Type")))
    with code.when(is_int):
        answer.set(_integer(value)[1])
    with code.when((is_int | answer.get() | kind.equals(code.symbol("PyArray_Type"))).equals(0)):
        scalar = code.symbol("PyGenericArrType_Type")
        answer.set(code.call("PyType_IsSubtype", kind, scalar, returns=system.C_INT))
    return answer.get()


def write_recall(target: Target) -> list[Routine]:
    return [_write_recall(), _write_scan(), _write_describe()]


def _write_recall() -> Routine:
    """The code of a builtin whose owner is a module, with a Table in its first slot."""
    code = Routine("recall", 4)
    owner, call = objects.Builtin(code.arguments[0]).owner.get(), objects.call_of(code)
    scan = _Scan(code.allocate(_Scan.words).address)
    key, arrays, numbers = (code.allocate(_KEY_WORDS).address for _ in range(3))
    scan.table.set((owner + ModuleType.__basicsize__)[0].get())
    scan.key.set(key)
    scan.arrays.set(arrays)
    scan.numbers.set(numbers)

    scan.met.set(0)
    size = code.call("scan", scan.address, *call)
    with code.when(size):
        entry = code.variable(objects.List(scan.setting("buckets")).items.get()[key[0].get()].get())

        def field(name: str) -> Word:
            return objects.item(entry.get(), Entry._fields.index(name))

        with code.loop():
            code.leave_if(entry.get().equals(code.symbol("_Py_NoneStruct")))
            with code.when(objects.Sized(field("key")).length.get().equals(size)):
                known = objects.contents(field("key"))
                differs = code.call("memcmp", key, known, size, returns=system.C_INT)
                with (
                    code.when(differs.equals(0)),
                    code.when((count := scan.match_numbers(field("numbers"))) >= 0),
                ):
                    # Another thread may clear the table while this one runs.
                    result = scan.run(runner := objects.hold(field("runner")), count)
                    objects.release(runner)
                    code.give(result)
            entry.set(field("next"))

    scan.met.set(met := code.call("PyList_New", 0))
    with code.when(met.equals(0)):
        code.give(0)
    size = code.call("scan", scan.address, *call)
    written = code.call("PyBytes_FromStringAndSize", key, size)
    with (
        code.when(written),
        code.when(code.call("PyList_Append", met, written, returns=system.C_INT).equals(0)),
    ):
        objects.release(written)
        code.give(objects.call_with(scan.setting("on_miss"), met, *call))
    objects.release(written)
    objects.release(met)
    return code


def _write_scan() -> Routine:
    """`scan(scan, arguments, count, keywords)` writes the key and gives its size, or else 0."""
    code = Routine("scan", 4)
    address, arguments, count, keywords = code.arguments
    scan = _Scan(address)
    scan.length.set(1)
    scan.array_count.set(0)
    scan.put(count)
    next_number = code.variable(scan.numbers.get())
    with code.count(0, count + objects.keyword_count(keywords)) as index:
        with code.when(index >= count):
            scan.describe(objects.item(keywords, index - count))
        scan.require_room()
        with code.when(is_a_number := _is_number(value := arguments[index].get())):
            scan.meet(value)
            scan.put(_NUMBER, objects.Object(value).type.get())
            next_number.get()[0].set(value)
            next_number.set(next_number.get() + WORD_BYTES)
        with code.when(is_a_number.equals(0)):
            scan.describe(value)
    key, length, mixed = scan.key.get(), scan.length.get(), code.variable(0)
    with code.when(length < _KEY_WORDS):
        with code.count(1, length) as index:
            mixed.set(mixed.get() * 33 + key[index].get())
        key[0].set(mixed.get() * _MIXER // (2**64 // BUCKETS))  # the top bits depend on all others
        code.give(length * WORD_BYTES)
    return code


def _write_describe() -> Routine:
    """`describe(scan, value)` adds to the key."""
    code = Routine("describe", 2)
    address, value = code.arguments
    scan, kind = _Scan(address), objects.Object(value).type.get()
    scan.require_room()
    scan.meet(value)

    with code.when(kind.equals(code.symbol("PyArray_Type"))):
        array = objects.Array(value)
        scan.meet(array.dtype.get())
        scan.arrays.get()[scan.array_count.get()].set(value)
        scan.array_count.set(scan.array_count.get() + 1)
        scan.put(kind, array.dtype.get(), rank := array.rank)
        with code.count(0, rank) as axis:
            scan.put(array.shape.get()[axis].get(), array.strides.get()[axis].get())
        code.give(0)

    with code.when(kind.equals(code.symbol("PyLong_Type"))):
        number, fits = _integer(value)
        with code.when(fits):
            scan.put(kind, number)
            code.give(0)

    with code.when(code.call("PyType_GetFlags", kind, returns=system.C_LONG) & _TUPLE_FLAG):
        scan.meet(kind)
        scan.put(kind, size := objects.Sized(value).length.get())
        with code.count(0, size) as index:
            scan.describe(objects.item(value, index))
        code.give(0)

    with code.when(kind.equals(scan.setting("holder"))):
        scan.put(kind)
        slots = scan.setting("slots")
        with code.count(0, objects.Sized(slots).length.get()) as index:
            part = code.call("PyObject_GetAttr", value, objects.item(slots, index))
            scan.fail_if(part.equals(0))
            scan.describe(part)
            objects.release(part)
        code.give(0)

    scan.put(_ADDRESS, value)
    return code
