"""Replacing a function of one narrow code by something cheaper, found by trying every code.

That is a table of its results; or for a test such as `isnan`, a comparison of the code itself.
"""

from __future__ import annotations

import numpy as np

from anyfold import ir
from anyfold.datatype.costs import Entries, cost
from anyfold.ir import Expr
from anyfold.ir.evaluate import Evaluator

MAX_ENUMERATED_BITS = 16
"""A format up to this wide is studied by trying every code."""

_CHEAP = 4  # too little to be worth trying to beat


def tabulate(function: Expr, code: ir.Var, bits: int, target: ir.Target) -> Expr:
    """The cheapest equivalent of `function`, a lowered expression of the `bits`-bit `code`."""
    is_test = function.dtype.is_bool
    if code.dtype.bits > (MAX_ENUMERATED_BITS if is_test else 8):
        return function
    if is_cheap(function, code, target):
        return function
    codes = np.arange(1 << code.dtype.bits, dtype=code.dtype.numpy)
    evaluator = Evaluator({code: codes})
    values = np.broadcast_to(evaluator.run(function), codes.shape)
    if evaluator.failures:  # a table could not raise
        return function
    if is_test and (test := _range_test(values, code, bits)) is not None:
        return test
    if code.dtype.itemsize > 1:
        return function
    table = ir.lookup(_with_plain_nans(values, bits), code)
    return table if cost(table, target) < cost(function, target) else function


def is_cheap(function: Expr, code: ir.Var, target: ir.Target) -> bool:
    return cost(function, target) <= _CHEAP * code.dtype.itemsize


def _with_plain_nans(values: Entries, bits: int) -> Entries:
    """Each NaN takes its sign from the code's top bit, lest it spoil the table's symmetry."""
    if values.dtype.kind != "f":
        return values
    nans = np.where((np.arange(len(values)) >> (bits - 1)) & 1, -np.nan, np.nan)
    return np.where(np.isnan(values), nans.astype(values.dtype), values)


def _range_test(holds: Entries, code: ir.Var, bits: int) -> Expr | None:
    """A test of the code, with or without its top bit, if `holds` over one range of it."""
    if not holds.any():
        return ir.const(False)
    for length in (1 << bits, 1 << (bits - 1)):
        rows = holds.reshape(-1, length)
        members = np.flatnonzero(rows[0]).tolist()
        if np.all(rows == rows[0]) and members[-1] - members[0] == len(members) - 1:
            return (code & (length - 1)) - members[0] <= len(members) - 1
    return None
