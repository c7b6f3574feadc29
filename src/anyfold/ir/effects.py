"""A functor that follows mutable cells, and still visits shared nodes as seldom as it can."""

from __future__ import annotations

import math
from typing import Any

from anyfold.ir.node import Node
from anyfold.ir.scopes import ScopedFunctor


class EffectFunctor(ScopedFunctor):
    """Remembers a result only for as long as visiting its node again would give the same.

    Cells are numbered as they are made, so a node's own cells are those from some number on. A
    node that writes an older cell is visited each time. One that only reads them is visited again
    after the next write.
    """

    def __init__(self, root: Node) -> None:
        super().__init__(root)
        self.cells_made = 0
        # The oldest cells that the current node has read, and has written.
        self.oldest_read = self.oldest_written = math.inf
        # Results that hold until the next write, and the oldest cell that each depends on.
        self._readings: dict[Any, tuple[Any, float]] = {}

    def may_hold_cell(self, node: Any, result: Any) -> bool:
        """Whether the result of `node` can carry a cell away with it."""
        raise NotImplementedError

    def number_new_cell(self) -> int:
        self.cells_made += 1
        return self.cells_made - 1

    def note_read(self, cell: float) -> None:
        self.oldest_read = min(self.oldest_read, cell)

    def note_write(self, cell: int) -> None:
        self.oldest_written = min(self.oldest_written, cell)
        self._readings.clear()

    def __call__(self, node: Any, *args: Any) -> Any:
        key = self.frame_of(node), id(node)
        if key in self._readings:
            result, oldest = self._readings[key]
            self.note_read(oldest)
            return result
        first_own, read, written = self.cells_made, self.oldest_read, self.oldest_written
        self.oldest_read = self.oldest_written = math.inf
        result = super().__call__(node)
        gives_new_cell = self.cells_made > first_own and self.may_hold_cell(node, result)
        if gives_new_cell or self.oldest_written < first_own:
            self.forget(node)
        elif self.oldest_read < first_own:
            self.forget(node)
            self._readings[key] = result, self.oldest_read
        self.oldest_read = min(self.oldest_read, read)
        self.oldest_written = min(self.oldest_written, written)
        return result
