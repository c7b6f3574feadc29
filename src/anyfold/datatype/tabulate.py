"""Replacing a function of one narrow code by a table of its results, where that is cheaper.

A backend reads a small table by byte permutes, whose number grows with the entries and with the
bytes of an entry that vary. So the candidates keep floats in 16 bits where that loses nothing, and
hold only the positive half of a table that is symmetric.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from anyfold import ir
from anyfold.dtypes import DataType, float16, float32, uint16, uint32
from anyfold.ir import Expr
from anyfold.ir.evaluate import Evaluator

MAX_TABULATED_BITS = 8

_Array: TypeAlias = np.ndarray[Any, Any]

# Costs are in instructions, for as many elements as a vector register has bytes.
_FREE = (ir.Var, ir.IntImm, ir.FloatImm, ir.Reinterpret, ir.Let, ir.Tuple, ir.TupleGetItem)
_COST_OF_C_CALLS = 1000
_DIVISION_WEIGHT = 8
_STEPS_PER_PERMUTE = 3  # it, and those that rebase its index and merge its result
_COST_OF_WIDENING = 6


def tabulate(function: Expr, code: ir.Var, bits: int, target: ir.Target) -> Expr:
    """The cheapest equivalent of `function`, a lowered expression of the `bits`-bit `code`."""
    if bits > MAX_TABULATED_BITS or function.dtype.is_bool:
        return function
    if cost(function, target) <= _cost_of_table(1 << bits - 1, 1, target) + _COST_OF_WIDENING:
        return function  # even half a table of bytes would lose
    codes = np.arange(1 << bits, dtype=np.uint8)
    evaluator = Evaluator({code: codes})
    values = np.broadcast_to(evaluator.run(function), codes.shape)
    if evaluator.failures:  # a table could not raise
        return function
    index = code if bits == code.dtype.bits else code & (1 << bits) - 1
    candidates = [function]
    for entries, finish in _entry_forms(values, function.dtype, target):
        candidates.append(finish(ir.lookup(entries, index)))
        if function.dtype.is_float:
            candidates.extend(map(finish, _halved(values, entries, index)))
    return min(candidates, key=lambda candidate: cost(candidate, target))


def _entry_forms(
    values: _Array, dtype: DataType, target: ir.Target
) -> Iterator[tuple[_Array, Callable[[Expr], Expr]]]:
    """Ways to store `values` as unsigned integers, each with the way back."""
    if not dtype.is_float:
        yield values, lambda entry: entry
        return
    with np.errstate(all="ignore"):
        values = np.where(np.isnan(values), dtype.numpy.type(np.nan), values)
        single, half = values.astype(np.float32), values.astype(np.float16)
    yield values.view(dtype.unsigned.numpy), lambda entry: ir.reinterpret(entry, dtype)
    if dtype is float16 or not np.array_equal(single, values, equal_nan=True):
        return

    def widen(word: Expr) -> Expr:
        return ir.reinterpret(word, float32).astype(dtype)

    words = single.view(np.uint32)
    yield words, widen
    if not np.any(words % (1 << uint16.bits)):
        tops = (words >> uint16.bits).astype(np.uint16)
        yield tops, lambda entry: widen(entry.astype(uint32) << uint16.bits)
    if target.converts_float16 and np.array_equal(half, values, equal_nan=True):
        yield (
            half.view(np.uint16),
            lambda entry: widen(ir.reinterpret(entry, float16).astype(float32)),
        )


def _halved(values: _Array, entries: _Array, index: Expr) -> Iterator[Expr]:
    """Lookups in the first half of `entries`, if the second half holds the same values negated."""
    half = len(values) // 2
    codes = np.arange(half + 1, 2 * half)
    # The code with only its sign set may be -0. Otherwise it has no partner, and is a special case.
    has_minus_zero = _are_same(values[half], -values[0])
    sign_magnitude = (codes - half, index & half - 1, has_minus_zero)
    twos_complement = (2 * half - codes, ir.minimum(index, -index & 2 * half - 1), False)
    for partners, position, covers_all in (sign_magnitude, twos_complement):
        if not _are_same(values[codes], -values[partners]):
            continue
        entry = ir.lookup(entries[:half], position)
        top = entry.dtype.bits - 1
        entry ^= (index & half).astype(entry.dtype) << top - (half.bit_length() - 1)
        yield entry if covers_all else ir.where(index == half, int(entries[half]), entry)


def _are_same(a: _Array, b: _Array) -> bool:
    identical = (a == b) & (np.signbit(a) == np.signbit(b))
    return bool(np.all(identical | (np.isnan(a) & np.isnan(b))))


def cost(value: Expr, target: ir.Target) -> float:
    """A rough count of the instructions for `value`. Wider lanes take more registers."""
    return sum(_cost_of_node(node, target) for node in ir.walk(value) if isinstance(node, Expr))


def _cost_of_node(node: Expr, target: ir.Target) -> float:
    if isinstance(node, _FREE):
        return 0
    if isinstance(node, ir.ExternCall):
        return _COST_OF_C_CALLS
    if isinstance(node, ir.Lookup):
        return _cost_of_lookup(node, target)
    operands = [child for child in node.children() if isinstance(child, Expr)]
    width = max(each.dtype.itemsize for each in (node, *operands))
    divides = isinstance(node, ir.Div | ir.Mod) or getattr(node, "name", None) in ("sqrt", "fmod")
    return width * (_DIVISION_WEIGHT if divides else 1)


def _cost_of_lookup(node: ir.Lookup, target: ir.Target) -> float:
    entries = node.table.entries
    planes = entries.view(np.uint8).reshape(len(entries), -1)
    varying = int(np.any(planes != planes[0], axis=0).sum())
    interleaving = entries.itemsize * math.log2(entries.itemsize)
    return _cost_of_table(len(entries), varying, target) + interleaving


def _cost_of_table(length: int, varying_bytes: int, target: ir.Target) -> float:
    if not target.permute_reach:
        return _STEPS_PER_PERMUTE * target.vector_bytes  # much the same steps, for each element
    return varying_bytes * math.ceil(length / target.permute_reach) * _STEPS_PER_PERMUTE
