"""The meaning of calls, branches, references and data types. Only the taken arm is evaluated."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from attrs import define, frozen

from anyfold import ir
from anyfold.interpreter.programs import Interpreter
from anyfold.ir.dimensions import dimension_names
from anyfold.ir.effects import EffectFunctor
from anyfold.ir.evaluate import Values
from anyfold.ir.scopes import Frame
from anyfold.ir.types import evaluate_dim

_LANGUAGE = (ir.Let, ir.Call, ir.If, ir.Match, ir.Constructor, ir.RefCreate, ir.Deferred)


def interpret(function: ir.Function, *args: Values) -> Values:
    """The result of `function`, whose types are all known, on NumPy arrays."""
    pairs = zip(function.params, args, strict=True)
    bindings = {param: np.asarray(arg, param.dtype.numpy) for param, arg in pairs}
    lengths = _lengths(bindings)
    interpreter = Interpreter(bindings, lengths)
    if _uses_language(function):
        interpreter = _LanguageInterpreter(function, bindings, lengths)
    result = interpreter.run(function.body)
    interpreter.raise_failure()
    return result


@functools.lru_cache(maxsize=256)
def _uses_language(function: ir.Function) -> bool:
    return any(isinstance(node, _LANGUAGE) for node in ir.walk(function))


def _lengths(bindings: Mapping[ir.Var, Values]) -> dict[str, int]:
    """The lengths that these values give to the names in their variables' types."""
    return {
        extent: length
        for var, value in bindings.items()
        if isinstance(var.type, ir.TensorType)
        for extent, length in zip(var.shape, np.shape(value), strict=True)
        if isinstance(extent, str)
    }


@frozen
class Data:
    """A value of an algebraic data type."""

    constructor: str
    fields: tuple[Values, ...]


@define
class Cell:
    number: int
    value: Values


class _LanguageInterpreter(EffectFunctor, Interpreter):
    def __init__(
        self, root: ir.Function, bindings: Mapping[ir.Var, Values], lengths: Mapping[str, int]
    ) -> None:
        Interpreter.__init__(self, {}, lengths)
        EffectFunctor.__init__(self, root)
        self.frame.values = {**bindings, **lengths}

    def may_hold_cell(self, node: ir.Expr, result: Values) -> bool:
        return not isinstance(node.type, ir.TensorType | ir.PrimType)

    def real_shape(self, shape: Sequence[ir.Dim]) -> tuple[int, ...]:
        lengths = {name: self.lookup(name) for name in dimension_names(ir.Iota(shape))}
        return tuple(evaluate_dim(extent, lengths) for extent in shape)

    def call(
        self, function: ir.Function, args: Sequence[Values], row: Sequence[int] = ()
    ) -> Values:
        """A function of a Fold or a Map. To branch, it must run on one element or row at a time."""
        if not _uses_language(function):
            plain = Interpreter({}, self.lengths)
            plain.failures = self.failures
            return plain.call(function, args, row)
        shape = np.broadcast_shapes(*map(np.shape, args))
        by_rows = any(isinstance(node, ir.Sweep) for node in ir.walk(function))
        positions = shape[:-1] if by_rows else shape
        fields = [
            np.empty((*positions, 1) if by_rows else shape, f.dtype.numpy) for f in function.body
        ]
        outer_row, self.row = self.row, np.asarray(row, np.int64)
        for position in np.ndindex(positions):
            values = [
                np.broadcast_to(x, (*positions, *np.shape(x)[-1:] * by_rows))[position]
                for x in args
            ]
            self.visits = 0  # the limit on a program's size does not count elements
            for field, value in zip(fields, self.enter(self.frame, function, values), strict=True):
                field[position] = value
        self.row = outer_row
        return tuple(fields)

    def enter(self, frame: Frame, function: ir.Function, args: Sequence[Values]) -> Values:
        bindings = dict(zip(function.params, args, strict=True))
        return self.within(frame, {**bindings, **_lengths(bindings)}, lambda: self(function.body))

    def visit_deferred(self, node: ir.Expr) -> Values:
        raise ir.IRTypeError(f"infer types before interpreting: that of {node!r:.100} is unknown")

    visit_literal = visit_deferred

    def visit_extent(self, node: ir.Extent) -> Values:
        return np.int64(*self.real_shape([node.length]))

    def visit_var(self, node: ir.Var) -> Values:
        value = self.lookup(node)
        return super().visit_var(node) if value is None else value

    def visit_let(self, node: ir.Let) -> Values:
        return self.within(self.frame, {node.var: self(node.value)}, lambda: self(node.body))

    def visit_function(self, node: ir.Function) -> Values:
        return functools.partial(self.enter, self.frame, node)

    def visit_call(self, node: ir.Call) -> Values:
        return self(node.function)([self(arg) for arg in node.args])

    def visit_if(self, node: ir.If) -> Values:
        condition = np.asarray(self(node.condition))
        if condition.size != 1:  # in a tile, it may differ along the row
            return np.where(condition, self(node.if_true), self(node.if_false))
        return self(node.if_true if condition else node.if_false)

    def visit_ref_create(self, node: ir.RefCreate) -> Values:
        value = self(node.value)
        return Cell(self.number_new_cell(), value)

    def visit_ref_read(self, node: ir.RefRead) -> Values:
        cell = self(node.ref)
        self.note_read(cell.number)
        return cell.value

    def visit_ref_write(self, node: ir.RefWrite) -> Values:
        cell = self(node.ref)
        cell.value = self(node.value)
        self.note_write(cell.number)
        return ()

    def visit_constructor(self, node: ir.Constructor) -> Values:
        return Data(node.name, tuple([self(arg) for arg in node.args]))

    def visit_match(self, node: ir.Match) -> Values:
        value = self(node.value)
        outcomes = ((clause, _bindings(clause.pattern, value)) for clause in node.clauses)
        clause, bindings = next((c, found) for c, found in outcomes if found is not None)
        return self.within(self.frame, bindings, lambda: self(clause.body))


def _bindings(pattern: ir.Pattern, value: Values) -> dict[ir.Var, Values] | None:
    """What `pattern` names in `value`, or None if it does not match."""
    if isinstance(pattern, ir.PatternConstructor):
        if pattern.name != value.constructor:
            return None
        value = value.fields
    found = {pattern.var: value} if isinstance(pattern, ir.PatternVar) else {}
    for position, part in enumerate(getattr(pattern, "fields", ())):
        if (inner := _bindings(part, value[position])) is None:
            return None
        found.update(inner)
    return found
