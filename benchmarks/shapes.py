"""Layouts and sizes, and the shapes that they give."""

import math
import random
from dataclasses import dataclass

from .cells import Operand
from .data import BLOCK_FORMATS, LONGEST_RUN

SIZES = {"small": 1_000, "cache": 250_000, "memory": 32_000_000}
MATMUL_SIZES = {"small": 32, "cache": 256}


@dataclass(frozen=True)
class Layout:
    rank: int
    axis: int | None
    row: int | None = None
    """The length of the last axis, where the layout fixes it."""
    start: int = 0
    step: int = 1

    def suits(self, format: str) -> bool:
        """A block format is stored and sliced in whole runs."""
        return format not in BLOCK_FORMATS or (self.row is None and self.step == 1)


LAYOUTS = {
    "all": Layout(1, None),
    "contiguous": Layout(2, 1),
    "outer": Layout(2, 0),
    "rows3": Layout(2, 1, row=3),
    "rows8": Layout(2, 1, row=8),
    "middle": Layout(3, 1),
    "sliced": Layout(2, 1, start=LONGEST_RUN),
    "strided": Layout(2, 1, step=2),
}


@dataclass(frozen=True)
class Shapes:
    """Without a seed, extents are near equal: 1000, 500 x 500, 5657 x 5657. With one, they vary."""

    seed: int | None

    def extent(self, about: float, *key: object) -> int:
        if self.seed is None:
            return round(about)
        return round(about * random.Random(repr((self.seed, key))).uniform(0.75, 1.3)) | 1

    def operand(self, format: str, layout: str, size: str, values: str = "normal") -> Operand:
        plan, count = LAYOUTS[layout], SIZES[size]
        side = count / plan.row if plan.row else count ** (1 / plan.rank)
        leading = [self.extent(side, layout, size, axis) for axis in range(plan.rank - 1)]
        last = plan.row or round(count / math.prod(leading))
        if self.seed is not None and not plan.row:
            last = (last if leading else self.extent(last, layout, size)) | 1
        if format in BLOCK_FORMATS:
            last = max(1, round(last / LONGEST_RUN)) * LONGEST_RUN
        shape = (*leading, plan.start + last * plan.step)
        return Operand(format, shape, self.seed or 0, values, plan.start, plan.step)

    def matrices(self, format: str, side: int) -> tuple[Operand, Operand]:
        m, k, n = (self.extent(side, "matmul", side, axis) for axis in range(3))
        seed = self.seed or 0
        return Operand(format, (m, k), seed), Operand(format, (k, n), seed + 1)
