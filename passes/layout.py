"""Turns the axes of real arrays into a few loops, and sorts them into a class.

A kernel is compiled for a Layout, which holds no length but an innermost one of up to 8. The
lengths and strides themselves are in the Loops, and reach the kernel as arguments.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from anyfold import ir
from anyfold.passes.contents import outside_folds, sweeps_in

SHORT = 8
_GATHER_COST = SHORT + 2  # against a contiguous load
_NARROW = 4  # a loop this short leaves most lanes idle
_SMALL_GRID = 16  # lines and columns; up to here, lanes are better laid along contiguous rows
_MOST_GRID_OPERANDS = 8  # each takes room on the stack
_MOST_GRID_FIELDS, _MOST_GRID_NODES = 16, 600  # more would crowd the stack, and compile slowly


class Strided(NamedTuple):
    """Element i along an axis lies `i // repeat * stride` bytes on from `offset` in `buffer`.

    With no buffer there is no memory, and that sum is itself the element's value.
    """

    buffer: int | None
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    repeats: tuple[int, ...]
    itemsize: int
    swapped: bool = False


class Loop(NamedTuple):
    """One loop, with a stride and a repeat for each operand and then each result."""

    extent: int
    strides: tuple[int, ...]
    repeats: tuple[int, ...]


class Loops(NamedTuple):
    """Loops over rows, and within a row; outermost first. Neither list is empty."""

    kept: list[Loop]
    reduced: list[Loop]


class Schedule(enum.Enum):
    """What the lanes of a vector hold."""

    ALONG = "successive elements of one row, or of a few interleaved rows"
    ACROSS = "neighbouring rows, whose states wait in memory while a few elements are taken"
    DIRECT = "neighbouring rows, each taken from start to end in registers"
    GRID = "a few lines of a grid of rows, whose operands are each shared by a line or a column"
    SCALAR = "nothing: there is one row, and its order is fixed"


class Access(NamedTuple):
    """How one array is walked. For each loop, a stride is None if it is an argument."""

    strides: tuple[int | None, ...]
    repeats: tuple[int, ...]
    in_memory: bool
    swapped: bool
    even: bool = False  # for an index: all its arguments are even, so lanes know their nibbles


class Layout(NamedTuple):
    """All that a kernel is specialised on, besides its scalar code and its target."""

    schedule: Schedule
    kept_loops: int
    accesses: tuple[Access, ...]
    short_row: int | None = None  # the length of a row, if it is part of the class
    interleaved: int = 1  # how many rows lie element by element in memory
    rows_are_short: bool = False


class Traits(NamedTuple):
    """What a Map's function allows."""

    order: ir.Order  # the strictest among its folds
    indexed: bool
    splittable: bool  # whether parts of a row can be reduced apart, and merged
    rereads: bool  # whether it goes over some elements more than once
    suits_grid: bool  # whether the grid schedule can run it, should its operands form a grid

    @staticmethod
    def of(nest: ir.Map) -> Traits:
        body = nest.function.body
        folds = [node for node in ir.walk(body) if isinstance(node, ir.Fold)]
        order = max((fold.order for fold in folds), key=list(ir.Order).index, default=ir.Order.ANY)
        indexed = any(map(_uses_index, folds))
        sweeps = sweeps_in(body)
        only_rows = nest.row_results == len(list(body))
        tiles = [fold.tile.body for fold in folds if fold.tile is not None]
        rereads = not only_rows or any(len(sweeps_in(each)) > 1 for each in (body, *tiles))
        suits_grid = only_rows and order is not ir.Order.PAIRWISE and _is_light(sweeps, folds)
        return Traits(order, indexed, is_splittable(nest), rereads, suits_grid)


def is_splittable(nest: ir.Map) -> bool:
    body = nest.function.body
    orders = [sweep.fold.order for sweep in sweeps_in(body)]
    return orders == [ir.Order.ANY] and nest.row_results == len(list(body))


def _is_light(sweeps: Sequence[ir.Sweep], folds: Sequence[ir.Fold]) -> bool:
    """Whether states and code are short, and sweeps can be run on padding to no ill effect."""
    nodes, fields = list(ir.walk(ir.Tuple(sweeps))), sum(len(fold.identity) for fold in folds)
    is_short = fields <= _MOST_GRID_FIELDS and len(nodes) <= _MOST_GRID_NODES
    return is_short and not any(isinstance(node, ir.Check | ir.ExternCall) for node in nodes)


def _uses_index(fold: ir.Fold) -> bool:
    indices, bodies = {fold.step.params[-1]}, fold.step.body
    if fold.tile is not None:
        indices, bodies = indices.union(fold.tile.params[-3:-1]), ir.Tuple([bodies, fold.tile.body])
    return any(n in indices for n in outside_folds(bodies))


def memory_order(rank: int, operands: Sequence[Strided]) -> list[int]:
    """The axes, slowest first. They stay in row-major order unless the operands agree otherwise."""
    in_memory = [x for x in operands if x.buffer is not None]

    def goes_outside(axis: int, other: int) -> bool | None:
        pairs = [(abs(x.strides[axis]), abs(x.strides[other])) for x in in_memory]
        votes = [a > b for a, b in pairs if a and b]
        return all(votes) if votes else None

    order: list[int] = []
    for axis in range(rank):
        place = len(order)
        for earlier in reversed(range(len(order))):
            verdict = goes_outside(axis, order[earlier])
            if verdict is False:
                break
            place = earlier if verdict else place
        order.insert(place, axis)
    return order


def find_loops(
    space: Sequence[int],
    axes: Sequence[int],
    order: Sequence[int],
    arrays: Sequence[Strided],
    traits: Traits,
) -> Loops:
    """The fewest loops that cover `space`, over which all `arrays` are already broadcast."""

    def merged(some_axes: Sequence[int]) -> list[Loop]:
        loops: list[Loop] = []
        for axis in (axis for axis in some_axes if space[axis] != 1):
            strides = tuple([array.strides[axis] for array in arrays])
            loop = Loop(space[axis], strides, tuple([array.repeats[axis] for array in arrays]))
            if loops and _continues(loops[-1], loop):
                loop = loop._replace(extent=loop.extent * loops.pop().extent)
            loops.append(loop)
        return loops or [Loop(1, (0,) * len(arrays), (1,) * len(arrays))]

    kept = merged([axis for axis in order if axis not in axes])
    if any(space[axis] == 0 for axis in axes):
        # An empty array must not look as if it were constant along the row, and so safe to read.
        empty = [any(array.shape[axis] == 0 for axis in axes) for array in arrays]
        strides = tuple(array.itemsize * e for array, e in zip(arrays, empty, strict=True))
        return Loops(kept, [Loop(0, strides, (1,) * len(arrays))])
    row_major = traits.indexed or traits.order is not ir.Order.ANY
    reduced = merged(axes if row_major else [axis for axis in order if axis in axes])
    if math.prod(loop.extent for loop in reduced) <= SHORT:
        kept = _with_room_for_lanes(kept)
    elif kept[-1].extent == 1 and not row_major:
        reduced = _with_room_for_lanes(reduced)
    return Loops(kept, reduced)


def _with_room_for_lanes(loops: list[Loop]) -> list[Loop]:
    """Strided vectors are better than nearly empty ones."""
    if len(loops) > 1 and loops[-1].extent <= _NARROW and loops[-2].extent > SHORT:
        return [*loops[:-2], loops[-1], loops[-2]]
    return loops


def _load_cost(step: float) -> float:
    """Elements a few apart are loaded with all those between them, and picked out in registers."""
    return abs(step) + (step < 0) if step in range(-SHORT, SHORT + 1) else _GATHER_COST


def _continues(outer: Loop, inner: Loop) -> bool:
    """Whether running `inner` on past its end would step through `outer`."""
    return all(
        outer_repeat == 1
        and inner.extent % repeat == 0
        and outer_stride == inner.extent // repeat * stride
        for outer_stride, outer_repeat, stride, repeat in zip(
            outer.strides, outer.repeats, inner.strides, inner.repeats, strict=True
        )
    )


def classify(loops: Loops, arrays: Sequence[Strided], operands: int, traits: Traits) -> Layout:
    """The class of `loops`. The first `operands` of the arrays are read, and the rest written."""
    layout = _choose_schedule(loops, arrays[:operands], traits)
    accesses = [_access(layout, loops, k, array) for k, array in enumerate(arrays)]
    return layout._replace(accesses=tuple(accesses))


def _is_packed(outer: Loop, inner: Loop, k: int, array: Strided) -> bool:
    """Whether the two loops together go through the k-th array with no gaps."""
    return inner.strides[k] == array.itemsize and outer.strides[k] == array.itemsize * inner.extent


def _is_grid(loops: Loops, arrays: Sequence[Strided], order: ir.Order) -> bool:
    """Whether all that is read along a row is shared along one of the last two kept loops."""
    if len(loops.kept) < 2 or len(loops.reduced) > 1:
        return False
    line, column, row = *loops.kept[-2:], loops.reduced[0]
    moving = [k for k in range(len(arrays)) if row.strides[k]]
    runs_along = order is ir.Order.ANY and all(
        abs(row.strides[k]) <= arrays[k].itemsize for k in moving
    )
    if runs_along and max(line.extent, column.extent) <= _SMALL_GRID:
        return False  # lanes along the rows are full, and those of so few columns would not be
    ways = {(line.strides[k] != 0, column.strides[k] != 0) for k in moving}
    is_shared = ways - {(False, False)} == {(True, False), (False, True)}
    is_large = min(line.extent, column.extent, row.extent) > SHORT
    return is_shared and is_large and len(moving) <= _MOST_GRID_OPERANDS


def _choose_schedule(loops: Loops, arrays: Sequence[Strided], traits: Traits) -> Layout:
    """All of a Layout but its accesses, from the `arrays` that are read."""
    column, row = loops.kept[-1], loops.reduced[-1]
    read = [k for k, array in enumerate(arrays) if array.buffer is not None]

    def cost(loop: Loop) -> tuple[float, int]:
        """What it would cost to fill vectors along `loop`, and how far apart the elements are."""
        steps = [loop.strides[k] / arrays[k].itemsize for k in read if loop.strides[k]]
        price = sum(map(_load_cost, steps))
        if loop.extent == 1:
            return math.inf, 0
        if loop is row and len(loops.reduced) > 1 and loop.extent <= _NARROW:
            price += _GATHER_COST
        return price if steps else _GATHER_COST, sum(abs(loop.strides[k]) for k in read)

    short_row, interleaved = None, 1
    is_short = 0 < math.prod(loop.extent for loop in loops.reduced) <= SHORT
    rows_are_inner = cost(row) <= cost(column)
    if len(loops.reduced) == 1 and row.extent == 1:
        schedule, short_row = Schedule.DIRECT, 1
    elif traits.suits_grid and _is_grid(loops, arrays, traits.order):
        schedule = Schedule.GRID
    elif column.extent == 1:
        schedule = Schedule.ALONG if traits.order is ir.Order.ANY else Schedule.SCALAR
    elif rows_are_inner and len(loops.reduced) == 1 and 0 < row.extent <= SHORT:
        schedule, short_row = Schedule.DIRECT, row.extent
    elif traits.order is ir.Order.PAIRWISE or (is_short and column.extent > SHORT):
        schedule = Schedule.DIRECT
    elif traits.order is ir.Order.SEQUENTIAL:
        schedule = Schedule.DIRECT if cost(column)[0] >= _GATHER_COST else Schedule.ACROSS
    elif rows_are_inner:
        schedule = Schedule.ALONG
    elif column.extent <= SHORT and any(_is_packed(row, column, k, arrays[k]) for k in read):
        schedule, interleaved = Schedule.ALONG, column.extent
    else:
        schedule = Schedule.ACROSS
    rows_are_short = is_short and schedule is Schedule.DIRECT
    return Layout(schedule, len(loops.kept), (), short_row, interleaved, rows_are_short)


def _access(layout: Layout, loops: Loops, k: int, array: Strided) -> Access:
    """How the k-th array is walked. A stride joins the class only if the kernel gains by that."""
    column, row = loops.kept[-1], loops.reduced[-1]
    along, interleaved = layout.schedule is Schedule.ALONG, layout.interleaved > 1

    def in_class(loop: Loop) -> bool:
        stride = loop.strides[k]
        is_near = _load_cost(stride / array.itemsize) < _GATHER_COST
        if layout.schedule is Schedule.GRID:
            return is_near and any(loop is each for each in (loops.kept[-2], column, row))
        if loop is column and along:  # its lanes run along the row, if it is read there
            return (interleaved or not row.strides[k]) and stride in (0, array.itemsize)
        if loop is column:
            return is_near or bool(layout.short_row and _is_packed(column, row, k, array))
        if loop is row and layout.schedule is Schedule.DIRECT and stride == array.itemsize:
            return True
        if loop is row and (layout.short_row or along):
            return (stride == 0 or _is_packed(row, column, k, array)) if interleaved else is_near
        # Of any other loop, it matters only that the array is the same all along a row.
        return stride == 0 and any(loop is each for each in loops.reduced)

    every = [*loops.kept, *loops.reduced]
    strides = tuple([loop.strides[k] if in_class(loop) else None for loop in every])
    repeats = tuple([loop.repeats[k] for loop in every])
    given = [loop.strides[k] for loop in every if not in_class(loop)]
    even = array.buffer is None and any(strides) and math.gcd(array.offset, *given) % 2 == 0
    return Access(strides, repeats, array.buffer is not None, array.swapped, even)
