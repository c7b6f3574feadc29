"""Rough costs of lowered code, and from them the cheapest way to read a table.

A cost is a count of instructions, for as many elements as a vector register has bytes.
"""

from __future__ import annotations

import enum
import math
from typing import Any, TypeAlias

import numpy as np

from anyfold import ir
from anyfold.ir import Expr
from anyfold.ir.counts import ceil_power_of_two

Entries: TypeAlias = np.ndarray[Any, Any]

BYTE_VALUES = 256
SHUFFLE_REACH = 16
"""A byte shuffle, like an unpack, works on each group of this many bytes by itself."""

_FREE = (ir.Var, ir.IntImm, ir.FloatImm, ir.Reinterpret, ir.Let, ir.Tuple, ir.TupleGetItem)
_C_CALL = 1000
_DIVISION_WEIGHT = 8
_CONVERSION_WEIGHT = 2
_STEPS_PER_LOAD = 3  # take out the index, load, and put in the entry


class Reading(enum.Enum):
    """The ways to read a table."""

    ENTRIES = enum.auto()  # permute whole entries, held in registers
    PLANES = enum.auto()  # permute their first bytes, their second bytes and so on; then interleave
    LOADS = enum.auto()  # load each from memory


def cost(value: Expr, target: ir.Target) -> float:
    """The cost of a lowered expression. Wider lanes take more registers."""
    return sum(_cost_of_node(node, target) for node in ir.walk(value) if isinstance(node, Expr))


def _cost_of_node(node: Expr, target: ir.Target) -> float:
    if isinstance(node, _FREE):
        return 0
    if isinstance(node, ir.ExternCall):
        return _C_CALL
    if isinstance(node, ir.Lookup):
        return min(readings(node.table.entries, target).values())
    dtypes = [each.dtype for each in (node, *node.children()) if isinstance(each, Expr)]
    width = max(dtype.itemsize for dtype in dtypes)
    if isinstance(node, ir.Cast) and any(dtype.is_float for dtype in dtypes):
        return width * _CONVERSION_WEIGHT
    divides = isinstance(node, ir.Div | ir.Mod) or getattr(node, "name", None) in ("sqrt", "fmod")
    return width * (_DIVISION_WEIGHT if divides else 1)


def readings(entries: Entries, target: ir.Target) -> dict[Reading, float]:
    """The ways in which `target` can read this table, with their costs."""
    costs = {Reading.LOADS: float(_STEPS_PER_LOAD * target.vector_bytes)}
    if len(entries) > BYTE_VALUES:
        return costs
    entries, size = one_period(entries), entries.itemsize
    if reach := entry_reach(size, target):
        rows = math.ceil(len(entries) / reach)
        # Widen the index, permute each row, and choose among the rows.
        costs[Reading.ENTRIES] = size * ((size > 1) + 2 * rows - 1 + math.log2(rows))
        costs[Reading.ENTRIES] *= 2 if (size, target.vector_bytes) == (8, 32) else 1  # by halves
    if target.permute_reach:
        planes = [one_period(plane) for plane in byte_planes(entries)]
        costs[Reading.PLANES] = sum(_cost_of_plane(plane, target) for plane in planes)
        costs[Reading.PLANES] += _cost_of_interleaving([len(plane) > 1 for plane in planes])
    return costs


def _cost_of_plane(plane: Entries, target: ir.Target) -> float:
    if len(plane) == 1:
        return 0
    if top_bit_flips(plane, target):
        return _cost_of_plane(one_period(plane[: len(plane) // 2]), target) + 1
    steps = math.ceil(len(plane) / target.permute_reach)
    if entry_reach(1, target):
        return 2 * steps - 1
    # A shuffle costs by the rows that it reads. Then its index is rebased, and its result merged.
    return math.ceil(len(plane) / SHUFFLE_REACH) + 2 * steps - 1


def _cost_of_interleaving(varies: list[bool]) -> int:
    if len(varies) == 1 or not any(varies):
        return 0
    half = len(varies) // 2
    return len(varies) + _cost_of_interleaving(varies[:half]) + _cost_of_interleaving(varies[half:])


def entry_reach(itemsize: int, target: ir.Target) -> int:
    """How many entries of this size one permute chooses among; 0 if there is no such permute."""
    if ("avx512vbmi" if itemsize == 1 else "avx512bw") in target.features:
        return 2 * target.vector_bytes // itemsize
    return target.vector_bytes // 4 if itemsize >= 4 and "avx2" in target.features else 0


def one_period(entries: Entries) -> Entries:
    """The fewest entries, a power of two, that give the table when they are repeated."""
    padding = ceil_power_of_two(len(entries)) - len(entries)
    entries = np.append(entries, entries[-1:].repeat(padding))
    while (half := len(entries) // 2) and entries[:half].tobytes() == entries[half:].tobytes():
        entries = entries[:half]
    return entries


def byte_planes(entries: Entries) -> Entries:
    """Row k holds byte k of every entry."""
    return entries.view(np.uint8).reshape(len(entries), -1).T


def top_bit_flips(plane: Entries, target: ir.Target) -> int:
    """The bits by which each byte of a long plane's second half differs from the first, or 0.

    The sign of a float's code does that to the top byte of its value, so half the plane will do.
    """
    if len(plane) <= (entry_reach(1, target) or SHUFFLE_REACH):
        return 0
    flips = np.bitwise_xor(*plane.reshape(2, -1))
    return int(flips[0]) if flips.min() == flips.max() else 0
