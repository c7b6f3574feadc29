"""Time Anyfold and its peers, cell by cell. A ratio above 1 means that Anyfold is faster."""

import argparse
import os
import random
import sys
from pathlib import Path

from . import report
from .cells import Cell
from .libraries import LIBRARIES
from .measure import measure
from .processes import Processes
from .suites import all_cells

FILTERS = {
    "suite": lambda cell: cell.group.suite,
    "op": lambda cell: cell.task.op,
    "format": lambda cell: cell.format,
    "layout": lambda cell: cell.layout,
    "size": lambda cell: cell.size,
}


def add_list_option(parser: argparse.ArgumentParser, name: str, choices: list[str]) -> None:
    def parse(text: str) -> list[str]:
        if unknown := [word for word in text.split(",") if word not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return text.split(",")

    parser.add_argument(
        f"--{name}", type=parse, default=choices, metavar="A,B", help=", ".join(choices)
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    cells = all_cells(seed=None)
    for name, key in FILTERS.items():
        add_list_option(parser, name, list(dict.fromkeys(map(key, cells))))
    add_list_option(parser, "peers", list(LIBRARIES))
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    parser.add_argument("--threads", type=int, default=cores, help="default: every core")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument("--seed", type=int, help="draw fresh shapes and data")
    parser.add_argument("--share", type=float, default=1, help="of the reduce suite, at random")
    parser.add_argument("--budget", type=float, default=0.4, help="seconds of repeats for a cell")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    if not 1 <= arguments.threads <= cores:
        parser.error(f"--threads must be from 1 to {cores}")
    return arguments


def select(arguments: argparse.Namespace) -> list[Cell]:
    def is_drawn(cell: Cell) -> bool:
        draw = random.Random(f"{cell.name} {arguments.seed}").random()
        return cell.group.suite != "reduce" or draw < arguments.share

    return [
        cell.against(arguments.peers)
        for cell in all_cells(arguments.seed)
        if all(key(cell) in getattr(arguments, name) for name, key in FILTERS.items())
        and is_drawn(cell)
    ]


def main() -> int:
    arguments = parse_arguments()
    cells = select(arguments)
    if not cells:
        sys.exit("No cell passes all of those filters.")
    setup = report.describe_setup(arguments.threads, arguments.seed)
    report.print_setup(setup, len(cells))
    results = []
    try:
        with Processes(arguments.threads, arguments.avx2) as processes:
            for cell in cells:
                if not results or cell.group != results[-1].cell.group:
                    report.print_heading(cell.group, cells)
                    if cell.group.new_processes:
                        processes.end()
                results.append(measure(cell, processes, arguments.budget))
                report.print_result(results[-1], cells)
    except KeyboardInterrupt:
        print(f"\nInterrupted after {len(results)} of {len(cells)} cells.")
    report.print_summary(results)
    if arguments.json:
        report.write_json(arguments.json, setup, results)
    return 0 if sum(result.anyfold.is_right for result in results) == len(cells) else 1


if __name__ == "__main__":
    sys.exit(main())
