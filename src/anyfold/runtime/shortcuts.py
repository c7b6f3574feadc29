"""Answers a call that is like an earlier one without running any Python.

On a thousand elements, choosing the plan in Python takes ten times as long as running it. So a
JIT-made builtin writes a key for the arguments, finds the plan under it, and runs it on the arrays
that it met on the way. The key has an array's dtype, shape and strides, an integer's value, the
items of tuples and dicts, and the address of anything else. Only a plan that needs more than those
arrays in that order, such as numbers or a copy into `out`, goes through a little Python.
"""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from types import MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from anyfold import datatype
from anyfold.datatype.revisions import revision
from anyfold.dtypes.names import table_lock
from anyfold.ir.target import Target
from anyfold.ir.types import MAX_RANK
from anyfold.runtime import launcher, objects, system
from anyfold.runtime.launcher import Runner
from anyfold.runtime.routine import WORD_BYTES, Field, Operand, Record, Routine, Word

CAPACITY = 1024

_KEY_WORDS = 512
_MOST_WORDS_AN_OBJECT = 3 + 2 * MAX_RANK
_MIXER = 0x2545_F491_4F6C_DD1D
_TUPLE_FLAG = 1 << 26  # Py_TPFLAGS_TUPLE_SUBCLASS

_all_shortcuts: weakref.WeakSet[Shortcuts] = weakref.WeakSet()


class Call(NamedTuple):
    """A call whose value is `runner(*arrays)`."""

    runner: Callable[..., Any]
    arrays: Sequence[Any]

    def run(self) -> Any:
        return self.runner(*self.arrays)


class _Table(NamedTuple):
    """What the builtin is given before the arguments."""

    entries: dict[int, _Entry]  # by the first word of the key, which is a hash of the rest
    on_miss: Callable[..., Any]
    holder: type
    slots: tuple[str, ...]
    native: type = Runner  # the runners that it executes itself; it calls others


class _Entry(NamedTuple):
    key: bytes
    runner: Callable[..., Any]
    named: list[object]  # held, so that the addresses in the key are not reused


class Shortcuts:
    """`call(*args)` gives what `prepare(*args)` does, except that a Call is run, and remembered.

    Which Call it is must depend only on what the key covers. Instances of `holder` are described by
    the contents of their `slots`.
    """

    def __init__(self, prepare: Callable[..., Any], holder: type, slots: Sequence[str]) -> None:
        # The builtin borrows their values, which a property would not keep alive.
        assert all(type(getattr(holder, name)) is MemberDescriptorType for name in slots)
        self._prepare = prepare
        self._table = _Table({}, self._on_miss, holder, tuple(slots))
        self.call: functools.partial[Any] = functools.partial(self._first_call)
        _all_shortcuts.add(self)

    def __len__(self) -> int:
        return len(self._table.entries)

    def clear(self) -> None:
        self._table.entries.clear()

    def _first_call(self, *args: Any) -> Any:
        """Compile the builtin, and point `call` at it in place, for whoever holds that already."""
        self.call.__setstate__((_recall(), (self._table,), {}, None))  # type: ignore[attr-defined]
        return self.call(*args)

    def _on_miss(self, met: list[Any], *args: Any) -> Any:
        """`met` lists each object that the key describes, and then the key."""
        began_in, call = revision(), self._prepare(*args)
        if type(call) is not Call:
            return call
        key, entries = met.pop(), self._table.entries
        opened = np.ndarray, dict, self._table.holder
        named = [x for x in met if type(x) not in opened and not isinstance(x, tuple)]
        if key and _cannot_change(named) and (runner := _on_arrays_met(call, met)):
            if len(entries) >= CAPACITY:
                entries.clear()
            number = int.from_bytes(key[:WORD_BYTES], sys.byteorder, signed=True)
            with table_lock:  # so a change is either seen here, or clears the entry later
                if revision() == began_in:
                    entries[number] = _Entry(key, runner, named)
        return call.run()


def _on_arrays_met(call: Call, met: list[Any]) -> Callable[..., Any] | None:
    """What repeats `call`, given the arrays that the builtin meets. None if that is not known."""
    found = [x for x in met if type(x) is np.ndarray]
    runner, arrays = call
    if len(found) == len(arrays) and all(map(operator.is_, found, arrays)):
        # One array under two keywords does not show which of them comes first.
        keywords = next((met[k:] for k, x in enumerate(met) if type(x) is dict), [])
        return runner if _are_distinct([x for x in keywords if type(x) is np.ndarray]) else None
    # An array that the runner does not take, such as an axis, was read for values that no key has.
    if _missing(found, arrays):
        return None
    # Those that were not met must have been made from numbers, which the key covers.
    made = _missing(arrays, found)
    if not (_are_distinct(found) and all(map(_is_a_number_held, made))):
        return None
    place = {id(x): k for k, x in enumerate((*found, *made))}
    order = [place[id(x)] for x in arrays]
    return lambda *given: runner(*map((given + made).__getitem__, order))


def _missing(values: Sequence[Any], among: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([x for x in values if not any(x is each for each in among)])


def _is_a_number_held(value: Any) -> bool:
    return type(value) is np.ndarray and value.ndim == 0 and value.flags.owndata


def _are_distinct(values: list[Any]) -> bool:
    return len(set(map(id, values))) == len(values)


def _cannot_change(values: list[Any]) -> bool:
    try:
        hash(tuple(values))
    except TypeError:
        return False
    return not any(hasattr(type(x), "__array__") and not isinstance(x, np.generic) for x in values)


def _clear_all() -> None:
    for shortcuts in list(_all_shortcuts):
        shortcuts.clear()


datatype.on_change(_clear_all)


@functools.cache
def _recall() -> Callable[..., Any]:
    library = system.install(["recall"], write_recall, {"execute": launcher.library()["execute"]})
    return objects.builtin("recall", library["recall"])


class _Scan(Record):
    """A key in the making."""

    table = Field()
    met = Field()  # a list that gets each object; or null, as it is on the way to a hit
    key = Field()
    length = Field()
    arrays = Field()
    array_count = Field()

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

    def describe(self, value: Word) -> None:
        self.address.routine.call("describe", self.address, value)

    def run(self, runner: Word) -> Word:
        """Call `runner` on the arrays."""
        code, call = self.address.routine, (runner, self.arrays.get(), self.array_count.get())
        is_native = objects.Object(runner).type.get().equals(self.setting("native"))
        result = code.variable(0)
        with code.when(is_native):
            result.set(code.call("execute", *call))
        with code.when(is_native.equals(0)):
            result.set(code.call("PyObject_Vectorcall", *call, 0))
        return result.get()

    def setting(self, name: str) -> Word:
        return objects.item(self.table.get(), _Table._fields.index(name))


def write_recall(target: Target) -> list[Routine]:
    return [_write_recall(), _write_scan(), _write_describe()]


def _write_recall() -> Routine:
    """The builtin `recall(table, *args)`."""
    code = Routine("recall", 3)
    _, arguments, count = code.arguments
    scan = _Scan(code.allocate(_Scan.words).address)
    key, arrays = (code.allocate(_KEY_WORDS).address for _ in range(2))
    scan.table.set(arguments[0].get())
    scan.key.set(key)
    scan.arrays.set(arrays)

    scan.met.set(0)
    size = code.call("scan", scan.address, arguments, count)
    with code.when(size):
        number = code.call("PyLong_FromLongLong", key[0].get())
        with code.when(number.equals(0)):
            code.give(0)
        entry = code.call("PyDict_GetItemWithError", scan.setting("entries"), number)
        objects.release(number)
        with code.when(entry):
            known = objects.item(entry, _Entry._fields.index("key"))
            with code.when(code.call("PyBytes_Size", known).equals(size)):
                words = code.call("PyBytes_AsString", known)
                with code.when(
                    code.call("memcmp", key, words, size, returns=system.C_INT).equals(0)
                ):
                    # Another thread may clear the table while this one runs.
                    runner = objects.hold(objects.item(entry, _Entry._fields.index("runner")))
                    result = scan.run(runner)
                    objects.release(runner)
                    code.give(result)

    scan.met.set(met := code.call("PyList_New", 0))
    with code.when(met.equals(0)):
        code.give(0)
    size = code.call("scan", scan.address, arguments, count)
    written = code.call("PyBytes_FromStringAndSize", key, size)
    with (
        code.when(written),
        code.when(code.call("PyList_Append", met, written, returns=system.C_INT).equals(0)),
    ):
        objects.release(written)
        code.give(objects.call_with(scan.setting("on_miss"), met, arguments[1].address, count - 1))
    objects.release(written)
    objects.release(met)
    return code


def _write_scan() -> Routine:
    """`scan(scan, arguments, count)` writes the key. It gives its bytes, or 0 if it is too long."""
    code = Routine("scan", 3)
    address, arguments, count = code.arguments
    scan = _Scan(address)
    scan.length.set(1)
    scan.array_count.set(0)
    with code.count(1, count) as index:
        scan.describe(arguments[index].get())
    key, length, mixed = scan.key.get(), scan.length.get(), code.variable(0)
    with code.when(length < _KEY_WORDS):
        with code.count(1, length) as index:
            mixed.set((mixed.get() + key[index].get()) * _MIXER)
        key[0].set(mixed.get())
        code.give(length * WORD_BYTES)
    return code


def _write_describe() -> Routine:
    """`describe(scan, value)` adds to the key. Each description starts with a type, or with 0."""
    code = Routine("describe", 2)
    address, value = code.arguments
    scan, kind = _Scan(address), objects.Object(value).type.get()
    scan.fail_if(scan.length.get() >= _KEY_WORDS - _MOST_WORDS_AN_OBJECT)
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
        number = code.call("PyLong_AsLongLongAndOverflow", value, code.allocate().address)
        with code.when(number.differs(-1)):  # which it is on overflow too
            scan.put(kind, number)
            code.give(0)

    with code.when(kind.equals(code.symbol("PyDict_Type"))):
        scan.put(kind, size := code.call("PyDict_Size", value))
        position, name, content = (code.variable(0) for _ in range(3))
        with code.count(0, size):
            cells = position.address, name.address, content.address
            code.call("PyDict_Next", value, *cells, returns=system.C_INT)
            scan.describe(name.get())
            scan.describe(content.get())
        code.give(0)

    with code.when(code.call("PyType_GetFlags", kind, returns=system.C_LONG) & _TUPLE_FLAG):
        scan.meet(kind)
        scan.put(kind, size := code.call("PyTuple_Size", value))
        with code.count(0, size) as index:
            scan.describe(objects.item(value, index))
        code.give(0)

    with code.when(kind.equals(scan.setting("holder"))):
        scan.put(kind)
        slots = scan.setting("slots")
        with code.count(0, code.call("PyTuple_Size", slots)) as index:
            part = code.call("PyObject_GetAttr", value, objects.item(slots, index))
            scan.fail_if(part.equals(0))
            scan.describe(part)
            objects.release(part)
        code.give(0)

    scan.put(0, value)
    return code
