"""Measure one cell: check every entrant's result, then let them take turns."""

from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter

from .cells import Cell, Entrant
from .libraries import LIBRARIES, Unsupported
from .processes import Failure, Processes

ROUNDS = 5
FEWEST_ROUNDS = 2
HOPELESS = 5  # After one turn, a peer this many times slower than the best peer stops.
LONG_CALL = 0.03  # Seconds. A first call this long counts as a turn, unless it compiled.
VERY_LONG_CALL = 1.0  # Seconds. Such a call is timed once.


@dataclass
class Timing:
    entrant: Entrant
    seconds: float | None = None
    wrong: str | None = None
    error: str | None = None
    turns: int = 0

    @property
    def is_right(self) -> bool:
        return self.seconds is not None and self.wrong is None


@dataclass(frozen=True)
class Result:
    cell: Cell
    anyfold: Timing
    peers: list[Timing]

    @property
    def fastest(self) -> Timing | None:
        """The peer to beat, even if its answer is wrong."""
        timed = (peer for peer in self.peers if peer.seconds is not None)
        return min(timed, key=lambda peer: peer.seconds, default=None)

    @property
    def ratio(self) -> float | None:
        if self.fastest and self.anyfold.is_right:
            return self.fastest.seconds / self.anyfold.seconds
        return None

    def deserves_turn(self, timing: Timing) -> bool:
        if timing.seconds is None or (timing.turns and timing.seconds > VERY_LONG_CALL):
            return False
        if timing is self.anyfold:
            return timing.is_right
        return not timing.turns or timing.seconds < HOPELESS * self.fastest.seconds


def make_first_calls(timings: list[Timing], processes: Processes) -> None:
    expected, expected_task = processes.scratch / "expected.npy", None
    for timing in timings:
        entrant = timing.entrant
        if entrant.task != expected_task:
            processes.ask("reference", "write_expected", entrant.task, expected)
            expected_task = entrant.task
        try:
            with suppress(Unsupported):
                timing.seconds, timing.wrong = processes.ask(
                    entrant.library, "prepare", entrant.label, entrant.task, expected
                )
                compiles = LIBRARIES[entrant.library].compiles
                timing.turns = int(not compiles and timing.seconds > LONG_CALL)
        except Failure as failure:
            timing.error = str(failure)


def take_turn(timing: Timing, processes: Processes, duration: float) -> None:
    try:
        seconds = processes.ask(timing.entrant.library, "time", timing.entrant.label, duration)
        timing.seconds = min(timing.seconds, seconds)
        timing.turns += 1
    except Failure as failure:
        timing.seconds, timing.error = None, str(failure)


def measure(cell: Cell, processes: Processes, budget: float) -> Result:
    timings = [
        Timing(entrant) for entrant in (Entrant("anyfold", "anyfold", cell.task), *cell.peers)
    ]
    result = Result(cell, timings[0], timings[1:])
    try:
        make_first_calls(timings, processes)
    except Failure as failure:
        result.anyfold.seconds, result.anyfold.error = None, f"no reference: {failure}"
    deadline = perf_counter() + budget
    for done in range(0 if cell.group.first_call else ROUNDS):
        if done >= FEWEST_ROUNDS and perf_counter() > deadline:
            break
        for timing in timings:
            if result.deserves_turn(timing):
                take_turn(timing, processes, budget / ROUNDS / len(timings))
    return result
