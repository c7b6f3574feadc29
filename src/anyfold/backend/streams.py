"""Finds the loops that read their way through arrays, and takes their offsets apart.

    (row * stride) + ((start + ((k * 32) + 16)) * 4)        fixed     (row * stride) + (start * 4)
                                                            moving    (k * 32) * 4
                                                            constant  64

Only in these loops is it worth LLVM's time to turn offsets into running pointers. It is quick to
do so if the fixed parts are worked out beforehand, and it cannot see how.
"""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from anyfold import ir
from anyfold.ir.writer import Index, plus, times


class Parts(NamedTuple):
    """They add up to an offset."""

    fixed: Index = 0
    moving: Index = 0
    constant: int = 0


def streams_of(loop: ir.For, arrays: Set[ir.Var]) -> dict[ir.Load | ir.Store, Parts]:
    """The accesses that move, if `loop` is innermost and reads `arrays` or looks `ahead`.

    A loop whose masks change from round to round is a mere tail, and has none.
    """
    split, accesses = _Split(loop.var), list[ir.Load | ir.Store]()
    for statement in ir.walk(loop.body, lambda node: isinstance(node, ir.Block | ir.IfThen)):
        if isinstance(statement, ir.For):
            return {}
        if isinstance(statement, ir.Bind | ir.Allocate):
            split.remember(statement.var, Parts(moving=statement.var))
        access = statement.value if isinstance(statement, ir.Bind) else statement
        if isinstance(access, ir.Load | ir.Store) and not split.moves(access.pointer):
            accesses.append(access)
    loads = (access for access in accesses if isinstance(access, ir.Load))
    reads = (load for load in loads if load.pointer in arrays or load.ahead is not None)
    if all(load.active is not None and split.moves(load.active) for load in reads):
        return {}
    return {access: split(access.offset) for access in accesses if split.moves(access.offset)}


class _Split(ir.ExprFunctor):
    """Gives the Parts of an integer."""

    def __init__(self, counter: ir.Var) -> None:
        self.remember(counter, Parts(moving=counter))

    def moves(self, node: ir.Node) -> bool:
        return isinstance(self(node).moving, ir.Expr)

    def visit_var(self, node: ir.Var) -> Parts:
        return Parts(fixed=node)

    def visit_int_imm(self, node: ir.IntImm) -> Parts:
        return Parts(constant=node.value)

    def visit_expr(self, node: ir.Expr) -> Parts:
        return Parts(moving=node) if any(map(self.moves, node.children())) else Parts(fixed=node)

    def visit_add(self, node: ir.Add) -> Parts:
        a, b = self(node.a), self(node.b)
        return Parts(plus(a.fixed, b.fixed), plus(a.moving, b.moving), a.constant + b.constant)

    def visit_mul(self, node: ir.Mul) -> Parts:
        fixed, moving, constant = self(node.a)
        if isinstance(node.b, ir.IntImm):
            factor = node.b.value
            return Parts(times(fixed, factor), times(moving, factor), constant * factor)
        if self.moves(node.a) and not self.moves(node.b):
            return Parts(times(plus(fixed, constant), node.b), times(moving, node.b))
        return self.visit_expr(node)
