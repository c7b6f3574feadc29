"""Turn the values of algebraic data types into tuples, and matches into Ifs.

A value becomes its constructor's number, and then a tuple of fields for every constructor. The
fields of the other constructors hold zeros.

    some(x)                                     (int32(1), (), (x))

    match v { none() { a } some(y) { b } }      if (v[0] == int32(0)) { a } else {
                                                  let y = v[2][0]
                                                  b
                                                }
"""

from __future__ import annotations

import functools
from typing import Any

from anyfold import ir
from anyfold.ir import flat, patterns
from anyfold.ir.node import blame
from anyfold.passes.contents import contains


def lower_data_types(function: ir.Function) -> ir.Function:
    """Expects inferred types. A recursive data type is refused: it has no fixed size."""
    if not contains(function, ir.Constructor, ir.Match):
        return function
    result: ir.Function = _Lowering()(function)
    return result


class _Lowering(ir.NodeMutator):
    def visit_type_call(self, node: ir.TypeCall | ir.IncompleteType) -> Any:
        return flat.flat_type(node)

    visit_incomplete_type = visit_type_call

    def visit_constructor(self, node: ir.Constructor) -> ir.Expr:
        args = [self(arg) for arg in node.args]
        with blame(node):
            return flat.flat_value(node.solve(ir.Unifier()), node.name, args)

    def visit_match(self, node: ir.Match) -> ir.Expr:
        matched = self(node.value)
        var = ir.Var("matched", matched.type)
        result = None
        for clause in reversed(node.clauses):
            tests: list[ir.Expr] = []
            body = self.bind(clause.pattern, var, self(clause.body), tests)
            # The clauses are complete, so the last needs no test.
            if result is not None and tests:
                body = ir.If(functools.reduce(ir.BitAnd, tests), body, result)
            result = body
        assert result is not None
        return ir.Let(var, matched, result)

    def bind(self, pattern: Any, value: ir.Expr, body: ir.Expr, tests: list[ir.Expr]) -> ir.Expr:
        """`body` under Lets for the pattern's variables. Its conditions are added to `tests`."""
        if isinstance(pattern, ir.PatternVar):
            return ir.Let(self(pattern.var), value, body)
        if isinstance(pattern, ir.PatternConstructor):
            tag = patterns.constructor_tag(pattern.data, pattern.name)
            tests.append(value[0] == tag)
            value = value[1 + tag]
        for position, part in enumerate(getattr(pattern, "fields", ())):
            body = self.bind(part, value[position], body, tests)
        return body
