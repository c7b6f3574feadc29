"""The inside of a library's process: it prepares one call at a time, checks it and times it."""

import importlib
import os
import timeit
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter

import numpy as np

from . import reference
from .cells import Task
from .libraries import LIBRARIES, Unsupported

SHORTEST_BATCH = 1e-4  # Seconds; long enough to hide the cost of reading the clock.


class Worker:
    def __init__(self, name: str, threads: int) -> None:
        self.name, self.threads = name, threads
        self.library = None
        self.calls = {}

    def write_expected(self, task: Task, path: Path) -> None:
        reference.write_expected(task, path)

    def prepare(self, label: str, task: Task, expected: Path) -> tuple[float, str | None]:
        """The first call's time, and what is wrong with its result."""
        if self.library is None:
            library = importlib.import_module(f"benchmarks.libraries.{LIBRARIES[self.name].module}")
            library.start(self.threads)
            self.library = library
        call = self.calls[label] = self.library.prepare(task)
        started = perf_counter()
        result = call()
        seconds = perf_counter() - started
        result = getattr(self.library, "to_numpy", np.asarray)(result)
        return seconds, reference.mismatch(task, result, expected, strict=self.name == "anyfold")

    def time(self, label: str, duration: float) -> float:
        """The best time for one call, over batches that last `duration` together."""
        timer = timeit.Timer(self.calls[label])
        deadline = perf_counter() + duration
        best = timer.timeit(1)
        while perf_counter() < deadline:
            count = int(SHORTEST_BATCH / best) + 1
            best = min(best, timer.timeit(count) / count)
        return best


def serve(connection: Connection, name: str, threads: int) -> None:
    """Answer each (method, arguments) with (status, value) until the other end closes."""
    # In a group of its own, a stopped process is ended by the system if its parent dies.
    os.setpgid(0, 0)
    warnings.simplefilter("ignore")
    worker = Worker(name, threads)
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            reply = "done", getattr(worker, method)(*arguments)
        except Unsupported:
            reply = "unsupported", None
        except Exception as error:
            reply = "failed", f"{type(error).__name__}: {error}"
        connection.send(reply)
