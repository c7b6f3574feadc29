"""Passes that change nothing. They refuse what cannot be compiled, while it is easy to explain."""

from __future__ import annotations

from anyfold import ir
from anyfold.ir import limits
from anyfold.ir.node import blame
from anyfold.passes.contents import all_nodes, instances


def require_limits(function: ir.Function) -> ir.Function:
    """The program must be within the size and depth that `ir.limits` states."""
    nodes = all_nodes(function)
    limits.require_size(len(nodes))
    if len(nodes) > limits.MAX_DEPTH:
        depths: dict[int, int] = {}
        for node in nodes:
            depths[id(node)] = 1 + max((depths[id(c)] for c in node.children()), default=0)
        limits.require_depth(depths[id(function)])
    return function


def require_lowered_size(function: ir.Function) -> ir.Function:
    """One operation can become hundreds. That many must still not take LLVM many minutes."""
    limits.require_lowered_size(len(all_nodes(function)))
    return function


def require_types(function: ir.Function) -> ir.Function:
    """Inference must have found the type of every operand."""
    for node in (*instances(function, ir.Deferred), *instances(function, ir.Literal)):
        with blame(node):
            raise ir.IRTypeError("cannot infer the type of a value; give a variable its type")
    return function


def require_tensor_results(function: ir.Function) -> ir.Function:
    """Only tensors, and tuples of them, can be handed back to Python."""
    pending = [function.body.type]
    while pending:
        type_ = pending.pop()
        if isinstance(type_, ir.TupleType):
            pending.extend(type_.fields)
        elif not isinstance(type_, ir.TensorType | ir.PrimType):
            raise ir.IRTypeError(
                f"a compiled function returns tensors or tuples of them, not {type_}; "
                "match, read or call the value first"
            )
    return function
