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
AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c",
    "NUMBA_CPU_NAME": "x86-64-v3",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "BENCHMARK_AVX2_ONLY": "1",  # for with_anyfold
}


class Failure(Exception):
    """A library raised, crashed or hung."""


class Processes:
    def __init__(self, threads: int, avx2_only: bool) -> None:
        self.threads, self.avx2_only = threads, avx2_only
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
        os.environ.update(AVX2_ONLY if self.avx2_only else {})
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
