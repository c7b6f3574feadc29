"""Replaces custom formats by their codes, and operations on them by their registered lowerings.

    cast(float32, x: top16)        reinterpret(float32, (cast(uint32, x: uint16) << 16))

The same lookup lowers whatever else the processor lacks: float16, rounding modes, exp and its kin.
Algebraic data types, such as Option, are another matter: `lower_data_types` removes those.
"""

from __future__ import annotations

from anyfold import datatype, ir


def lower_datatypes(function: ir.Function, target: ir.Target) -> ir.Function:
    """`function` with only the types and operations that the backend has for `target`."""
    result: ir.Function = datatype.Lowering(target)(function)
    return result
