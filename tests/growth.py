"""Whether memory levels off, on Linux: python -m tests.growth"""

import argparse
import gc
import os
import sys
import tempfile

import numpy as np

import anyfold as af

REPORTS = 10
# In bytes, over the second half of a run. llvmlite never frees a pass builder's callbacks.
MOST_LOST_A_KERNEL, MOST_LOST_A_SHAPE = 2500, 5

ONES = np.ones((109, 109), "int8")
shifted = af.jit(lambda x, k: x.astype("int32") + k, static="k")


def new_kernel(k):
    """From a function that stays, or from one that is dropped at once."""
    if k % 2:
        assert shifted(ONES[0, :1], k)[0] == k + 1
    else:
        assert af.jit(lambda x: af.max(x.astype("int32") - k))(ONES[0, :3]) == 1 - k


def new_shape(k):
    shape = [9 + k // 100**place % 100 for place in (1, 0)]
    x = np.broadcast_to(ONES[: shape[0], : shape[1]], (1 + k // 100**2, *shape))
    assert af.sum(x, -1)[0, 0] == shape[1]


def resident_bytes():
    gc.collect()
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def levels_off(make, count, most_lost):
    sizes, step = [resident_bytes()], count // REPORTS
    for first in range(0, step * REPORTS, step):
        for k in range(first, first + step):
            make(k)
        sizes.append(resident_bytes())
    lost = (sizes[-1] - sizes[REPORTS // 2]) / (count / 2)
    megabytes = " ".join(f"{size / 1e6:.0f}" for size in sizes)
    print(f"{make.__name__}, {count:,} times: {megabytes} MB; at the end, {lost:.0f} bytes each")
    return lost <= most_lost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=10_000)
    parser.add_argument("--shapes", type=int, default=1_000_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["ANYFOLD_CACHE_DIR"]:
        outcomes = [
            levels_off(new_shape, args.shapes, MOST_LOST_A_SHAPE),
            levels_off(new_kernel, args.kernels, MOST_LOST_A_KERNEL),
        ]
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
