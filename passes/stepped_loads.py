"""Vector loads whose address changes only every so many lanes, at places not known beforehand.

    x[(k + lane) // 24]        select(lane >= 24 - k % 24, x[k // 24 + 1], x[k // 24])

The vectoriser tries this before it falls back on loading lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable

from anyfold import dtypes, ir
from anyfold.ir.counts import ceil_divide
from anyfold.ir.writer import Writer

_FEWEST_LANES_A_STEP = 4


def load_in_steps(
    node: ir.Load, loop: ir.Lanes, widen: Callable[[ir.Expr], ir.Expr], code: Writer
) -> ir.Expr | None:
    """`node` in each lane of `loop`, if its offset varies by one slow quotient alone."""
    quotients = [x for x in ir.walk(node.offset) if isinstance(x, ir.Div) and widen(x).lanes > 1]
    match [(x, widen(x.a), x.b) for x in quotients]:
        case [(quotient, ir.Ramp(base, offsets), ir.IntImm(_, run))] if run > 0 and node.count == 1:
            steps = ceil_divide(offsets[-1], run)
        case _:
            return None

    def offset_at(value: ir.Expr) -> ir.Expr:
        replace = ir.ExprMutator()
        replace.remember(quotient, value)
        return widen(replace(node.offset))

    is_rising = offsets[0] == 0 and list(offsets) == sorted(offsets)
    if not is_rising or steps * _FEWEST_LANES_A_STEP > loop.count or offset_at(base).lanes > 1:
        return None
    # Nothing is read beyond what the last active lane needs.
    last_lane = ir.as_expr((loop.count if loop.active is None else loop.active) - 1)
    first = code.let("first", base // run)
    last = code.let("last", widen(ir.bind(quotient, {loop.var: last_lane})))
    places = ir.Ramp(ir.const(0, dtypes.int32), offsets)

    def loaded(step: int) -> ir.Expr:
        offset = offset_at(ir.minimum(first + step, last))
        return ir.Broadcast(code.load(node.of, node.pointer, offset), loop.count)

    value = loaded(0)
    for step in range(1, steps + 1):
        start = ir.minimum((first + step) * run - base, offsets[-1] + 1).astype(dtypes.int32)
        value = ir.Select(ir.GE(places, ir.Broadcast(start, loop.count)), loaded(step), value)
    return value
