"""Chooses what each thread does, and how many threads share a row.

A row is reduced by a team: one thread, part of a warp, a warp or a whole block. Where rows are few
and long, each is also cut into chunks, and a team takes one chunk. Those counts are arguments, so
one kernel serves them all. They depend on the shape and layout alone: not on the GPU, and not on
alignment, which only decides whether a vector is loaded whole.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anyfold import ir
from anyfold.ir.counts import ceil_divide, ceil_power_of_two, floor_power_of_two
from anyfold.ir.gpu import BLOCK, BLOCK_BITS, VECTOR_BYTES, WARP
from anyfold.passes.contents import sweeps_in
from anyfold.passes.layout import Access, Layout, Loop, Loops, Schedule, Strided, Traits
from anyfold.passes.loops import widths
from anyfold.passes.partition import loop_arguments

SLOT_BYTES = 8
"""The room for one field of a state, in shared memory or the workspace."""

_BYTES_IN_FLIGHT = 64  # for each thread; with fewer, memory is not kept busy
_MOST_LOADS = 16
_LONGEST_BATCH = 64  # in elements
_BATCH_OPERATIONS = 2048  # a batch is unrolled, so heavy code gets a short one
_STATE_REGISTERS = 32  # for all the rows of one thread; with more, too few threads run at once
_THREADS_TO_FILL = 1 << 18  # about what the largest GPUs run at once
_BATCHES_PER_CHUNK = 4  # for each thread; a shorter chunk does not pay for merging


class Demands(NamedTuple):
    """What a Map's function asks of a schedule."""

    is_ordered: bool
    sweeps: int
    state_sizes: list[int]  # of the fields of all of them
    operations: int  # for one element, roughly
    per_row: range  # the arrays that are results with one value a row
    writes_elements: bool

    @staticmethod
    def of(nest: ir.Map) -> Demands:
        sweeps, first = sweeps_in(nest.function.body), len(nest.operands)
        results = list(nest.function.body)[nest.row_results :]
        taken = [
            v for s in sweeps for _, work in widths.innermost(s.fold, s.elements) for v in work
        ]
        return Demands(
            Traits.of(nest).order is not ir.Order.ANY,
            len(sweeps),
            [dtype.itemsize for sweep in sweeps for dtype in sweep.fold.state_dtypes],
            max(len(widths.operations([*results, *taken])), 1),
            range(first, first + nest.row_results),
            bool(results),
        )


class Threading(NamedTuple):
    """The class of layout that a kernel is compiled for.

    ALONG, a vector is successive elements of one row, and neighbouring threads share that row.
    ACROSS, it is one element each of neighbouring rows. DIRECT is for ordered folds: a thread takes
    its row alone.
    """

    layout: Layout
    vector: int  # its length
    batch: int  # how many vectors a thread loads before it uses any
    aligned: tuple[bool, ...]  # for each array, whether a vector of it is one access

    @property
    def rows(self) -> int:
        """How many rows a vector spans."""
        return self.vector if self.layout.schedule is Schedule.ACROSS else 1

    @property
    def positions(self) -> int:
        """How many positions in a row a vector spans."""
        return self.vector // self.rows


class Stage(NamedTuple):
    """One launch of a kernel."""

    blocks: int
    integers: dict[str, int]  # its arguments by name


class Grid(NamedTuple):
    stages: list[Stage]
    partial_bytes: int


def as_rows(demands: Demands, loops: Loops) -> Loops:
    """An elementwise nest has rows of one element. Its innermost loop makes better ones."""
    row, *others = loops.reduced
    if demands.sweeps or demands.per_row or others or row.extent != 1:
        return loops
    return Loops(loops.kept[:-1] or [row], loops.kept[-1:])


def classify_threads(
    demands: Demands, loops: Loops, arrays: Sequence[Strided], misalignments: Mapping[int, int]
) -> Threading:
    """`misalignments` has the address of each buffer modulo VECTOR_BYTES, unless that is 0."""
    in_memory = [k for k, array in enumerate(arrays) if array.buffer is not None]
    streams = [k for k in in_memory if k not in demands.per_row]

    def spread(loop: Loop) -> float:
        """How far apart threads read if they are neighbours along `loop`."""
        steps = [abs(loop.strides[k]) / loop.repeats[k] / arrays[k].itemsize for k in streams]
        return sum(min(step, WARP) for step in steps) if loop.extent != 1 else math.inf

    row, column = loops.reduced[-1], loops.kept[-1]
    along = spread(row) <= spread(column)
    schedule, inner = (Schedule.ALONG, row) if along else (Schedule.ACROSS, column)
    every = [*loops.kept, *loops.reduced]
    depth = len(every) - 1 if along else len(loops.kept) - 1

    packed = [k for k in streams if inner.strides[k] == arrays[k].itemsize]
    densest = max((arrays[k].itemsize / inner.repeats[k] for k in packed), default=None)
    elements = min(_BATCH_OPERATIONS / demands.operations, _LONGEST_BATCH)
    registers = sum(ceil_divide(size, 4) for size in demands.state_sizes)
    most_rows = math.inf if along else _STATE_REGISTERS / max(registers, 1)
    vector = floor_power_of_two(min(VECTOR_BYTES / densest if densest else 1, elements, most_rows))
    if not along or len(loops.reduced) > 1:  # only a whole row may end in part of a vector
        vector = math.gcd(vector, inner.extent)
    loads = _BYTES_IN_FLIGHT / (vector * (densest or SLOT_BYTES))
    batch = floor_power_of_two(min(elements / vector, loads, _MOST_LOADS))
    if demands.is_ordered:
        schedule, vector, batch = Schedule.DIRECT, 1, 1

    def access(k: int, array: Strided) -> Access:
        def in_class(at: int, stride: int) -> bool:
            # The CPU's loops run ordered folds. Told of a unit stride, they would load vectors.
            if at == depth and not demands.is_ordered:
                return stride in (0, array.itemsize)
            return stride == 0 and at >= len(loops.kept)

        own = [loop.strides[k] for loop in every]
        strides = [stride if in_class(at, stride) else None for at, stride in enumerate(own)]
        repeats = tuple([loop.repeats[k] for loop in every])
        return Access(tuple(strides), repeats, array.buffer is not None, array.swapped)

    def is_aligned(k: int, array: Strided) -> bool:
        count, rest = divmod(vector, inner.repeats[k])
        if k not in packed or rest or array.buffer is None:
            return False
        steps = [loop.strides[k] for at, loop in enumerate(every) if at != depth]
        start = misalignments.get(array.buffer, 0) + array.offset
        return math.gcd(start, *steps) % (count * array.itemsize) == 0

    accesses = tuple([access(k, array) for k, array in enumerate(arrays)])
    aligned = tuple([is_aligned(k, array) for k, array in enumerate(arrays)])
    return Threading(Layout(schedule, len(loops.kept), accesses), vector, batch, aligned)


def choose_grid(demands: Demands, loops: Loops, threading: Threading) -> Grid:
    """With several chunks, each sweep has a stage of its own, and a last one gives the results."""
    sweeps, writes_elements = demands.sweeps, demands.writes_elements
    rows = math.prod(loop.extent for loop in loops.kept)
    length = math.prod(loop.extent for loop in loops.reduced)
    teams = rows // threading.rows
    batch_length = threading.batch * threading.positions
    busy = floor_power_of_two(length / batch_length)  # with more threads, some have no whole batch
    wanted = floor_power_of_two(_THREADS_TO_FILL / teams) if sweeps else busy

    match threading.layout.schedule:
        case Schedule.ALONG:
            # A row that is read again should still be in cache, so few may be in hand at once.
            least = BLOCK if sweeps + writes_elements > 1 else WARP
            team = min(max(wanted, least), busy, BLOCK)
        case Schedule.ACROSS:
            columns = loops.kept[-1].extent // threading.rows
            neighbours = min(ceil_power_of_two(max(columns, 1)), WARP)
            team = min(wanted, busy, BLOCK // neighbours)
        case _:
            team = wanted = 1
    chunks = max(min(wanted, busy // _BATCHES_PER_CHUNK if sweeps else busy) // team, 1)
    stride = team * batch_length
    chunk_length = max(ceil_divide(length, chunks * stride), 1) * stride
    chunks = max(ceil_divide(length, chunk_length), 1)

    def stage(number: int, team: int, blocks_per_row: int, *, side_by_side: bool) -> Stage:
        bits = team.bit_length() - 1
        integers = loop_arguments(loops) | {
            "stage": number,
            "team_bits": bits,
            "lowest_team_bit": 0 if side_by_side else BLOCK_BITS - bits,
            "blocks_per_row": blocks_per_row,
            "chunks": chunks,
            "chunk_length": chunk_length,
        }
        return Stage(ceil_divide(teams * team, BLOCK) * blocks_per_row, integers)

    along = threading.layout.schedule is Schedule.ALONG
    count = sweeps + 1 if chunks > 1 else 1
    stages = [stage(number, team, chunks, side_by_side=along) for number in range(count)]
    if count > 1 and not writes_elements:  # the last stage reads nothing but partial states
        stages[-1] = stage(sweeps, min(floor_power_of_two(chunks), BLOCK), 1, side_by_side=True)
    return Grid(stages, (count > 1) * rows * chunks * len(demands.state_sizes) * SLOT_BYTES)
