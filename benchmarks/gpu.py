"""Time Anyfold, PyTorch and CuPy on a GPU. A ratio above 1 means that Anyfold is faster."""

import argparse
import importlib.util
import math
import statistics
import sys
from functools import partial
from itertools import product
from time import perf_counter
from typing import NamedTuple

from .__main__ import add_list_option
from .data import MEAN
from .libraries import with_anyfold
from .programs import array_operations
from .report import show_ratio

OPERATIONS = [
    "sum",
    "max",
    "argmax",
    "absmax",
    "norm2",
    "var",
    "logsumexp",
    "statistics",
    "softmax",
]
FORMATS = ["float32", "bfloat16", "float8_e4m3fn"]
# Each has a shape, in which -1 takes up the rest of the elements, and an axis.
LAYOUTS = {
    "all": ((-1,), 0),
    "contiguous": ((-1, 4096), 1),
    "odd": ((-1, 5657), 1),
    "outer": ((-1, 4096), 0),
    "rows8": ((-1, 8), 1),
    "middle": ((64, -1, 1024), 1),
}
OVER_ROWS = ("contiguous", "odd", "rows8")
STREAMING = ("sum", "max", "absmax", "norm2")
BANDWIDTH_TARGET, FLOOR, NARROW_TARGET = 0.9, 1.0, 2.0
ROUNDS, CALLS = 5, 5


class Row(NamedTuple):
    op: str
    format: str
    layout: str
    ratio: float | None  # None if Anyfold's result is wrong
    share: float  # of the measured bandwidth


def best_times(torch, calls: dict) -> dict:
    """Seconds a call, the host's part included, as the best of interleaved rounds."""
    best = dict.fromkeys(calls, math.inf)
    for _, (name, call) in product(range(ROUNDS), calls.items()):
        torch.cuda.synchronize()
        start = perf_counter()
        for _ in range(CALLS):
            call()
        torch.cuda.synchronize()
        best[name] = min(best[name], (perf_counter() - start) / CALLS)
    return best


def measure_bandwidth(torch, count: int) -> float:
    """Bytes a second: the better of PyTorch's read and its copy."""
    source, copy = torch.ones(2, count, device="cuda")
    times = best_times(torch, {1: source.sum, 2: lambda: copy.copy_(source)})
    return max(passes * source.nbytes / seconds for passes, seconds in times.items())


def peer_calls(torch, cupy, op: str, x, arguments: tuple) -> dict:
    """Where a peer lacks the format, it widens first, and that time counts."""
    from .libraries import with_torch

    def four(library):
        return lambda x, axis: [library[name](x, axis) for name in with_anyfold.STATISTICS]

    own = with_torch.OPERATIONS | {"min": torch.amin, "mean": torch.mean}
    in_torch = own.get(op) or four(own)
    calls = {"torch": lambda: in_torch(x if x.itemsize > 1 else x.bfloat16(), *arguments)}
    if cupy is not None:
        theirs = array_operations(cupy, None) | {"min": cupy.min, "mean": cupy.mean}
        in_cupy = theirs.get(op) or four(theirs)
        calls["cupy"] = lambda: in_cupy(cupy.from_dlpack(x.float()), *arguments)
    return calls


def is_right(torch, op: str, ours, expected) -> bool:
    pairs = zip(ours, expected, strict=True) if op == "statistics" else [(ours, expected)]
    tolerance = 0 if op == "argmax" else 1e-5
    return all(torch.allclose(a.double(), b.double(), tolerance, tolerance) for a, b in pairs)


def run_cell(torch, cupy, op: str, format: str, layout: str, count: int, bandwidth: float) -> Row:
    shape, axis = LAYOUTS[layout]
    unit = -math.prod(shape)
    x = (torch.randn(count // unit * unit, device="cuda") + MEAN).reshape(shape)
    x, arguments = x.to(getattr(torch, format)), () if op == "softmax" else (axis,)
    calls = {"anyfold": partial(with_anyfold.operation(op), x, *arguments)}
    calls |= peer_calls(torch, cupy, op, x, arguments)
    expected = peer_calls(torch, None, op, x.double(), arguments)["torch"]()
    right = is_right(torch, op, calls["anyfold"](), expected)
    del expected

    times = best_times(torch, calls)
    ours = times.pop("anyfold")
    ratio, share = min(times.values()) / ours if right else None, x.nbytes / ours / bandwidth
    peers = "".join(f"{name:>7}{seconds * 1e6:9.0f} us" for name, seconds in times.items())
    verdict = show_ratio(ratio) if right else "WRONG"
    print(f"{op:<12}{format:<15}{layout:<12}{ours * 1e6:9.0f} us{share:6.0%}{peers}{verdict:>9}")
    return Row(op, format, layout, ratio, share)


def print_summary(rows: list[Row]) -> None:
    def line(name: str, statistic, values: list[float], target: float) -> None:
        if values:
            value = statistic(values)
            print(
                f"{name:<60}{value:6.2f} of {target:.2f}  {'met' if value >= target else 'MISSED'}"
            )

    right = [row for row in rows if row.ratio is not None]
    large = [row.share for row in right if row.op in STREAMING and row.layout != "rows8"]
    narrow = [r.ratio for r in right if r.format in FORMATS[2:] or r.op in ("absmax", "statistics")]
    print()
    line(
        "share of the bandwidth in large reductions, geometric mean",
        statistics.geometric_mean,
        large,
        BANDWIDTH_TARGET,
    )
    line("worst ratio to the faster peer", min, [row.ratio for row in right], FLOOR)
    line(
        "fp8, absmax and fused statistics, geometric mean",
        statistics.geometric_mean,
        narrow,
        NARROW_TARGET,
    )
    print(f"Cells that Anyfold got wrong: {len(rows) - len(right)}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    for name, choices in ("op", OPERATIONS), ("format", FORMATS), ("layout", list(LAYOUTS)):
        add_list_option(parser, name, choices)
    parser.add_argument(
        "--elements", type=int, default=1 << 29, help="up to 50 bytes each are needed"
    )
    arguments = parser.parse_args()
    torch, cupy = (
        importlib.util.find_spec(name) and importlib.import_module(name)
        for name in ("torch", "cupy")
    )
    if torch is None or not torch.cuda.is_available():
        print("Skipped: this needs a GPU, and a CUDA build of PyTorch.")
        return 0

    torch.manual_seed(0)
    bandwidth = measure_bandwidth(torch, arguments.elements)
    peers = ", ".join(f"{each.__name__} {each.__version__}" for each in (torch, cupy) if each)
    print(f"{torch.cuda.get_device_name()}: {bandwidth / 1e9:.0f} GB/s; against {peers}")
    rows = []
    for op, format, layout in product(arguments.op, arguments.format, arguments.layout):
        if op != "softmax" or (format == "float32" and layout in OVER_ROWS):
            rows.append(run_cell(torch, cupy, op, format, layout, arguments.elements, bandwidth))
            torch.cuda.empty_cache()  # so that the other library can have the memory
            if cupy is not None:
                cupy.get_default_memory_pool().free_all_blocks()
    print_summary(rows)
    return 0 if all(row.ratio is not None for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
