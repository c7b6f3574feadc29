"""The records that describe what is measured. They hold no data, so they travel cheaply."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Operand:
    """A recipe from which every process builds the same array.

    The array is stored with `shape`, and the operation sees `[..., start::step]` of it.
    """

    format: str
    shape: tuple[int, ...]
    seed: int = 0
    values: Literal["normal", "with_nans", "wide_span"] = "normal"
    start: int = 0
    step: int = 1

    def view(self, stored):
        is_whole = (self.start, self.step) == (0, 1)
        return stored if is_whole else stored[..., self.start :: self.step]


@dataclass(frozen=True)
class Task:
    """One call. Each library has its own spelling of `op`, which takes `option` last."""

    op: str
    operands: tuple[Operand, ...]
    option: int | str | None = None
    """The axis of a reduction, the format of a cast or accumulator, or a GPU's name."""


@dataclass(frozen=True)
class Entrant:
    """A column of the report: a task, and the library whose process runs it."""

    label: str
    library: str
    task: Task


@dataclass(frozen=True)
class Group:
    """Cells that share a target, which is a least value for a statistic of their ratios."""

    suite: str
    name: str
    target: float | None
    statistic: Literal["geomean", "median", "worst"] = "geomean"
    has_floor: bool = False
    """Whether each cell of cache or memory size must also reach `FLOOR` by itself."""
    first_call: bool = False
    """Whether the first call is what counts, rather than the best repeat."""
    new_processes: bool = False


FLOOR = 0.95


@dataclass(frozen=True)
class Cell:
    """A row of the report: Anyfold runs `task`, and the fastest of `peers` sets the ratio."""

    group: Group
    format: str
    layout: str
    size: str
    task: Task
    peers: tuple[Entrant, ...]

    @property
    def name(self) -> str:
        return f"{self.task.op} {self.format} {self.layout} {self.size}"

    def against(self, libraries: Collection[str]) -> "Cell":
        """This cell without the peers from other libraries. Anyfold's own baselines stay."""
        kept = (peer for peer in self.peers if peer.library in (*libraries, "anyfold"))
        return replace(self, peers=tuple(kept))
