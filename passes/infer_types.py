"""Find every type, and build the operations that were waiting for one.

    fn (x: Tensor[(n), int8]) {                 fn (x: Tensor[(n), int8]) {
      fn @1(v: ?hole) { ?Add(v, 0.5) }            fn @1(v: Tensor[(n), int8]) {
      @1(x)                                         (cast(float64, v) + float64(0.5))
    }                                             }
                                                  @1(x)
                                                }

Types flow forward, from the parameters to the results. A generic function is specialised when a
call first brings it new argument types. A hole may also be filled by a later use, as the type of
`none()` is by the other arm of its If; then the pass goes round again, to carry the answer back.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from attrs import field, frozen

from anyfold import ir
from anyfold.ir import patterns
from anyfold.ir.dimensions import dimension_names, given_names, rebuild
from anyfold.ir.language import require_arity
from anyfold.ir.node import blame
from anyfold.ir.rules import is_known
from anyfold.ir.scopes import Frame, ScopedFunctor
from anyfold.ir.types import Unique
from anyfold.ir.unify import fresh_holes, holes_in, substitute
from anyfold.passes.contents import contains, instances

_MAX_ROUNDS = 32
_WORK = (ir.Deferred, Unique, ir.Let, ir.Call, ir.If, ir.Match, ir.Constructor, ir.RefAccess)

Equations: TypeAlias = Sequence[tuple[ir.Dim, ir.Dim]]


def infer_types(function: ir.Function) -> ir.Function:
    """`function` with no Deferred or hole left, so far as its parameters' types are known."""
    if not (contains(function, *_WORK) or function.type_constraints or function.ret_type):
        return function
    solver = ir.Solver()
    for round_number in range(_MAX_ROUNDS):
        function = _Inference(function, solver, first=round_number == 0).root(function)
        solver.require()
        if not _has_filled_holes(function, solver) and not _default_literals(function, solver):
            return function
    raise ir.LimitError(f"types take over {_MAX_ROUNDS} rounds to infer; write some of them out")


def _has_filled_holes(function: ir.Function, solver: ir.Solver) -> bool:
    values = map(solver.resolve, instances(function, ir.IncompleteType))
    return not all(isinstance(value, ir.IncompleteType) for value in values)


def _default_literals(function: ir.Function, solver: ir.Solver) -> bool:
    """Give Python's own types to the numbers that nothing will ever give one. Were there any?"""
    undecided = (*function.params, *instances(function, ir.Deferred))
    awaited = set(holes_in(solver.resolve(tuple(each.type for each in undecided))))
    found = False
    for literal in sorted(instances(function, ir.Literal), key=lambda n: type(n.value) is int):
        hole = solver.resolve(literal.of)
        if isinstance(hole, ir.IncompleteType) and hole not in awaited:
            solver.unify(hole, ir.const(literal.value).type)
            found = True
    return found


@frozen(eq=False)
class _Closure:
    """A function that has yet to be specialised, and the frame of the variables it captures."""

    function: ir.Function
    frame: Frame
    instances: dict[tuple[Any, ...], tuple[ir.Function, Equations]] = field(factory=dict)


class _Inference(ScopedFunctor):
    """One round. An expression gives a typed copy of itself, or a _Closure.

    In the `first` round, holes are as the author wrote them, and each use gets its own copies.
    Later they are the solver's.
    """

    def __init__(
        self, root: ir.Node, solver: ir.Solver, *, first: bool, typed: Collection[ir.Node] = ()
    ) -> None:
        super().__init__(root, {id(each) for each in typed})
        self.solver, self.first = solver, first
        self.frame.memo.update({id(each): (each,) for each in typed})

    def __call__(self, node: Any, *args: Any) -> Any:
        result = super().__call__(node)
        wrappers = ir.Literal | ir.Constructor | ir.Tuple | ir.RefCreate
        if self.first and isinstance(result, wrappers) and holes_in(result.type):
            self.forget(node)  # one `none()` may serve for two kinds of Option
        return result

    def value(self, node: ir.Node) -> Any:
        """Like a call, but a function that is used as data takes one type, found from its uses."""
        if isinstance(node, ir.Type):
            return self.translate(node)
        result = self(node)
        return self.instantiate(result, None)[0] if isinstance(result, _Closure) else result

    def translate(self, type_: Any, *, copy_holes: bool = False) -> Any:
        """What a type in the source means in this frame."""
        nodes = list(ir.walk(type_))
        variables = [*(n for n in nodes if isinstance(n, Unique)), *dimension_names(type_)]
        mapping = fresh_holes(holes_in(type_)) if copy_holes and self.first else {}
        mapping.update({v: found for v in variables if (found := self.lookup(v)) is not None})
        return self.solver.resolve(substitute(type_, mapping))

    def declare(self, var: ir.Var, type_: ir.Type) -> ir.Var:
        """A new variable for `var`, whose annotation must agree with `type_`."""
        ir.check_kinds(var.type)
        self.solver.unify(self.translate(var.type, copy_holes=True), type_)
        return ir.Var(var.name, self.solver.resolve(type_))

    def checked(self, node: Any) -> Any:
        """`node`, with Checks on its operands for the lengths that unifying took to be equal."""
        equations = self.solver.take_equations()
        return node.map_children(lambda child: _check_lengths(child, equations))

    def rebuilt(self, node: ir.Node) -> Any:
        with blame(node):
            return rebuild(node, self.value, lambda n: self.solver.resolve(self.lookup(n, n)))

    visit_node = rebuilt

    def visit_var(self, node: ir.Var) -> Any:
        return self.lookup(node, node)

    def visit_function(self, node: ir.Function) -> _Closure:
        return _Closure(node, self.frame)

    def visit_literal(self, node: ir.Literal) -> ir.Expr:
        type_ = self.translate(node.of, copy_holes=True)
        with blame(node):
            return (
                ir.control.adopt(node.value, type_) if is_known(type_) else node.replace(of=type_)
            )

    def visit_deferred(self, node: ir.Deferred) -> Any:
        typed = self.rebuilt(node)
        with blame(typed):
            result = ir.as_expr(typed.expand())
        if isinstance(result, ir.Deferred) and result.build is node.build:
            return typed
        operands = {each for each in typed.children() if isinstance(each, ir.Expr)}
        added = ir.walk(result, lambda each: not isinstance(each, ir.Expr) or each not in operands)
        if not any(isinstance(each, _WORK) and each not in operands for each in added):
            return result
        return _Inference(result, self.solver, first=True, typed=operands).value(result)

    def visit_if(self, node: ir.If | ir.RefAccess) -> Any:
        typed = self.rebuilt(node)
        found = typed.solve(self.solver)
        self.solver.unify(typed.type, found)
        return self.checked(typed)

    visit_ref_access = visit_if

    def visit_constructor(self, node: ir.Constructor) -> Any:
        typed = self.rebuilt(node)
        return self.checked(typed.replace(type_args=typed.solve(self.solver).args))

    def visit_let(self, node: ir.Let) -> Any:
        value = self(node.value)
        if isinstance(value, _Closure):  # each call of it will hold its own instance
            if node.var.type is not node.value.type:
                with blame(node.value):
                    self.check_signature(value, self.translate(node.var.type, copy_holes=True))
            return self.within(self.frame, {node.var: value}, lambda: self(node.body))
        with blame(value):
            var = self.declare(node.var, value.type)
        value = _check_lengths(value, self.solver.take_equations())
        body = self.within(self.frame, {node.var: var}, lambda: self.value(node.body))
        return ir.Let(var, value, body)

    def visit_match(self, node: ir.Match) -> Any:
        value = self.value(node.value)
        clauses = []
        for clause in node.clauses:
            with blame(node):
                found = patterns.variable_types(clause.pattern, value.type, self.solver)
                variables = {var: self.declare(var, type_) for var, type_ in found}
            clauses.append(
                self.within(self.frame, variables, functools.partial(self.rebuilt, clause))
            )
        typed = ir.Match(value, clauses)
        self.solver.unify(typed.type, typed.solve(self.solver))
        return self.checked(typed)

    def visit_call(self, node: ir.Call) -> Any:
        callee = self(node.function)
        returns = ir.IncompleteType() if self.first or node.returns is None else node.returns
        with blame(node):
            if isinstance(callee, _Closure):
                args = [self(arg) for arg in node.args]
                given = [arg if isinstance(arg, _Closure) else arg.type for arg in args]
                callee, equations = self.instantiate(callee, given)
                args = [_check_lengths(a, equations) for a in args if isinstance(a, ir.Expr)]
                self.solver.unify(returns, callee.body.type)
            else:
                args = [self.value(arg) for arg in node.args]
                self.solver.unify(callee.type, ir.FuncType([arg.type for arg in args], returns))
        return self.checked(ir.Call(callee, args, self.solver.resolve(returns)))

    def root(self, function: ir.Function) -> ir.Function:
        """The whole program. It stays generic in its type parameters."""
        params = [
            p if (t := self.translate(p.type)) is p.type else ir.Var(p.name, t)
            for p in function.params
        ]
        for param in params:
            ir.check_kinds(param.type)
        self.solver.require(map(self.translate, function.type_constraints))
        equations = self.solver.take_equations()
        body = _check_lengths(self.body(function, params), equations)
        if function.type_params:
            return function.replace(params=params, body=body)
        return ir.Function(params, body)

    def body(self, function: ir.Function, values: Sequence[Any]) -> Any:
        variables = dict(zip(function.params, values, strict=True))
        body = self.within(self.frame, variables, lambda: self.value(function.body))
        if function.ret_type is not None:
            with blame(body):
                self.solver.unify(self.translate(function.ret_type, copy_holes=True), body.type)
        return _check_lengths(body, self.solver.take_equations())

    def instantiate(
        self, closure: _Closure, given: Sequence[ir.Type | _Closure] | None
    ) -> tuple[ir.Function, Equations]:
        """`closure` for arguments of these types. Those that are closures become part of it."""
        if given is None:
            given = [ir.IncompleteType() for _ in closure.function.params]
        key = self.solver.resolve(tuple(given))
        if key in closure.instances:
            return closure.instances[key]
        unknowns = fresh_holes(self.own_variables(closure.function))
        result: tuple[ir.Function, Equations] = self.within(
            closure.frame, unknowns, lambda: self.specialised(closure.function, key)
        )
        if not holes_in(result[0].type):
            closure.instances[key] = result
        return result

    def own_variables(self, function: ir.Function) -> list[Any]:
        """The type variables, holes and names of dimensions that each call binds anew."""
        annotations = tuple(param.type for param in function.params)
        names = given_names(*annotations)
        if names:
            captured = self.dependencies.variables(function)
            names -= dimension_names(*[var.type for var in captured if isinstance(var, ir.Var)])
        return [*function.type_params, *(holes_in(annotations) if self.first else ()), *names]

    def specialised(
        self, function: ir.Function, given: Sequence[ir.Type | _Closure]
    ) -> tuple[ir.Function, Equations]:
        require_arity(len(function.params), given)
        pairs = list(zip(function.params, given, strict=True))
        declared = {p: self.declare(p, arg) for p, arg in pairs if isinstance(arg, ir.Type)}
        self.solver.require(map(self.translate, function.type_constraints))
        equations = self.solver.take_equations()
        for param, arg in pairs:
            if isinstance(arg, _Closure):
                self.check_signature(arg, self.translate(param.type))
        self.solver.require()
        body = self.body(function, [declared.get(param, arg) for param, arg in pairs])
        return ir.Function(list(declared.values()), body), equations

    def check_signature(self, closure: _Closure, expected: ir.Type) -> None:
        """Try `closure` at the type that it is declared to have, which may fill holes in that."""
        if not isinstance(expected, ir.FuncType | ir.IncompleteType):
            raise ir.IRTypeError(f"expected {expected}, but got {closure.function.type}")
        if isinstance(expected, ir.FuncType) and not expected.type_params:
            instance, _ = self.instantiate(closure, expected.arg_types)
            self.solver.unify(expected.ret_type, instance.body.type)
            self.solver.take_equations()  # the calls themselves will check lengths


def _check_lengths(node: Any, equations: Equations) -> Any:
    """`node`, but its tensors raise ValueError at the call unless these lengths are equal."""
    if equations and isinstance(node, ir.Clause):
        return node.replace(body=_check_lengths(node.body, equations))
    if not equations or not isinstance(node, ir.Expr):
        return node

    def checked(value: ir.Expr) -> Any:
        if isinstance(value.type, ir.TupleType):
            return tuple(map(checked, value))
        if isinstance(value.type, ir.TensorType | ir.PrimType):
            for a, b in equations:
                message = f"the dimensions {a} and {b} must have the same length"
                value = ir.check(ir.Extent(a) == ir.Extent(b), ValueError, message, value)
        return value

    is_data = isinstance(node.type, ir.TupleType | ir.TensorType | ir.PrimType)
    return ir.let(node, checked) if is_data else node  # a Let, in case it has effects
