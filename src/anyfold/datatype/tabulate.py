"""Replacing the decode of a narrow format by a table of its results."""

from __future__ import annotations

from anyfold import ir
from anyfold.ir import Expr


def tabulate(decode: Expr, code: ir.Var, bits: int, target: ir.Target) -> Expr:
    return decode
