"""QLoRA's NF4, built from a code book and a block size, against plain four-bit integers."""

from statistics import NormalDist

import numpy as np

import anyfold as af
from anyfold import formats


def quantiles(count):
    """Evenly likely points of the normal distribution, from its tail down to just above zero."""
    tail = 1 - (1 / 30 + 1 / 32) / 2
    return np.array([NormalDist().inv_cdf(p) for p in np.linspace(tail, 0.5, count + 1)[:-1]])


levels = np.sort([*-quantiles(7), 0, *quantiles(8)])
book = formats.Table("normal_float4", (levels / levels.max()).astype("float32"))
nf4 = formats.Block(book, block=64, scale="float32")

random = np.random.default_rng(0)
weights = random.normal(size=(256, 1024)).astype("float32")
activations = random.normal(size=1024).astype("float32")
exact = af.matmul(weights, activations)

for name, format in (("NF4", nf4), ("int4", formats.Block("int4", block=64))):
    quantised = af.cast(weights, format)
    error = af.matmul(quantised, activations) - exact  # read straight from the packed codes
    bits = 8 * quantised.nbytes / quantised.size
    print(f"{name}: {bits} bits a weight, relative error {af.norm2(error) / af.norm2(exact):.3f}")
