"""Python's and NumPy's objects, as routines see them. Both keep these layouts stable."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from anyfold.runtime.routine import WORD_BYTES, Field, Operand, Record, Routine, Word

_TAKES_TUPLE_AND_DICT = 0x3  # METH_VARARGS | METH_KEYWORDS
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


class Builtin(Object):
    definition = Field()
    owner = Field()
    module = Field()
    weak_references = Field()
    vectorcall = Field()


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


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _definition(name: str, doc: str) -> int:
    """It is never freed, because builtins read theirs even as they are collected."""
    call = address_of("PyObject_Call")
    definition = _PyMethodDef(name.encode(), call, _TAKES_TUPLE_AND_DICT, doc.encode())
    keep_forever(definition)
    return ctypes.addressof(definition)


def builtin(owner: object, name: str, doc: str = "", module: str = __name__) -> Callable[..., Any]:
    """A builtin that calls `owner`, until it is redirected."""
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)
    make = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., Any] = make(_definition(name, doc), owner, module)
    return function


def redirect(function: Callable[..., Any], address: int) -> None:
    """Have a builtin run the routine at `address`, which reads its `call_of`, and keep its hash."""
    place = id(function) + Builtin.vectorcall.index * WORD_BYTES
    ctypes.c_void_p.from_address(place).value = address


def call_of(code: Routine) -> tuple[Word, Word, Word]:
    """The arguments, count and keywords of a routine that Python calls. It gives null to raise."""
    _, arguments, count, keywords = code.arguments
    return arguments, count & sys.maxsize, keywords  # the top bit is a flag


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
