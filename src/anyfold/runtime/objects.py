"""Python's and NumPy's objects, as routines see them. Both keep these layouts stable."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from anyfold.runtime.routine import WORD_BYTES, Field, Operand, Record, Routine, Word

_FASTCALL_WITH_KEYWORDS = 0x82
_NUMPY_API = {
    "PyArray_Type": 2,
    "PyGenericArrType_Type": 10,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
}


class Object(Record):
    words = object.__basicsize__ // WORD_BYTES - 1  # the header ends with the type
    type = Field()


class Sized(Object):
    """A tuple, a list or bytes."""

    length = Field()


class List(Sized):
    items = Field()


class Array(Object):
    data = Field()
    padded_rank = Field()  # a C int
    shape = Field()
    strides = Field()
    base = Field()
    dtype = Field()

    @property
    def rank(self) -> Word:
        return self.padded_rank.get() & 0xFFFF_FFFF


def address_of(name: str) -> int:
    """The address of a function or variable of CPython's C API, or of NumPy's."""
    if name not in _NUMPY_API:
        return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    signature = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p
    )
    table = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(
        _multiarray_umath._ARRAY_API, None
    )
    return int(table[_NUMPY_API[name]])


def keep_forever(value: object) -> None:
    """Keep an object alive even while the interpreter takes its modules apart."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


class Definition(ctypes.Structure):
    """A PyMethodDef. Its C `function(self, arguments, count, keywords)` returns null to raise."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )

    def builtin(self, owner: object = None, module: str | None = None) -> Callable[..., Any]:
        """A builtin whose `function` gets `owner` for its self."""
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)
        make = signature(("PyCFunction_NewEx", ctypes.pythonapi))
        function: Callable[..., Any] = make(ctypes.addressof(self), owner, module)
        return function


@functools.cache
def define(name: str, address: int, doc: str = "") -> Definition:
    """It is never freed, because builtins read theirs even as they are collected."""
    definition = Definition(name.encode(), address, _FASTCALL_WITH_KEYWORDS, doc.encode())
    keep_forever(definition)
    return definition


def hold(value: Word) -> Word:
    value.routine.call("Py_IncRef", value, returns="void")
    return value


def release(value: Word) -> None:
    """Give up a reference, unless it is null."""
    value.routine.call("Py_DecRef", value, returns="void")


def item(values: Word, index: Operand) -> Word:
    """An item of a tuple, borrowed."""
    return (values + tuple.__basicsize__)[index].get()


def contents(data: Word) -> Word:
    """The address of what is in a `bytes`."""
    return data + (bytes.__basicsize__ - 1)  # which counts a final zero


def keyword_count(keywords: Word) -> Word:
    """How many names a call has in `keywords`, a tuple or null."""
    count = keywords.routine.variable(0)
    with keywords.routine.when(keywords):
        count.set(Sized(keywords).length.get())
    return count.get()


def call_with(
    function: Word, first: Word, others: Word, count: Word, keywords: Word | None = None
) -> Word:
    """`function(first, *others[:count])`. It takes over `first`, which is null after an error.

    The values of any `keywords` follow in `others`.
    """
    code = function.routine
    result = code.variable(0)
    with code.when(first):
        given = count if keywords is None else count + keyword_count(keywords)
        arguments = code.allocate_here(given + 1)
        arguments[0].set(first)
        code.call("memcpy", arguments[1].address, others, given * WORD_BYTES)
        names = 0 if keywords is None else keywords
        result.set(code.call("PyObject_Vectorcall", function, arguments, count + 1, names))
        release(first)
    return result.get()


def set_error(code: Routine, error: type[Exception], message: str) -> None:
    """Set a built-in Python exception. The thread must hold the GIL."""
    error_class = code.symbol(f"PyExc_{error.__name__}")[0].get()
    code.call("PyErr_SetString", error_class, code.text(message), returns="void")
