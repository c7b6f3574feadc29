"""Keeps caches true to the registry, which may change while other threads are filling them.

Emptying a cache is not enough: a value that was being worked out would land in it afterwards. So
each value is filed under the revision in which its work began, where no later call looks.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from anyfold.dtypes.names import table_lock

_Function = TypeVar("_Function", bound=Callable[..., Any])

_revision = 0
_listeners: list[Callable[[], object]] = []


def revision() -> int:
    """The number of changes so far. It stands still for whoever holds `table_lock`."""
    return _revision


def on_change(callback: Callable[[], object]) -> None:
    """Call `callback` after each registration that could change what an existing program means."""
    _listeners.append(callback)


def announce_change() -> None:
    global _revision
    with table_lock:
        _revision += 1
    for callback in _listeners:
        callback()


def cached_until_change(capacity: int | None) -> Callable[[_Function], _Function]:
    """`functools.lru_cache`, for a module's function that depends on what formats mean."""

    def decorate(function: _Function) -> _Function:
        cached = functools.lru_cache(capacity)(lambda _, /, *args, **kw: function(*args, **kw))
        on_change(cached.cache_clear)

        @functools.wraps(function)
        def current(*args: Any, **keywords: Any) -> Any:
            return cached(_revision, *args, **keywords)

        return cast(_Function, current)

    return decorate
