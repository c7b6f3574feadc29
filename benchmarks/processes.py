"""One long-lived process for each library. All but the one being asked are held by SIGSTOP,
so that no thread pool spins during another library's turn."""

import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

from .libraries import Unsupported
from .worker import serve

TIMEOUT = 300
THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "NUMBA")
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
CACHE_VARIABLES = ("ANYFOLD_CACHE_DIR", "XDG_CACHE_HOME")


class Failure(Exception):
    """A library raised, crashed or hung."""


class Processes:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.running = {}

    def __enter__(self) -> "Processes":
        """Set up what the processes inherit: cores, thread counts and an empty kernel cache."""
        self.directory = tempfile.TemporaryDirectory(prefix="anyfold-benchmarks-")
        self.scratch = Path(self.directory.name)
        if sys.platform == "linux":  # XLA sizes its thread pool from the affinity.
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: self.threads])
        for name in BLAS_OVERRIDES:
            os.environ.pop(name, None)
        os.environ.update({f"{name}_NUM_THREADS": str(self.threads) for name in THREAD_VARIABLES})
        # Woken together, OpenMP's threads can land on one core and spin against each other.
        os.environ["OMP_PROC_BIND"] = "true"
        os.environ.update(dict.fromkeys(CACHE_VARIABLES, str(self.scratch / "cache")))
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()
        self.directory.cleanup()

    def start(self, name: str) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, name, self.threads))
        process.start()
        theirs.close()
        self.running[name] = process, ours

    def end(self, *names: str) -> None:
        """End the named processes, or all of them. Each starts again when it is next asked."""
        for name in names or list(self.running):
            process, connection = self.running.pop(name)
            process.kill()
            process.join()
            connection.close()

    def ask(self, name: str, method: str, *arguments: object):
        """Call a method of the `Worker` in the process called `name`."""
        if name not in self.running:
            self.start(name)
        process, connection = self.running[name]
        try:
            os.kill(process.pid, signal.SIGCONT)
            connection.send((method, arguments))
            if not connection.poll(TIMEOUT):
                self.end(name)
                raise Failure(f"no answer in {TIMEOUT} s")
            status, value = connection.recv()
        except (EOFError, OSError):
            process.join(1)
            self.end(name)
            raise Failure(f"the process died with status {process.exitcode}") from None
        os.kill(process.pid, signal.SIGSTOP)
        if status == "unsupported":
            raise Unsupported
        if status == "failed":
            raise Failure(value)
        return value
