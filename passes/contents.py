"""Which classes of node a program holds, so that a pass with nothing to do can say so at once."""

from __future__ import annotations

import functools

from anyfold import ir


@functools.lru_cache(maxsize=1)  # passes with nothing to do ask about one object in turn
def _classes(function: ir.Function) -> frozenset[type]:
    return frozenset(map(type, ir.walk(function)))


def contains(function: ir.Function, *classes: type) -> bool:
    return any(issubclass(each, classes) for each in _classes(function))
