"""Replace names, calls and fields of tuples by the values that they stand for.

    fn (x: float32) {                           fn (x: float32) {
      fn @1(v: float32) { ((v * v), v) }          %1 = (x * x)
      let y = @1(x)[0]                            (%1 + %1)
      (y + y)                                   }
    }

An If of tuples becomes a tuple of Ifs, and a call of an If becomes an If of calls. The only
functions left are those of Folds and Maps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from attrs import frozen

from anyfold import ir
from anyfold.ir.scopes import Frame, ScopedFunctor
from anyfold.passes.contents import contains, instances
from anyfold.passes.infer_types import infer_types

_TRUE, _FALSE = ir.const(True), ir.const(False)


def inline(function: ir.Function) -> ir.Function:
    """Expects a program whose data types and references have been lowered."""
    fields = instances(function, ir.TupleGetItem)
    has_work = any(isinstance(field.tuple_value, ir.Tuple) for field in fields)
    if has_work or contains(function, ir.Let, ir.Call, ir.If, ir.Number):
        return Inliner.run(function)
    return function


@frozen(eq=False)
class _Closure:
    function: ir.Function
    frame: Frame


class Inliner(ScopedFunctor, ir.ExprMutator):
    """Runs a program on expressions instead of on numbers.

    Functions and references exist only while it does. Each is a stand-in variable, for which
    `targets` lists what it may be, and under which condition.
    """

    def __init__(self, root: ir.Function) -> None:
        super().__init__(root)
        self.targets: dict[ir.Expr, Mapping[Any, ir.Expr]] = {}

    @classmethod
    def run(cls, function: ir.Function) -> ir.Function:
        if any(call.returns is None for call in instances(function, ir.Call)):
            function = infer_types(function)  # a generic function's body is not ready to copy
        return cls(function).keep(function)

    def keep(self, function: ir.Function) -> ir.Function:
        """A function that stays one."""
        params = {param: param for param in function.params}
        body = self.within(self.frame, params, lambda: self(function.body))
        return function if body is function.body else function.replace(body=body)

    def stand_in(self, type_: ir.Type, targets: Mapping[Any, ir.Expr]) -> ir.Expr:
        variable = ir.Var("stand_in", type_)
        self.targets[variable] = targets
        return variable

    def only(self, type_: ir.Type, target: Any) -> ir.Expr:
        return self.stand_in(type_, {target: _TRUE})

    def choose(self, condition: ir.Expr, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """`If(condition, a, b)`, taken down to the tensors in them."""
        if a is b:
            return a
        if isinstance(condition, ir.IntImm):
            return a if condition.value else b
        if isinstance(a.type, ir.TupleType):
            return ir.Tuple([self.choose(condition, x, y) for x, y in zip(a, b, strict=True)])
        if a not in self.targets:
            return ir.If(condition, a, b)
        ours, theirs = self.targets[a], self.targets[b]
        either = {
            target: self.choose(condition, ours.get(target, _FALSE), theirs.get(target, _FALSE))
            for target in {**ours, **theirs}
        }
        return self.stand_in(a.type, either)

    def provided(self, condition: ir.Expr, action: Callable[[], Any]) -> Any:
        """The result of `action`, whose effects are to happen only if `condition` holds."""
        return action()

    def dispatch(self, stand_in: ir.Expr, action: Callable[[Any], ir.Expr]) -> ir.Expr:
        """The result of `action` on whichever target `stand_in` turns out to be."""
        if stand_in not in self.targets:
            raise ir.IRTypeError(f"{stand_in} must be defined inside the function to be compiled")
        targets = self.targets[stand_in]
        if len(targets) == 1:
            return action(*targets)
        outcomes = [(c, self.provided(c, functools.partial(action, t))) for t, c in targets.items()]
        result: ir.Expr = outcomes.pop()[1]
        for condition, outcome in outcomes:
            result = self.choose(condition, outcome, result)
        return result

    def operand(self, node: ir.Node) -> Any:
        """A child whose place gives it no order among the others."""
        return self(node) if isinstance(node, self.reach) else node

    def visit_node(self, node: ir.Node) -> Any:
        return node.map_children(self.operand)

    def visit_fold(self, node: ir.Fold | ir.Map) -> Any:
        return node.map_children(
            lambda child: (
                self.keep(child) if isinstance(child, ir.Function) else self.operand(child)
            )
        )

    visit_map = visit_fold

    def visit_var(self, node: ir.Var) -> Any:
        return self.lookup(node, node)

    def visit_number(self, node: ir.Number) -> Any:
        return self(node.value)

    def visit_let(self, node: ir.Let) -> Any:
        return self.within(self.frame, {node.var: self(node.value)}, lambda: self(node.body))

    def visit_tuple_get_item(self, node: ir.TupleGetItem) -> Any:
        whole = self.operand(node.tuple_value)
        if isinstance(whole, ir.Tuple):
            return whole.fields[node.index]
        return node.map_children(lambda _: whole)

    def visit_function(self, node: ir.Function) -> ir.Expr:
        return self.only(node.type, _Closure(node, self.frame))

    def visit_call(self, node: ir.Call) -> ir.Expr:
        callee, *args = map(self.operand, (node.function, *node.args))

        def enter(closure: _Closure) -> Any:
            params = dict(zip(closure.function.params, args, strict=True))
            return self.within(closure.frame, params, lambda: self(closure.function.body))

        return self.dispatch(callee, enter)

    def visit_if(self, node: ir.If) -> ir.Expr:
        return self.choose(self.operand(node.condition), self(node.if_true), self(node.if_false))

    def visit_match(self, node: ir.Expr) -> Any:
        raise ir.CompilerError(
            f"{type(node).__name__} cannot be inlined; "
            "run lower_data_types and lower_references first"
        )

    visit_ref_create = visit_ref_access = visit_match
