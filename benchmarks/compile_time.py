"""How the first call's time grows with a program: python -m benchmarks.compile_time"""

import os
import time

import numpy as np

import anyfold as af
from anyfold import ir

SIZES = (100, 1000)

# Each takes the value so far and the argument, and adds two operations.
STEPS = {
    "chain": lambda y, x: y * x + 0.5,
    "every value used twice": lambda y, x: y * y + y,
    "a call of a generic function": ir.function(lambda y, x: y * y - x),
    "transposes": lambda y, x: y + y.T,
    "chained reductions": lambda y, x: y - af.max(y, axis=1, keepdims=True),
}


def first_call(step, operations):
    def program(x):
        y = x
        for _ in range(operations // 2):
            y = step(y, x)
        return y

    start = time.process_time()
    af.jit(program)(np.ones((40, 40), np.float32))
    return time.process_time() - start


def main():
    os.environ["ANYFOLD_CACHE_DIR"] = "off"
    af.set_num_threads(1)
    af.sum(np.ones(4))  # starts LLVM and the runtime
    print(f"{'operations':30}", *(f"{size:8}" for size in SIZES))
    for name, step in STEPS.items():
        print(f"{name:30}", *(f"{first_call(step, size):7.2f}s" for size in SIZES))


if __name__ == "__main__":
    main()
