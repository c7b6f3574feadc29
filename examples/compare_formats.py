"""How much does each weight matrix of a model lose in each number format?

    python examples/compare_formats.py [FILE.safetensors | HUGGING_FACE_MODEL] [--formats ...]

Needs `pip install "anyfold[examples]"`.
"""

import argparse
import re
import sys
import time
from pathlib import Path

import numpy as np
from tqdm import tqdm

import anyfold as af
from anyfold import ir
from anyfold.formats import Block

FORMATS = {
    "int8 per row": Block("int8", block="row"),
    "fp8 per tensor": Block("float8_e4m3fn", block="tensor"),
    "NF4": Block("nf4", block=64),
    "NVFP4": "nvfp4",
    "MXFP4": "mxfp4",
}


@af.jit
def sqnr(weights, format):
    """The signal to quantisation noise ratio, in decibels. No quantised copy is ever stored."""
    noise = weights.astype("float32") - af.cast(weights, format).astype("float32")
    return 20 / np.log(10) * ir.log(af.norm2(weights) / af.norm2(noise))


def find_files(source):
    if Path(source).is_dir():
        return sorted(Path(source).glob("*.safetensors"))
    if Path(source).exists() or source.endswith(".safetensors"):
        return [source]
    from huggingface_hub import hf_hub_download

    return [hf_hub_download(source, "model.safetensors")]


def in_natural_order(name):
    """So that layer 2 comes before layer 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)


def load_matrices(source, skip):
    tensors = {
        name: x for file in find_files(source) for name, x in af.load_safetensors(file).items()
    }
    return {
        name: x
        for name in sorted(tensors, key=in_natural_order)
        if (x := tensors[name]).ndim == 2 and x.size and not re.search(skip, name)
        if not (af.dtype(x.dtype).is_integer or af.dtype(x.dtype).is_bool)
    }


def print_table(layers, formats, decibels):
    width = max(map(len, [*layers, "SQNR in dB"]))
    print("SQNR in dB".ljust(width), *(f"{name:>14}" for name in formats))
    for label, row in zip([*layers, "median"], [*decibels, np.median(decibels, 0)], strict=True):
        print(label.ljust(width), *(f"{value:14.1f}" for value in row))


def draw_chart(path, title, formats, decibels):
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, column in zip(formats, decibels.T, strict=True):
        axes.plot(column, marker=".", linewidth=1, label=f"{name}: {np.median(column):.1f} dB")
    axes.set(title=title, xlabel="Weight matrix, in the table's order")
    axes.set(ylabel="Signal to quantisation noise (dB)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(title="Median", loc="outside right center", frameon=False)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--formats", nargs="+", help="names, such as bfloat16 posit8 mxfp6_e2m3")
    parser.add_argument("--skip", default="embed|pooler", help="a pattern for layers to leave out")
    parser.add_argument("--chart", default="compare_formats.png")
    options = parser.parse_args()
    formats = {name: af.dtype(name) for name in options.formats} if options.formats else FORMATS
    layers = load_matrices(options.source, options.skip)
    if not layers:
        raise ValueError(f"{options.source} has no matrices of real numbers")

    start = time.perf_counter()
    progress = tqdm(layers.values(), unit="layer", leave=False)
    decibels = np.array([[sqnr(x, format) for format in formats.values()] for x in progress])
    seconds = time.perf_counter() - start
    print_table(layers, formats, decibels)
    draw_chart(options.chart, Path(options.source).name, formats, decibels)
    print(f"Measured in {seconds:.2f} s, compilation included. The chart is in {options.chart}.")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
