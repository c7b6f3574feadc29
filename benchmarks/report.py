"""Print cells as they are measured, then each group beside its target; write the same as JSON."""

import json
import math
import platform
import statistics
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from itertools import groupby
from pathlib import Path

from .cells import FLOOR, Cell, Group
from .data import numpy_dtype
from .measure import Result, Timing

PACKAGES = "anyfold llvmlite numpy ml_dtypes universal_dtypes torch jax bottleneck numba apytypes"
STATISTICS = {"geomean": statistics.geometric_mean, "median": statistics.median, "worst": min}
WORST_SHOWN = 3
COLUMN = 14


def describe_setup(threads: int, seed: int | None) -> dict:
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    versions = {}
    for package in PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"processor": processor, "threads": threads, "seed": seed, "versions": versions}


def print_setup(setup: dict, cells: int) -> None:
    print(
        f"{cells} cells on {setup['processor']}; threads {setup['threads']}, seed {setup['seed']}"
    )
    print(", ".join(f"{package} {version}" for package, version in setup["versions"].items()))
    print("ratio: the fastest peer's time over Anyfold's; *: wrong result; -: no such operation")


def show_time(timing: Timing | None) -> str:
    if timing is None or timing.seconds is None:
        return "failed " if timing and timing.error else "- "
    units = ((1e-6, "us"), (1e-3, "ms"), (1, "s"))
    scale, unit = next((u for u in units if timing.seconds < 999.5 * u[0]), units[-1])
    return f"{timing.seconds / scale:.3g} {unit}{'*' if timing.wrong else ' '}"


def show_ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.{0 if ratio >= 100 else 2}f}x"


def peer_labels(group: Group, cells: list[Cell]) -> list[str]:
    labels = (peer.label for cell in cells if cell.group == group for peer in cell.peers)
    return list(dict.fromkeys(labels))


def print_row(name: str, shape: str, times: list[str], fastest: str, ratio: str, note="") -> None:
    columns = "".join(f"{time:>{COLUMN}}" for time in times)
    print(f"{name:<52}{shape:<12}{columns} {fastest:<{COLUMN}}{ratio:>7}{note}", flush=True)


def print_heading(group: Group, cells: list[Cell]) -> None:
    print(f"\n{group.suite}: {group.name}")
    labels = [f"{label} " for label in ("anyfold", *peer_labels(group, cells))]
    print_row("cell", "shape", labels, "fastest", "ratio")


def read_bandwidth(result: Result) -> float | None:
    """Gigabytes a second, where the fastest peer does nothing but read."""
    if result.fastest is None or result.fastest.entrant.task.op != "read":
        return None
    (x,) = result.cell.task.operands
    return math.prod(x.shape) * numpy_dtype(x.format).itemsize / result.fastest.seconds / 1e9


def print_result(result: Result, cells: list[Cell]) -> None:
    cell, peers = result.cell, {peer.entrant.label: peer for peer in result.peers}
    timings = [result.anyfold, *map(peers.get, peer_labels(cell.group, cells))]
    bandwidth = read_bandwidth(result)
    print_row(
        cell.name,
        "x".join(map(str, cell.task.operands[0].shape)),
        [show_time(timing) for timing in timings],
        result.fastest.entrant.label if result.fastest else "-",
        show_ratio(result.ratio),
        f" of {bandwidth:.0f} GB/s" if bandwidth else "",
    )
    for timing in (result.anyfold, *result.peers):
        if problem := timing.error or (timing is result.anyfold and timing.wrong):
            print(f"    {timing.entrant.label}: {problem.splitlines()[0][:200]}", flush=True)


def summarise(results: list[Result]) -> list[dict]:
    summaries = []
    for group, members in groupby(results, lambda result: result.cell.group):
        members = list(members)
        rated = sorted((r for r in members if r.ratio is not None), key=lambda r: r.ratio)
        ratios = [result.ratio for result in rated]
        value = STATISTICS[group.statistic](ratios) if rated else None
        if len(rated) < len(members):
            verdict = "incomplete"
        elif group.target is None:
            verdict = "no target"
        else:
            verdict = "met" if value >= group.target else "MISSED"
        floored = [r for r in rated if group.has_floor and r.cell.size != "small"]
        summaries.append(
            {
                "suite": group.suite,
                "group": group.name,
                "cells": len(members),
                "rated": len(rated),
                "geomean": statistics.geometric_mean(ratios) if rated else None,
                "statistic": group.statistic,
                "value": value,
                "target": group.target,
                "verdict": verdict,
                "worst": {r.cell.name: r.ratio for r in rated[:WORST_SHOWN]},
                "below_floor": {r.cell.name: r.ratio for r in floored if r.ratio < FLOOR},
            }
        )
    return summaries


def print_summary(results: list[Result]) -> None:
    summaries = summarise(results)
    print(f"\n{'group':<58}{'cells':>9}{'geomean':>9}{'target':>9}")
    for summary in summaries:
        name = f"{summary['suite']}: {summary['group']}"
        count = f"{summary['rated']}/{summary['cells']}"
        geomean, target, value = (show_ratio(summary[k]) for k in ("geomean", "target", "value"))
        basis = "" if summary["statistic"] == "geomean" else f" ({summary['statistic']} {value})"
        print(f"{name:<58}{count:>9}{geomean:>9}{target:>9}  {summary['verdict']}{basis}")
        print_ratios(summary["worst"])
    below = sum(len(summary["below_floor"]) for summary in summaries)
    print(f"\nCells of cache or memory size below {FLOOR}x: {below}")
    for summary in summaries:
        print_ratios(summary["below_floor"])
    print(f"Cells that Anyfold got wrong: {sum(bool(r.anyfold.wrong) for r in results)}")
    print(f"Cells that Anyfold could not run: {sum(bool(r.anyfold.error) for r in results)}")


def print_ratios(ratios: dict[str, float]) -> None:
    for name, ratio in ratios.items():
        print(f"    {show_ratio(ratio):>7}  {name}")


def write_json(path: Path, setup: dict, results: list[Result]) -> None:
    cells = [
        {
            "suite": result.cell.group.suite,
            "group": result.cell.group.name,
            "format": result.cell.format,
            "layout": result.cell.layout,
            "size": result.cell.size,
            **asdict(result.cell.task),
            "timings": {
                t.entrant.label: {"seconds": t.seconds, "wrong": t.wrong, "error": t.error}
                for t in (result.anyfold, *result.peers)
            },
            "fastest": result.fastest and result.fastest.entrant.label,
            "ratio": result.ratio,
        }
        for result in results
    ]
    document = {"setup": setup, "groups": summarise(results), "cells": cells}
    path.write_text(json.dumps(document, indent=1) + "\n")
