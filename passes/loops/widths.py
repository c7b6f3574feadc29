"""How many lanes a loop gets.

A vector here may span several registers. Each is then an accumulator of its own, so that one
addition need not wait for the last.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from anyfold import ir
from anyfold.ir.counts import floor_power_of_two
from anyfold.passes.contents import outside_folds, sweeps_in
from anyfold.passes.partition import GRANULE, GRID_GRANULE, PANEL_GRANULE

_ACCUMULATORS = 4
_BYTES_COMPUTED_A_LINE = 768  # of results, in the time that memory takes to deliver a line
_OVERLAPPING_TILE = 16  # tiles this short run side by side, so half the accumulators will do
_C_CALL = 20  # instructions, roughly
_BUSY = 48  # with this many operations a round, fewer accumulators keep the processor fed


def operations(values: Iterable[ir.Expr]) -> list[ir.Expr]:
    """The nodes that cost an instruction or more."""
    costly = ir.Binary | ir.Cast | ir.Select | ir.Intrinsic | ir.Lookup | ir.ExternCall
    return [node for node in outside_folds(ir.Tuple(list(values))) if isinstance(node, costly)]


def innermost(
    fold: ir.Fold, elements: Iterable[ir.Expr]
) -> Iterator[tuple[ir.Fold, list[ir.Expr]]]:
    """The folds that take in single elements, each with the expressions that it evaluates."""
    if fold.tile is None:
        yield fold, [*elements, fold.step.body]
        return
    for sweep in sweeps_in(fold.tile.body):
        yield from innermost(sweep.fold, [*elements, *sweep.elements])


def tile_pays(fold: ir.Fold, count: int) -> bool:
    """Whether so few elements take fewer operations as one tile than step by step."""
    tile = fold.tile if fold.summary is None else fold.summary
    assert tile is not None and fold.tile is not None
    inner = (computed for _, computed in innermost(fold, []))
    per_element = sum(len(_varying(computed, fold.tile.params[-2:])) for computed in inner)
    once = len(operations([tile.body]))
    if any(sweeps_in(ir.Tuple(sweep.elements)) for sweep in sweeps_in(tile.body)):
        once = once * 7 // 4  # one sweep waits for another, and little else can run meanwhile
    return once + count * per_element < count * len(operations([fold.step.body]))


def _varying(values: Sequence[ir.Expr], bounds: Sequence[ir.Var]) -> list[ir.Expr]:
    """The operations of `values` that need more than earlier sweeps and their tile's `bounds`."""
    varying: set[ir.Node] = set()
    for node in ir.walk(ir.Tuple(values), lambda node: not isinstance(node, ir.Sweep)):
        is_input = isinstance(node, ir.Var) and not any(node is bound for bound in bounds)
        if is_input or not (isinstance(node, ir.Sweep) or varying.isdisjoint(node.children())):
            varying.add(node)
    return [node for node in operations(values) if node in varying]


def _lanes_for(held: Iterable[ir.Expr], computed: Sequence[ir.Expr], target: ir.Target) -> int:
    """The lanes of a loop that keeps `held` in registers while it evaluates `computed`."""
    sizes = [value.dtype.itemsize for value in held]
    accumulators = _ACCUMULATORS if len(operations(computed)) < _BUSY else _ACCUMULATORS // 2
    registers = _spare_registers(target)
    most = min(
        accumulators * target.vector_bytes // max(sizes),
        registers * target.vector_bytes // sum(sizes),
    )
    most = max(most, target.vector_bytes // max(sizes), _fewest_lanes(computed, target))
    return min(floor_power_of_two(most), GRANULE)


def _spare_registers(target: ir.Target) -> int:
    """Half of them, which may hold states."""
    return 8 if target.is_x86 and target.vector_bytes < 64 else 16


def _fewest_lanes(computed: Iterable[ir.Expr], target: ir.Target) -> int:
    """A table is read a register of indices at a time, so fewer lanes would cost the same."""
    tables = [node for node in operations(computed) if isinstance(node, ir.Lookup)]
    return target.vector_bytes if any(x.index.dtype.itemsize == 1 for x in tables) else 1


def modest_lanes(target: ir.Target) -> int:
    """The lanes of a loop that runs once a row, where short code matters more than speed."""
    return target.vector_bytes // 4


def register_lanes(held: Iterable[ir.Expr], target: ir.Target) -> int:
    """The lanes of a single accumulator."""
    return target.vector_bytes // max(x.dtype.itemsize for x in held)


def _tail_lanes(fold: ir.Fold, elements: Iterable[ir.Expr], target: ir.Target) -> int:
    """The lanes of the loop over what is too short for all the accumulators."""
    fewest = _fewest_lanes([*elements, fold.step.body], target)
    return max(register_lanes(fold.identity, target), fewest)


def fold_lanes(fold: ir.Fold, elements: Iterable[ir.Expr], target: ir.Target) -> int:
    widths = (_lanes_for(f.identity, work, target) for f, work in innermost(fold, list(elements)))
    return min(widths, default=modest_lanes(target))


def map_lanes(values: Iterable[ir.Expr], target: ir.Target) -> int:
    """The lanes of a loop that keeps nothing from round to round."""
    values = list(values)
    widest = max([*values, *operations(values)], key=lambda value: value.dtype.itemsize)
    return _lanes_for([widest], values, target)


def instructions(values: Iterable[ir.Expr], target: ir.Target) -> float:
    """Roughly what one element of `values` costs in vector code."""
    return sum(
        _C_CALL if isinstance(node, ir.ExternCall) else node.dtype.itemsize / target.vector_bytes
        for node in operations(values)
    )


def waits_for_memory(fold: ir.Fold, elements: Sequence[ir.Expr], line: int) -> bool:
    """Whether a cache line, of `line` elements, is taken in faster than memory delivers it."""
    work = [x for _, computed in innermost(fold, elements) for x in operations(computed)]
    return line * sum(x.dtype.itemsize for x in work) <= _BYTES_COMPUTED_A_LINE


class Cover(NamedTuple):
    """The lanes of a loop's whole vectors, and of the masked ones that finish it."""

    whole: int
    tail: int


def fold_along(
    fold: ir.Fold, elements: Sequence[ir.Expr], one_load: int, target: ir.Target
) -> Cover:
    """A tail takes `one_load` of elements at a time, if there are accumulators for them."""
    whole = fold_lanes(fold, elements, target)
    if 0 < fold.tile_length <= _OVERLAPPING_TILE:
        whole = max(whole // 2, min(one_load, whole))
    elif target.vector_bytes < 64 and whole < 4 * one_load and _only_widens(fold, elements):
        whole *= 2  # each addition would wait for the last
    tail = max(_tail_lanes(fold, elements, target), min(one_load, whole))
    return Cover(max(whole, tail), tail)


def _only_widens(fold: ir.Fold, elements: Sequence[ir.Expr]) -> bool:
    """Whether a step is one conversion and one operation on a float."""
    steps = [operations(computed) for _, computed in innermost(fold, elements)]
    return all(
        len(step) == 2 and isinstance(step[0], ir.Cast) and step[1].dtype.is_float for step in steps
    )


def map_along(values: Sequence[ir.Expr], target: ir.Target) -> Cover:
    whole = map_lanes(values, target)
    return Cover(whole, min(max(modest_lanes(target), _fewest_lanes(values, target)), whole))


def fold_across(fold: ir.Fold, elements: Sequence[ir.Expr], target: ir.Target) -> Cover:
    whole = min(fold_lanes(fold, elements, target), PANEL_GRANULE)
    return Cover(whole, min(max(_tail_lanes(fold, elements, target), whole // 2), whole))


def map_across(whole: int, target: ir.Target) -> Cover:
    return Cover(whole, min(max(modest_lanes(target), whole // 2), whole))


def grid_lines(fold: ir.Fold, elements: Sequence[ir.Expr], strip: int, target: ir.Target) -> int:
    """How many lines of `strip` lanes share their loads. Nothing is decoded, which leaves room."""
    lines = 2 * fold_lanes(fold, elements, target) // strip
    return max(min(lines, _spare_registers(target) // 4, GRID_GRANULE), 1)
