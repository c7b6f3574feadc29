"""Operations of a format that has no lowering for them: decode, compute wide, encode.

The wide result is rounded to odd, so that the encode's is the only rounding that shows. That work
is skipped where the format's limits prove that plain arithmetic gives the same.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from anyfold import dtypes, ir
from anyfold.datatype import exact, registry
from anyfold.datatype.casts import decoded_type, has_spare_bits, require_encode, round_from_odd
from anyfold.datatype.keys import Operation
from anyfold.datatype.native import float_remainder
from anyfold.datatype.rounding import DEFAULT_MODE
from anyfold.dtypes import DataType, Kind, Limits, float16, float32, float64
from anyfold.ir import Expr

_Compute = Callable[..., Expr]

# For each operation that rounds: how it is computed to nearest, and to odd.
_ROUNDED: dict[str, tuple[_Compute, _Compute]] = {
    "Add": (operator.add, exact.add_to_odd),
    "Mul": (operator.mul, exact.multiply_to_odd),
    "Div": (operator.truediv, exact.divide_to_odd),
    "sqrt": (ir.sqrt, exact.sqrt_to_odd),
    "fma": (ir.fma, exact.fma_to_odd),
}


def derive(node: ir.Binary | ir.Intrinsic, target: ir.Target) -> Expr:
    """An operation on a custom format or on float16, in terms of casts and native operations."""
    operation = Operation.of(node)
    (dtype,) = operation.formats
    selects = isinstance(node, ir.Min | ir.Max)
    wide = _computing_type(operation, target, encodes=node.dtype is dtype and not selects)
    computed = node.map_children(lambda operand: operand.astype(wide))
    if isinstance(node, ir.Min | ir.Max):
        return _select_extreme(node, wide)
    if node.dtype.is_bool:
        return computed
    if dtype.is_integer:
        return _derive_integer(computed, dtype)
    values = [child for child in computed.children() if isinstance(child, Expr)]
    name = node.name if isinstance(node, ir.Intrinsic) else operation.name
    if name == "Sub":
        name, values = "Add", [values[0], -values[1]]
    elif name == "Mod":
        name, values = "Add", list(float_remainder(*values))
    elif name == "multiply_add":
        name = "fma"
    return _round_once(name, values, dtype) if name in _ROUNDED else computed.astype(dtype)


def _computing_type(operation: Operation, target: ir.Target, *, encodes: bool) -> DataType:
    """The native type to compute in. It raises if the casts to and from it are missing."""
    (dtype,) = operation.formats
    if dtype is float16:
        return float32
    decoded = decoded_type(dtype, target, operation)
    if encodes:
        require_encode(dtype, target, operation)
    if dtype.is_integer and decoded.is_float:
        return dtypes.int64 if dtype.kind is Kind.INT else dtypes.uint64
    return decoded


def _select_extreme(node: ir.Min | ir.Max, wide: DataType) -> Expr:
    """Choose between the operands' own codes, so that nothing is encoded."""
    a, b = node.a.astype(wide), node.b.astype(wide)
    low, high = (a, b) if isinstance(node, ir.Min) else (b, a)
    a_wins = low < high
    if wide.is_float:  # zeros are equal, but -0 has the lesser bits
        bits_less = ir.reinterpret(low, wide.signed) < ir.reinterpret(high, wide.signed)
        a_wins |= (a != a) | ((a == b) & bits_less)
    return ir.Select(a_wins, node.a, node.b)


def _derive_integer(computed: Expr, dtype: DataType) -> Expr:
    """Wrap a native integer result at the width of `dtype`."""
    unused = computed.dtype.bits - dtype.bits
    if isinstance(computed, ir.Intrinsic) and computed.name == "clz":
        computed = ir.minimum(ir.clz(computed.args[0] << unused), dtype.bits)
    elif isinstance(computed, ir.Intrinsic) and computed.name == "byteswap":
        if dtype.bits % 8:
            raise ir.IRTypeError(f"byteswap needs whole bytes, and {dtype} has {dtype.bits} bits")
        computed = computed >> unused
    return ((computed << unused) >> unused).astype(dtype)


def _round_once(name: str, values: list[Expr], dtype: DataType) -> Expr:
    wide = values[0].dtype
    nearest, to_odd = _ROUNDED[name]
    if rounds_harmlessly(name, dtype, wide.limits):
        return nearest(*values).astype(dtype)
    # float32 has twice the lanes, and its sum to odd is cheap. The others need an fma.
    if name != "Add" or not has_spare_bits(wide, dtype):
        wide, values = float64, [value.astype(float64) for value in values]
        if rounds_harmlessly(name, dtype, wide.limits):
            return nearest(*values).astype(dtype)
    if name == "fma" and _product_is_exact(dtype.limits, wide.limits):
        (nearest, to_odd), values = _ROUNDED["Add"], [values[0] * values[1], values[2]]
    return round_from_odd(to_odd(*values), nearest(*values), dtype, DEFAULT_MODE)


def _product_is_exact(limits: Limits, room: Limits) -> bool:
    return (
        2 * limits.precision <= room.precision
        and limits.magnitude * limits.magnitude <= room.max
        and limits.quantum * limits.quantum >= room.quantum
    )


def rounds_harmlessly(name: str, dtype: DataType, room: Limits) -> bool:
    """Whether the nearest float within `room` always rounds to `dtype` as the exact result does."""
    limits = dtype.limits
    spread = limits.magnitude / limits.quantum
    if name == "Add" and 2 * spread <= 2**room.precision and 2 * limits.magnitude <= room.max:
        return True  # the sum is exact
    if name == "Mul" and _product_is_exact(limits, room):
        return True
    # With over twice the precision, an inexact quotient or root cannot land on a value of the
    # format or midway between two. An inexact sum can land on a value, but not midway.
    if name == "fma" or 2 * limits.precision + 2 > room.precision:
        return False
    if name == "sqrt" or (name == "Div" and spread <= 1 / room.smallest_normal):
        return True
    # IEEE rounding forgives that, and also overflow, and underflow far below the least subnormal.
    is_ieee = dtype is float16 or registry.declaration_of(dtype).rounding == "nearest_even"
    return is_ieee and (name == "Add" or limits.quantum >= room.quantum * 4**limits.precision)
