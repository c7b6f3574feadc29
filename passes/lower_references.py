"""Replace each read of a reference by the value that it would find.

    let total = ref_create(x)
    let _ = if c { ref_write(total, y) } else { () }        if c { y } else { x }
    ref_read(total)

There are no loops at this level, so the contents of every cell can be followed through the
program. That needs the order of effects, which only Lets and Calls record: so this pass is an
Inliner, and removes them as it goes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from anyfold import ir
from anyfold.ir.effects import EffectFunctor
from anyfold.ir.node import blame
from anyfold.passes.contents import contains
from anyfold.passes.inline import Inliner


def lower_references(function: ir.Function) -> ir.Function:
    """Expects inferred types, and data types that have been lowered."""
    has_references = contains(function, ir.RefCreate, ir.RefAccess)
    return _Lowering.run(function) if has_references else function


class _Lowering(EffectFunctor, Inliner):
    """Keeps what each cell holds as an expression, under the cell's number."""

    def __init__(self, root: ir.Function) -> None:
        super().__init__(root)
        self.cells: list[ir.Expr] = []
        self.overwritten: dict[int, ir.Expr] = {}  # what cells held when the current arm began
        self.first_reachable = 0  # a Fold's functions cannot reach the cells outside them

    def may_hold_cell(self, node: ir.Node, result: ir.Node) -> bool:
        parts = ir.walk(result.type) if isinstance(result, ir.Expr) else ()
        return any(isinstance(part, ir.RefType | ir.FuncType) for part in parts)

    def operand(self, node: ir.Node) -> Any:
        first_own, written = self.cells_made, self.oldest_written
        self.oldest_written = math.inf
        result = super().operand(node)
        if self.oldest_written < first_own:
            with blame(node):
                raise ir.IRTypeError(
                    "an operand writes to a reference, and operands run in no set order; "
                    "name its value with ir.let first"
                )
        self.oldest_written = written
        return result

    def keep(self, function: ir.Function) -> ir.Function:
        outer, self.first_reachable = self.first_reachable, self.cells_made
        result = super().keep(function)
        self.first_reachable = outer
        return result

    def store(self, cell: int, value: ir.Expr) -> ir.Expr:
        self.overwritten.setdefault(cell, self.load(cell))
        self.cells[cell] = value
        self.note_write(cell)
        return ir.Tuple(())

    def load(self, cell: int) -> ir.Expr:
        if cell < self.first_reachable:
            raise ir.IRTypeError("a reducer cannot use a reference that was made outside it")
        self.note_read(cell)
        return self.cells[cell]

    def rehearse(self, action: Callable[[], Any]) -> tuple[Any, dict[int, ir.Expr]]:
        """The result of `action` and what it wrote to older cells, which is then undone."""
        outer, self.overwritten, first_own = self.overwritten, {}, self.cells_made
        result = action()
        undo = {cell: old for cell, old in self.overwritten.items() if cell < first_own}
        writes = {cell: self.cells[cell] for cell in undo}
        for cell, old in undo.items():
            self.store(cell, old)
        self.overwritten = outer
        return result, writes

    def merge(self, condition: ir.Expr, a: dict[int, ir.Expr], b: dict[int, ir.Expr]) -> None:
        """Make the writes `a` if `condition` holds, and else the writes `b`."""
        for cell in {**a, **b}:
            old = self.cells[cell]
            self.store(cell, self.choose(condition, a.get(cell, old), b.get(cell, old)))

    def provided(self, condition: ir.Expr, action: Callable[[], Any]) -> Any:
        result, writes = self.rehearse(action)
        self.merge(condition, writes, {})
        return result

    def visit_if(self, node: ir.If) -> ir.Expr:
        condition = self.operand(node.condition)
        if_true, true_writes = self.rehearse(lambda: self(node.if_true))
        if_false, false_writes = self.rehearse(lambda: self(node.if_false))
        self.merge(condition, true_writes, false_writes)
        return self.choose(condition, if_true, if_false)

    def visit_ref_create(self, node: Any) -> ir.Expr:
        self.cells.append(self.operand(node.value))
        return self.only(node.type, self.number_new_cell())

    def visit_ref_read(self, node: ir.RefRead) -> ir.Expr:
        return self.dispatch(self.operand(node.ref), self.load)

    def visit_ref_write(self, node: ir.RefWrite) -> ir.Expr:
        ref, value = self.operand(node.ref), self.operand(node.value)
        return self.dispatch(ref, lambda cell: self.store(cell, value))
