"""Rewriting expressions until only what a backend does by itself is left.

    posit8(x) + y     becomes     encode(add_to_odd(decode(encode(x)), decode(y)))

with each of those inlined, and `y` now a uint8.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import evolve

from anyfold import dtypes, ir
from anyfold.datatype import keys, registry
from anyfold.datatype.casts import expand_cast, expand_round_trip, has_round_trip, require_encode
from anyfold.datatype.costs import cost
from anyfold.datatype.derived import derive
from anyfold.datatype.elementary import FUNCTIONS
from anyfold.datatype.elementary.exponential import ldexp
from anyfold.datatype.invoke import invoke
from anyfold.datatype.keys import Operation
from anyfold.datatype.native import float_remainder, is_machine_cast
from anyfold.datatype.revisions import cached_until_change
from anyfold.datatype.tabulate import MAX_ENUMERATED_BITS, is_cheap, tabulate
from anyfold.datatype.twins import possible_twins
from anyfold.dtypes import DataType, DTypeLike, float16
from anyfold.dtypes.float_mode import standard_float_mode
from anyfold.ir import Expr
from anyfold.ir import evaluate as machine
from anyfold.ir.operands import bits_of

# Constants are worked out by the evaluator, which converts float16 itself.
_EVALUATOR = ir.Target("evaluator", features={"f16c"})

_Expander = Callable[[Any, ir.Target], Expr]

_TEMPLATES_KEPT = 4096


@cached_until_change(1)
def _templates() -> dict[tuple[Any, ...], ir.Function]:
    """Each operation is traced and lowered once, on variables. Its uses are copies of that."""
    return {}


def lower(value: Expr, target: ir.Target) -> Expr:
    """`value` without custom formats, cast modes, float16 arithmetic or elementary functions.

    Values of custom formats become their codes. So do variables: to find the new variable that
    stands for one, call a `Lowering` on the expression and then on the variable.
    """
    lowered: Expr = Lowering(target)(value)
    return lowered


class _StorageTypes(ir.TypeMutator):
    def visit_prim_type(self, node: ir.PrimType | ir.TensorType) -> ir.Type:
        if isinstance(node.dtype, DataType) and node.dtype.is_custom:
            return evolve(node, dtype=node.dtype.storage)
        return node

    visit_tensor_type = visit_prim_type


class Lowering(ir.ExprMutator):
    """The mutator behind `lower`. It rebuilds the nodes that it has no business with."""

    def __init__(self, target: ir.Target) -> None:
        self.target = target
        self._variables: dict[ir.Var, ir.Var] = {}
        self._storage_types = _StorageTypes()
        self._in_progress: tuple[tuple[Any, ...], ...] = ()

    def visit_var(self, node: ir.Var) -> Expr:
        if node not in self._variables:
            stored = self._storage_types(node.type)
            self._variables[node] = node if stored is node.type else ir.Var(node.name, stored)
        return self._variables[node]

    def visit_reinterpret(self, node: ir.Reinterpret) -> Expr:
        value = self(node.value)
        if value is node.value and not node.to.is_custom:
            return node
        if isinstance(value, ir.Reinterpret):
            value = value.value
        return ir.reinterpret(value, node.to.storage)

    def visit_float_imm(self, node: ir.FloatImm) -> Expr:
        return self._instantiate(node, _expand, node.value.hex()) if node.of.is_custom else node

    def visit_extreme(self, node: ir.Extreme) -> Expr:
        if node.of.is_custom:
            return self._instantiate(node, _expand)
        return ir.const(node.native_value, node.of)

    def visit_cast(self, node: ir.Cast) -> Any:
        inner = node.value
        if node.to is inner.dtype and not node.has_mode:
            return self(inner)
        if is_machine_cast(node, self.target):
            return node.map_children(self)
        if isinstance(inner, ir.Cast) and inner.to.is_custom and has_round_trip(inner, self.target):
            rounded = self._instantiate(inner, expand_round_trip, inner.rounding, inner.overflow)
            self.remember(rounded, rounded)
            return self(evolve(node, value=rounded))
        return self._instantiate(node, expand_cast, node.rounding, node.overflow)

    def visit_binary(self, node: ir.Binary) -> Expr:
        of = node.a.dtype
        if of.is_custom or of is float16 or (of.is_float and isinstance(node, ir.Mod)):
            return self._instantiate(node, _expand)
        return node.map_children(self)

    def visit_intrinsic(self, node: ir.Intrinsic) -> Expr:
        of = node.args[0].dtype
        is_instruction = node.name in keys.MACHINE_INTRINSICS or (
            node.name == "ldexp" and self.target.has_ldexp
        )
        if of.is_custom or of is float16 or not is_instruction:
            return self._instantiate(node, _expand)
        return node.map_children(self)

    def _instantiate(self, node: Expr, expand: _Expander, *details: object) -> Expr:
        """`expand(node)`, lowered. The operation and `details` must tell all that it depends on."""
        operands = [self(child) for child in node.children()]
        key = (Operation.of(node), expand, self.target, *details)
        templates = _templates()
        if (template := templates.get(key)) is None:
            if len(templates) >= _TEMPLATES_KEPT:
                templates.clear()
            template = templates[key] = self._make_template(node, expand, key)
        result: Expr = ir.apply(template, operands)
        if result.shape != node.shape:  # the lowering ignores a tensor, but must keep its shape
            for operand in operands:
                bits = operand if operand.dtype.is_bool else bits_of(operand)
                result = ir.Select(bits == bits, result, result)
        return result

    def _make_template(self, node: Expr, expand: _Expander, key: tuple[Any, ...]) -> ir.Function:
        if key in self._in_progress:
            cycle = [str(each[0]) for each in self._in_progress[self._in_progress.index(key) :]]
            raise ValueError(f"a lowering needs itself: {' needs '.join([*cycle, cycle[0]])}")
        inner = Lowering(self.target)
        inner._in_progress = (*self._in_progress, key)
        prototype = node.map_children(lambda operand: ir.Var("operand", operand.dtype))
        operands = [child for child in prototype.children() if isinstance(child, Expr)]
        params = [inner(operand) for operand in operands]
        body = inner(expand(prototype, self.target))
        if not params:
            body = ir.const(machine.evaluate(body)[()])
        elif len(params) == 1 and (source := operands[0].dtype).is_custom:
            body = tabulate(body, params[0], source.bits, self.target)
            if isinstance(node, ir.Cast) and not node.has_mode:
                body = inner._borrow_decode(body, params[0], source)
        return ir.Function(params, body)

    def _borrow_decode(self, own: Expr, code: ir.Var, source: DataType) -> Expr:
        """A user's decode, or a cheaper one of a built-in format that has the same values."""
        if (
            self.target is _EVALUATOR  # which is how the values are found
            or source.bits > MAX_ENUMERATED_BITS
            or not registry.is_users(source)
            or own.dtype is not registry.value_type(source)
            or is_cheap(own, code, self.target)
            or any(isinstance(node, ir.Check) for node in ir.walk(own))
        ):
            return own
        for twin in possible_twins(source):
            borrowed: Expr = self(ir.reinterpret(code, twin).astype(own.dtype))
            if cost(borrowed, self.target) < cost(own, self.target) and _are_twins(source, twin):
                return borrowed
        return own


def _are_twins(a: DataType, b: DataType) -> bool:
    x, y = decode_all(a), decode_all(b)
    return bool(np.all((x.view(np.uint64) == y.view(np.uint64)) | (np.isnan(x) & np.isnan(y))))


def _expand(node: Expr, target: ir.Target) -> Expr:
    """A constant, a binary operation or an intrinsic, one step nearer to the machine."""
    operation = Operation.of(node)
    (of,) = operation.formats
    if rule := registry.find_rule(target.kind, operation):
        operands = [node.value] if isinstance(node, ir.FloatImm) else node.children()
        return invoke(rule, operation, operands)
    if isinstance(node, ir.FloatImm):
        require_encode(of, target, operation)
        return ir.const(node.value, dtypes.float64).astype(of)
    if isinstance(node, ir.Extreme):
        return _extreme(of, greatest=isinstance(node, ir.MaxValue))
    assert isinstance(node, ir.Binary | ir.Intrinsic)
    if of.is_custom or of is float16:
        return derive(node, target)
    if isinstance(node, ir.Binary):
        return ir.Add(*float_remainder(node.a, node.b))
    return (ldexp if node.name == "ldexp" else FUNCTIONS[node.name])(*node.args)


def _extreme(dtype: DataType, *, greatest: bool) -> Expr:
    """The least or greatest value of a custom format."""
    if dtype.bits <= MAX_ENUMERATED_BITS:
        values = decode_all(dtype) * (1 if greatest else -1)
        code = np.flatnonzero(values == np.nanmax(values))[0]
        return ir.reinterpret(ir.const(code, dtype.storage), dtype)
    end = dtype.max if greatest else dtype.min
    if dtype.is_integer:
        return ir.const(end, dtypes.uint64 if greatest else dtypes.int64).astype(dtype)
    finite = ir.const(end, dtype)
    if not dtype.limits.has_infinity:
        return finite
    # Undeclared limits claim an infinity, which the format may turn into NaN.
    infinite = ir.const(math.inf if greatest else -math.inf, dtype)
    return ir.where(ir.isnan(infinite), finite, infinite)


@cached_until_change(16)
@standard_float_mode()
def decode_all(dtype: DataType) -> np.typing.NDArray[np.float64]:
    """The value of each code of a narrow format, in the order of the codes."""
    code = ir.Var("code", dtype.unsigned)
    decoded = registry.value_type(dtype) or dtypes.float32
    value = lower(ir.reinterpret(code, dtype).astype(decoded), _EVALUATOR)
    codes = np.arange(1 << dtype.bits, dtype=code.dtype.numpy)
    # Failed Checks are not raised: a format may refuse some of its codes.
    values = np.asarray(machine.Evaluator({code: codes}).run(value))
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        return np.broadcast_to(values.astype(np.float64), codes.shape)  # read-only, to be shared


@standard_float_mode()
def evaluate(constant: Expr) -> machine.Values:
    """The value of an elementwise expression without variables. A custom format gives its code."""
    return machine.evaluate(lower(constant, _EVALUATOR))


def encode_scalar(dtype: DTypeLike, value: float) -> int:
    """The code of a Python number in a format, by the format's own rounding."""
    of = dtypes.dtype(dtype)
    constant = ir.const(value, of)
    return int(evaluate(constant if of.is_bool else bits_of(constant)))
