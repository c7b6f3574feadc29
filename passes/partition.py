"""Cuts a nest's work into tasks, and gives the arguments that tell its kernel so.

A task takes one chunk of the rows of one panel. Where the chunks begin decides a result's last
bits, so that depends on the shape and layout alone. Panels and threads may be cut as suits.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from anyfold.ir.counts import ceil_divide, floor_power_of_two, round_up
from anyfold.passes.layout import Layout, Loops, Schedule, Traits

GRANULE = 256
"""Chunks are whole multiples of this many elements."""
PANEL_GRANULE = 64
"""Panels are whole multiples of this many rows, so that every vector fits their padding."""
GRID_GRANULE = 4
"""A panel of a grid has whole multiples of this many lines."""
LOOKAHEAD_BYTES = 4096
"""About what memory delivers in the time that it takes to answer."""
STREAMS = 8
"""How many places in memory a processor can read from at full speed."""

_ELEMENTS_PER_TASK = 1 << 15
_ELEMENTS_IN_CACHE = 1 << 12  # which a panel may read twice, the second time from the first level
_ELEMENTS_IN_LAST_CACHE = 1 << 21
_MOST_CHUNKS = 64
_SHORTEST_CHUNK_ACROSS = 512  # a shorter one spends too long on writing out its states
_NARROWEST_PANEL = 128
_USUAL_PANEL = 1024  # chunks are sized for this, as the real width depends on the threads
_GRID_PANELS_A_THREAD = 16  # with this many, an uneven share hardly shows
_LONGEST_TASK = 1 << 26  # in elements; threads look for interrupts between tasks


class Partition(NamedTuple):
    """How a nest is cut. There is one task for each panel and chunk."""

    panels: int  # in all
    panel_width: int
    chunks: int  # a power of two
    chunk_length: int
    elements: int
    panel_lines: int = 1  # only a grid's panels have more


def partition(loops: Loops, layout: Layout, traits: Traits, widest: int, threads: int) -> Partition:
    """`widest` is the most rows that the kernel can take at once; in a grid, the most lines."""
    columns = loops.kept[-1].extent
    sheets = math.prod(loop.extent for loop in loops.kept[:-1])
    length = math.prod(loop.extent for loop in loops.reduced)
    elements = sheets * columns * length

    if layout.schedule is Schedule.GRID:
        return _partition_grid(loops, length, elements, widest, threads)

    chunks = 1
    if traits.splittable and layout.schedule in (Schedule.ALONG, Schedule.ACROSS) and elements:
        across = layout.schedule is Schedule.ACROSS
        rows_at_once = min(columns, _USUAL_PANEL) if across else layout.interleaved
        work = length * rows_at_once
        wanted = min(work // _ELEMENTS_PER_TASK, _MOST_CHUNKS * work // elements)
        wanted = min(wanted, length // _SHORTEST_CHUNK_ACROSS) if across else wanted
        chunks = floor_power_of_two(max(wanted, work // _LONGEST_TASK))
    chunk_length = round_up(ceil_divide(length, chunks), GRANULE)

    width = widest
    if layout.schedule is Schedule.ALONG:
        held = _ELEMENTS_IN_CACHE if traits.rereads else _ELEMENTS_PER_TASK // 2
        fitting = min(held // max(length, 1), widest, columns)
        width = layout.interleaved if layout.interleaved > 1 else max(fitting, 1)
    elif layout.schedule in (Schedule.ACROSS, Schedule.DIRECT):
        if layout.schedule is Schedule.DIRECT:
            width = min(width, _ELEMENTS_PER_TASK // max(length, 1))
        pieces = ceil_divide(columns, max(width, PANEL_GRANULE))
        if sheets * chunks * pieces < 4 * threads and elements >= 2 * _ELEMENTS_PER_TASK:
            even = round_up(sheets * chunks * pieces, threads) // (sheets * chunks)
            pieces = max(min(even, ceil_divide(columns, _NARROWEST_PANEL)), pieces)
        width = round_up(ceil_divide(columns, max(pieces, 1)), PANEL_GRANULE) or PANEL_GRANULE
    return Partition(sheets * ceil_divide(columns, width), width, chunks, chunk_length, elements)


def _partition_grid(
    loops: Loops, length: int, elements: int, most_lines: int, threads: int
) -> Partition:
    """Each grid is cut into stacks that are one granule wide, and each stack into panels."""
    *batches, lines, columns = (loop.extent for loop in loops.kept)
    stacks = math.prod(batches) * ceil_divide(columns, PANEL_GRANULE)
    pieces = ceil_divide(lines, most_lines)
    if stacks * pieces < _GRID_PANELS_A_THREAD * threads and 2 * elements >= _ELEMENTS_PER_TASK:
        pieces = ceil_divide(round_up(stacks * pieces, threads), stacks)
    height = round_up(ceil_divide(lines, pieces), GRID_GRANULE)
    panels = stacks * ceil_divide(lines, height)
    return Partition(panels, PANEL_GRANULE, 1, length, elements, height)


def arguments(loops: Loops, cut: Partition, *, merging: bool) -> dict[str, int]:
    """The kernel's integer arguments by name, for taking in elements or for `merging` chunks."""
    values = {
        "panel_rows": cut.panel_width,
        "panel_lines": cut.panel_lines,
        "strips": _strips(loops, cut),
        "strips_adjoin": _strips_adjoin(loops, cut),
        "panel_granules": cut.panel_width // PANEL_GRANULE,
        "chunk_granules": cut.chunk_length // GRANULE,
        "chunk_bits": 0 if merging else cut.chunks.bit_length() - 1,
        "chunks_to_merge": cut.chunks if merging else 0,
    }
    return values | loop_arguments(loops)


def loop_arguments(loops: Loops) -> dict[str, int]:
    """The lengths and strides, by the names that a Frame gives them."""
    values = {}
    for depth, loop in enumerate((*loops.kept, *loops.reduced)):
        values[f"extent{depth}"] = loop.extent
        for array, stride in enumerate(loop.strides):
            values[f"stride{array}_{depth}"] = stride
    return values


def _strips_adjoin(loops: Loops, cut: Partition) -> bool:
    """Whether a panel's strips are short, and lie end to end in memory."""
    column, row = loops.kept[-1], loops.reduced[-1]
    apart, step = max(zip(row.strides, column.strides, strict=True))
    return column.extent <= cut.panel_width and apart == step * column.extent <= LOOKAHEAD_BYTES


def _strips(loops: Loops, cut: Partition) -> int:
    """How many positions to take across a panel at once. The more, the less its states move."""
    apart = max(map(abs, loops.reduced[-1].strides))
    fewest = 2 * STREAMS if cut.elements < _ELEMENTS_IN_LAST_CACHE else STREAMS
    return min(max(4 * LOOKAHEAD_BYTES // max(apart, 1), fewest), GRANULE)
