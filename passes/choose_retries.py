"""Splits a program that may need a retry into a hopeful variant and a careful one.

    retry(failed, fast, careful)        hopeful: check(~failed, RETRY, fast)
                                        careful: select(failed, careful, fast)

The careful variant is compiled and run only when the hopeful one reports RETRY. Outputs that did
not fail get the same bits from both.
"""

from __future__ import annotations

from anyfold import ir


def hope_for_the_best(function: ir.Function) -> ir.Function:
    """The variant that runs first: each Retry gives its fast value, or reports RETRY."""
    result: ir.Function = _Hopeful()(function)
    return result


def prepare_for_the_worst(function: ir.Function) -> ir.Function:
    """The variant that runs after a RETRY: each Retry computes both values, and chooses."""
    result: ir.Function = _Careful()(function)
    return result


class _Hopeful(ir.ExprMutator):
    def visit_retry(self, node: ir.Retry) -> ir.Expr:
        return ir.Check(~self(node.failed), ir.RETRY, self(node.fast))


class _Careful(ir.ExprMutator):
    def visit_retry(self, node: ir.Retry) -> ir.Expr:
        return ir.Select(self(node.failed), self(node.careful), self(node.fast))
