"""Answers a call that is like an earlier one without running any Python.

On a thousand elements, choosing the plan in Python takes ten times as long as running it. So a
JIT-made builtin writes a key for the arguments, finds the plan under it, and runs it on the arrays
that it met on the way. The key has an array's dtype, shape and strides, the items of tuples, the
integers in those, and the address of anything else. Of an argument that is a number it has only the
type, since a plan may serve for any value. Only a plan that needs more than the arrays, such as
numbers or a copy into `out`, goes through a little Python.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from types import MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from anyfold import datatype
from anyfold.datatype.revisions import revision
from anyfold.dtypes.names import table_lock
from anyfold.runtime import objects, recall
from anyfold.runtime.recall import Entry, Table

CAPACITY = 1024

_all_shortcuts: weakref.WeakSet[Shortcuts] = weakref.WeakSet()


class Call(NamedTuple):
    """A call whose value is `runner(*operands)`."""

    runner: Callable[..., Any]
    operands: Sequence[Any]

    def run(self) -> Any:
        return self.runner(*self.operands)


class Shortcuts(ModuleType):
    """Its `builtin` gives what `prepare` does, except that a Call is run, and remembered.

    A number that `prepare` passes on, as the same object, is *free*: the Call serves for any value
    of it. Others are *pinned* to their values. So the Call must depend only on the key and on
    pinned numbers, and an operand that `prepare` works out must be a new object, as a small int is
    not. Instances of `holder` are described by the contents of their `slots`.

    It is a module because a builtin that belongs to anything else prints and pickles as a method.
    """

    __slots__ = ("_table",)  # the first word after a module's own, where `recall` looks

    def __init__(
        self,
        prepare: Callable[..., Any],
        holder: type,
        slots: Sequence[str],
        name: str = "call",
        doc: str = "",
    ) -> None:
        super().__init__("shortcuts")
        # The builtin borrows their values, which a property would not keep alive.
        assert all(type(getattr(holder, slot)) is MemberDescriptorType for slot in slots)
        self._prepare, self._count = prepare, 0
        self._table = Table([None] * recall.BUCKETS, self._on_miss, holder, tuple(slots))
        self.builtin = objects.builtin(self, name, doc, prepare.__module__)
        _all_shortcuts.add(self)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        """The builtin's first call, which is the time to compile it."""
        objects.redirect(self.builtin, recall.address())
        return self.builtin(*args, **keywords)

    def __len__(self) -> int:
        return self._count

    def clear(self) -> None:
        self._table.buckets[:], self._count = [None] * recall.BUCKETS, 0

    def _on_miss(self, met: list[Any], /, *args: Any, **keywords: Any) -> Any:
        """`met` lists each object that the key describes, and then the key."""
        began_in, call = revision(), self._prepare(*args, **keywords)
        if type(call) is not Call:
            return call
        key, buckets, opened = met.pop(), self._table.buckets, (np.ndarray, self._table.holder)
        named = [x for x in met if type(x) not in opened and not isinstance(x, tuple)]
        if not (key and _cannot_change(named)):
            return call.run()
        numbers = list(filter(recall.is_number, (*args, *keywords.values())))
        # A number that was given twice may be an operand in one place and a setting in the other.
        free = [x for x in numbers if _times(x, met) == _times(x, call.operands) == 1]
        if runner := _repeater(call, met, free, keywords):
            wanted = tuple([None if _times(x, free) else x for x in numbers])
            with table_lock:  # so a change is either seen here, or clears the entry later
                if self._count >= CAPACITY:
                    self.clear()
                if revision() == began_in:
                    bucket = recall.bucket_of(key)
                    buckets[bucket] = Entry(key, wanted, runner, buckets[bucket], named)
                    self._count += 1
        return call.run()


def _repeater(
    call: Call, met: list[Any], numbers: list[Any], keywords: dict[str, Any]
) -> Callable[..., Any] | None:
    """What repeats `call`, given the arrays met and then `numbers`. None if that is not known."""
    found = [x for x in met if type(x) is np.ndarray] + numbers
    runner, operands = call
    if len(found) == len(operands) and all(map(operator.is_, found, operands)):
        # One array under two keywords does not show which of them comes first.
        by_name = next((met[k:] for k, x in enumerate(met) if type(x) is str and x in keywords), [])
        return runner if _are_distinct([x for x in by_name if type(x) is np.ndarray]) else None
    # An array that the runner does not take, such as an axis, was read for values that no key has.
    if _missing(found, operands):
        return None
    # The other operands must be constants, made from numbers that cannot differ.
    made = _missing(operands, found)
    if not (_are_distinct(found) and all(map(_is_a_constant, made))):
        return None
    place = {id(x): k for k, x in enumerate((*found, *made))}
    order = [place[id(x)] for x in operands]
    return lambda *given: runner(*map((given + made).__getitem__, order))


def _missing(values: Sequence[Any], among: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([x for x in values if not _times(x, among)])


def _times(value: Any, among: Sequence[Any]) -> int:
    return sum([value is each for each in among])


def _is_a_constant(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.ndim == 0 and value.flags.owndata
    return recall.is_number(value)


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
