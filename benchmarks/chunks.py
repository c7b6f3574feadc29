"""Reductions of Dask arrays, beside Dask's own: `python -m benchmarks.chunks`.

Both run on one thread under Dask's synchronous scheduler, and the time includes building the graph.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

import anyfold as af

_REPEATS = 5
_OPERATIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "sum": (af.sum, da.sum),
    "sum, axis 0": (functools.partial(af.sum, axis=0), functools.partial(da.sum, axis=0)),
    "max": (af.max, da.max),
    "argmax": (af.argmax, da.argmax),
    "var": (af.var, da.var),
    "mean, omitting NaN": (functools.partial(af.mean, nan="omit"), da.nanmean),
    "exact sum, beside Dask's plain one": (functools.partial(af.sum, acc="exact"), da.sum),
}
# The shape, the chunks and the dtype. The last shows what a task costs by itself.
_ARRAYS = [
    ((8192, 4096), 2048, "float32"),
    ((4096, 4096), 2048, "float64"),
    ((512, 512), 32, "float32"),
]


def _milliseconds(operation: Callable[..., Any], array: da.Array) -> float:
    start = time.perf_counter()
    operation(array).compute(scheduler="synchronous")
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    af.set_num_threads(1)
    random = da.random.default_rng(0)
    for shape, chunks, dtype in _ARRAYS:
        array = random.standard_normal(shape, chunks=chunks, dtype=np.dtype(dtype)).persist()
        print(f"{dtype} {shape} in {array.npartitions} chunks: Anyfold, Dask (ms)")
        for name, pair in _OPERATIONS.items():
            times = [[_milliseconds(each, array) for each in pair] for _ in range(_REPEATS)]
            ours, theirs = np.min(times, axis=0)
            print(f"  {name:36}{ours:8.1f}{theirs:8.1f}")


if __name__ == "__main__":
    main()
