"""Peak memory beyond a call's inputs and result. It should not grow with the input."""

import tracemalloc

import numpy as np

import anyfold as af

from .libraries.with_anyfold import operation
from .shapes import SIZES

CALLS = {
    "sum": lambda x: af.sum(x),
    "var, outer axis": lambda x: af.var(x, 0),
    "argmax, contiguous axis": lambda x: af.argmax(x, 1),
    "logsumexp": lambda x: af.logsumexp(x),
    "exact sum": lambda x: af.sum(x, acc="exact"),
    "matrix-vector product": lambda x: af.matmul(x, x[0]),
    "softmax": lambda x: operation("softmax")(x),
}


def extra_bytes(call, x) -> int:
    call(x)
    tracemalloc.start()  # A kernel's workspace comes from Python's allocator.
    result = call(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak - result.nbytes


def main() -> None:
    counts = SIZES["cache"], 10 * SIZES["cache"], SIZES["memory"], 10 * SIZES["memory"]
    print(f"{'KiB, for this many bfloat16s':<30}", *(f"{count:>12,}" for count in counts))
    arrays = [af.cast(np.ones((round(count**0.5),) * 2, bool), "bfloat16") for count in counts]
    for name, call in CALLS.items():
        print(f"{name:<30}", *(f"{extra_bytes(call, x) / 1024:>12.1f}" for x in arrays))


if __name__ == "__main__":
    main()
