"""Taking Tuples apart and putting them together again, as several passes do."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from anyfold import ir


def flatten(value: ir.Expr) -> list[ir.Expr]:
    """The tensors in nested Tuples."""
    if isinstance(value, ir.Tuple):
        return [leaf for field in value.fields for leaf in flatten(field)]
    return [value]


def nest_like(
    model: ir.Expr, leaves: Iterator[Any], make: Callable[[list[Any]], Any] = ir.Tuple
) -> Any:
    """The reverse of `flatten`."""
    if isinstance(model, ir.Tuple):
        return make([nest_like(field, leaves, make) for field in model.fields])
    return next(leaves)


class FieldPicker(ir.ExprMutator):
    """For a mutator that turns nodes into Tuples: `(a, b)[1]` becomes `b`, and the Tuple goes."""

    def visit_tuple_get_item(self, node: ir.TupleGetItem) -> ir.Expr:
        field: ir.Expr = self(node.tuple_value)[node.index]
        return field
