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
_COST_OF_C_CALLS = 1000
_DIVISION_WEIGHT = 8
_CHEAPEST_TABLE = 8


def tabulate(function: Expr, code: ir.Var, bits: int, target: ir.Target) -> Expr:
    """The cheapest equivalent of `function`, a lowered expression of the `bits`-bit `code`."""
    if bits > MAX_TABULATED_BITS or function.dtype.is_bool:
        return function
    if cost(function, target) <= _CHEAPEST_TABLE:
        return function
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
    mirrors = (
        (codes - half, index & half - 1),  # sign and magnitude
        (2 * half - codes, ir.minimum(index, -index & 2 * half - 1)),  # two's complement
    )
    for partners, position in mirrors:
        if not _are_same(values[codes], -values[partners]):
            continue
        entry = ir.lookup(entries[:half], position)
        top = entry.dtype.bits - 1
        entry ^= (index & half).astype(entry.dtype) << top - (half.bit_length() - 1)
        # The code with only its sign set is -0 in some formats, and NaN in others.
        if position is mirrors[1][1] or not _are_same(values[half], -values[0]):
            entry = ir.where(index == half, int(entries[half]), entry)
        yield entry


def _are_same(a: _Array, b: _Array) -> bool:
    identical = (a == b) & (np.signbit(a) == np.signbit(b))
    return bool(np.all(identical | (np.isnan(a) & np.isnan(b))))


def cost(value: Expr, target: ir.Target) -> float:
    """A rough count of the instructions for `value`. Wider lanes take more registers."""
    return sum(_cost_of_node(node, target) for node in ir.walk(value) if isinstance(node, Expr))


def _cost_of_node(node: Expr, target: ir.Target) -> float:
    if isinstance(node, ir.Var | ir.IntImm | ir.FloatImm | ir.Reinterpret | ir.Let):
        return 0
    if isinstance(node, ir.Tuple | ir.TupleGetItem):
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
    one_by_one = 2 * target.vector_bytes
    if "avx512vbmi" in target.features:
        reach, steps = 128, 2
    elif target.is_arm:
        reach, steps = 64, 2
    elif "ssse3" in target.features or "avx2" in target.features:
        reach, steps = 16, 3  # a permute, and the steps that rebase its index and merge its result
    else:
        return one_by_one
    if node.index.dtype.itemsize > 1:
        return one_by_one
    entries = node.table.entries
    planes = entries.view(np.uint8).reshape(len(entries), -1)
    varying = int(np.any(planes != planes[0], axis=0).sum())
    interleaving = entries.itemsize * math.log2(entries.itemsize)
    return varying * math.ceil(len(entries) / reach) * steps + interleaving
