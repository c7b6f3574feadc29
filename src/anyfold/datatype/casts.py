"""Casts to and from custom formats, derived from their decodes and encodes with one rounding."""

from __future__ import annotations

import math

from attrs import evolve

from anyfold import ir
from anyfold.datatype import exact, native, registry
from anyfold.datatype.invoke import invoke
from anyfold.datatype.keys import Operation
from anyfold.datatype.registry import MissingLoweringError
from anyfold.datatype.rounding import Mode
from anyfold.dtypes import DataType, float16, float32, float64
from anyfold.ir import Expr

SPARE_BITS = 2
"""How much wider than a format an intermediate that is rounded to odd must be."""


def expand_cast(cast: ir.Cast, target: ir.Target) -> Expr:
    """A cast that no backend does, in terms of lowerings and simpler casts."""
    value, source, to = cast.value, cast.value.dtype, cast.to
    mode = Mode.of(cast)
    if not (source.is_custom or to.is_custom):
        return native.native_cast(value, to, mode, target)
    operation = Operation.of(cast)
    rule = registry.find_rule(target.kind, operation)
    if rule and _serves(rule, mode):
        return invoke(rule, operation, [value], mode)
    if source.is_custom:
        return mode.cast(value.astype(decoded_type(source, target, operation)), to)
    if source is float16:
        return mode.cast(value.astype(float32), to)
    holder = registry.value_type(to)
    if holder and holder.is_integer and registry.find_rule(target.kind, Operation.cast(to, holder)):
        return native.integer_cast(value, to, holder, mode).astype(to)
    return _encode(value, to, mode, target)


def usual_mode(to: DataType, mode: Mode) -> Mode:
    """`mode`, with the defaults of the other built-in formats in place of those of `astype`.

    That changes it for integers, unless their own encode does the rounding.
    """
    holder = registry.value_type(to) if to.is_custom else to
    if holder is None or not holder.is_integer:
        return mode
    rounding = mode.rounding or ir.Rounding.NEAREST_EVEN
    return Mode(rounding, mode.overflow or ir.Overflow.SATURATE, mode.random)


def _serves(rule: registry.Rule, mode: Mode) -> bool:
    return mode.is_default or registry.takes_mode(rule)


def decoded_type(dtype: DataType, target: ir.Target, purpose: Operation) -> DataType:
    """The native type that `dtype` decodes to. If it has no decode, `purpose` cannot be derived."""
    decoded = registry.value_type(dtype)
    if decoded is None or not registry.find_rule(target.kind, Operation.cast(decoded, dtype)):
        raise MissingLoweringError.after(target.kind, purpose, *registry.decodes(dtype))
    return decoded


def require_encode(dtype: DataType, target: ir.Target, purpose: Operation) -> None:
    """Raise unless `dtype` has an encode, without which `purpose` cannot be derived."""
    choices = registry.encodes(dtype)
    if decoded := registry.value_type(dtype):  # an integer format may encode from an integer
        choices.append(Operation.cast(dtype, decoded))
    if not any(registry.find_rule(target.kind, encode) for encode in choices):
        raise MissingLoweringError.after(target.kind, purpose, *choices)


def has_round_trip(cast: ir.Cast, target: ir.Target) -> bool:
    """Whether a Round lowering gives the value that `cast` would decode to, without its code."""
    rule = registry.find_rule(target.kind, Operation("Round", (cast.to, cast.value.dtype)))
    return rule is not None and _serves(rule, Mode.of(cast))


def expand_round_trip(cast: ir.Cast, target: ir.Target) -> Expr:
    operation = Operation("Round", (cast.to, cast.value.dtype))
    rule = registry.find_rule(target.kind, operation)
    assert rule is not None
    return invoke(rule, operation, [cast.value], Mode.of(cast))


def _encode(value: Expr, to: DataType, mode: Mode, target: ir.Target) -> Expr:
    """Bring `value` to a float that has an encode, without changing how it will round."""
    asked = Operation.cast(to, value.dtype)
    rules = {
        operation.formats[1]: rule
        for operation in registry.encodes(to)
        if (rule := registry.find_rule(target.kind, operation))
    }
    if not rules:
        raise MissingLoweringError.after(target.kind, asked, *registry.encodes(to))
    sources = [wide for wide in rules if _serves(rules[wide], mode)]
    if not sources:
        raise ValueError(
            f"{to} has only its own rounding and overflow; to offer others, its encode "
            f"({Operation.cast(to, next(iter(rules)))}) must accept a `mode` keyword"
        )
    if not value.dtype.is_float:
        return _narrowed_integer(value, to, mode)
    if float64 in sources:
        return mode.cast(value.astype(float64), to)
    nearest = evolve(mode, overflow=None).cast(value, float32)
    return round_from_odd(exact.narrow_to_odd(value), nearest, to, mode)


def _narrowed_integer(value: Expr, to: DataType, mode: Mode) -> Expr:
    odd = native.integer_to_float(value, to, mode)
    if odd.dtype is float32 or float64.limits.covers(value.dtype.limits):
        return mode.cast(odd, to)
    return round_from_odd(odd, evolve(mode, overflow=None).cast(value, float64), to, mode)


def has_spare_bits(wide: DataType, dtype: DataType) -> bool:
    """Whether a value that was rounded to odd in `wide` can round again to `dtype`."""
    limits, room = dtype.limits, wide.limits
    if limits.precision + SPARE_BITS <= room.precision:
        return limits.quantum >= math.ldexp(room.quantum, SPARE_BITS)
    # Values such as logarithms have long significands, but few codes leave them far apart.
    return dtype.bits + SPARE_BITS <= room.precision


def round_from_odd(odd: Expr, nearest: Expr, to: DataType, mode: Mode) -> Expr:
    """A result rounded once to `to`, given its roundings to odd and to nearest in one float.

    Where the format is as fine as that float, the odd one would pass through its encode unchanged.
    There the nearest one is right.
    """
    rounded = mode.cast(odd, to)
    if (to.is_custom and registry.value_type(to) is None) or has_spare_bits(odd.dtype, to):
        return rounded
    return ir.where(rounded.astype(odd.dtype) == odd, mode.cast(nearest, to), rounded)
