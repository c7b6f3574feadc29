"""Checks that IR is well formed for its level. Nodes have already checked their own operands."""

from __future__ import annotations

from anyfold import dtypes, ir
from anyfold.ir.gpu import Exchange
from anyfold.ir.node import blame
from anyfold.ir.scopes import Dependencies
from anyfold.passes.contents import all_nodes, instances, is_elementwise

_BOTH_LEVELS = (ir.Var, ir.Tuple, ir.TupleGetItem)  # and the elementwise operations
_TENSOR_LEVEL = (ir.Function, ir.Reduce, ir.Sweep, ir.Map, ir.View, ir.Iota, ir.Extent, ir.Retry)
_LOOP_LEVEL = (ir.Stmt, ir.Load, ir.Ramp, ir.Broadcast, ir.FirstLanes, ir.Shuffle, Exchange)


def verify_program(function: ir.Function) -> ir.Function:
    """A program has only the nodes that the front passes leave, and defines all its variables."""
    for node in all_nodes(function):
        name = type(node).__name__
        if isinstance(node, _LOOP_LEVEL) or (isinstance(node, ir.Var) and node.lanes > 1):
            raise ir.IRTypeError(f"a {name} belongs in a kernel, not in a program")
        is_known = is_elementwise(node) or isinstance(node, _BOTH_LEVELS + _TENSOR_LEVEL)
        if isinstance(node, ir.Expr) and not is_known:
            with blame(node):
                raise ir.IRTypeError(f"no pass has lowered this {name}; add one with passes=")
    dependencies = Dependencies(function)
    for scope in (*instances(function, ir.Fold), function):
        for variable in dependencies.variables(scope):
            if isinstance(variable, ir.Var):
                where = "inside a reducer" if scope is not function else "outside its scope"
                raise ir.IRTypeError(f"the variable {variable.name} cannot be used {where}")
    return function


def verify_kernel(procedure: ir.Procedure) -> ir.Procedure:
    """A kernel has only native scalars and vectors, and defines each variable before its use."""
    _KernelVerifier()(procedure)
    return procedure


class _KernelVerifier(ir.StmtVisitor):
    def refuse(self, node: ir.Node, reason: str) -> None:
        raise ir.CompilerError(f"{reason}:\n{node!r:.1000}")

    def visit_var(self, node: ir.Var) -> None:
        self.refuse(node, "this variable is used outside its scope")

    def visit_load(self, node: ir.Load | Exchange) -> None:
        self.refuse(node, f"a {type(node).__name__} stands only as the value of a Bind")

    visit_exchange = visit_load

    def visit_expr(self, node: ir.Expr) -> None:
        if isinstance(node, _TENSOR_LEVEL) or not isinstance(node.type, ir.PrimType):
            self.refuse(node, f"a {type(node).__name__} belongs in a program, not in a kernel")
        if node.dtype.is_custom:
            self.refuse(node, f"{node.dtype} has not been lowered")
        self.visit_default(node)

    def visit_allocate(self, node: ir.Allocate) -> None:
        self.remember(node.var, None)

    def visit_bind(self, node: ir.Bind) -> None:
        if node.var.type != node.value.type:
            self.refuse(node, f"a {node.var.type} variable is bound to a {node.value.type}")
        if isinstance(node.value, ir.Load | Exchange):
            self.visit_expr(node.value)  # past `visit_load`, as here it may stand
        else:
            self(node.value)
        self.remember(node.var, None)

    def visit_stmt(self, node: ir.Stmt) -> None:
        if isinstance(node, ir.IfThen) and node.condition.type != ir.PrimType(dtypes.bool_):
            self.refuse(node.condition, "a branch needs one bool")
        if isinstance(node, ir.Store):
            self.visit_default(node)
            return
        with self.scope():
            for variable in () if isinstance(node, ir.Block) else node.bound():
                self.remember(variable, None)
            for child in node.children():
                self(child)
