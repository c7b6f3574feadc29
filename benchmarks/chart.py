"""Draw the reductions of a benchmark run: python -m benchmarks.chart results.json chart.png"""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from .shapes import SIZES

LABELS = {"small": "1,000 elements", "cache": "250,000", "memory": "32 million"}


def main(results: str, chart: str) -> None:
    run = json.loads(Path(results).read_text())
    groups = [group for group in run["groups"] if group["suite"] == "reduce"]
    figure, axes = plt.subplots(figsize=(9, 4.5), layout="constrained")
    jitter = np.random.default_rng(0)
    for row, group in enumerate(groups):
        cells = [cell for cell in run["cells"] if cell["group"] == group["group"] and cell["ratio"]]
        for k, size in enumerate(SIZES):
            ratios = [cell["ratio"] for cell in cells if cell["size"] == size]
            heights = row + (k - 1) / 4 + jitter.uniform(-0.08, 0.08, len(ratios))
            label = None if row else LABELS[size]
            axes.scatter(ratios, heights, s=7, color=f"C{k}", alpha=0.5, lw=0, label=label)
        mean = statistics.geometric_mean(cell["ratio"] for cell in cells)
        ends = row - 0.42, row + 0.42
        axes.vlines(mean, *ends, "black", label=None if row else "geometric mean")
    axes.axvline(1, color="grey", lw=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(groups)), [group["group"] for group in groups])
    axes.invert_yaxis()
    axes.set_xlabel("Anyfold's speed over the fastest peer's; a dot for each cell")
    axes.legend(loc="upper right", markerscale=2, frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(chart, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
