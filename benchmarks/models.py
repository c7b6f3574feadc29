"""Accumulator models in plain NumPy. Operands arrive widened, with their format's name."""

import ml_dtypes
import numpy as np

from .data import numpy_dtype

# (GPU, bits of an input): products in a step, fraction bits kept in aligning them, and in the sum.
TENSOR_CORES = {("h100", 16): (16, 25, 23), ("h100", 8): (32, 13, 13)}
NO_EXPONENT = -500  # For zeros: below every real exponent, yet a float64 can be scaled by it.
FLOAT32_MIN_EXPONENT = -126


def emulated_matmul(a: np.ndarray, b: np.ndarray, format: str) -> np.ndarray:
    """Every product and every partial sum is rounded to `format`."""
    a, b = a.astype(numpy_dtype(format)), b.astype(numpy_dtype(format))
    total = a[:, :1] * b[0]
    for k in range(1, len(b)):
        total += a[:, k, None] * b[k]
    return total


def exponents(x: np.ndarray, least: int) -> np.ndarray:
    return np.where(x == 0, NO_EXPONENT, np.maximum(np.frexp(x)[1] - 1, least)).astype(np.int32)


def tensor_core_matmul(a: np.ndarray, b: np.ndarray, gpu: str, format: str) -> np.ndarray:
    """Finite inputs only. Each step aligns a group of products with the sum, and truncates."""
    limits = ml_dtypes.finfo(numpy_dtype(format))
    group, align, fraction = TENSOR_CORES[gpu, limits.bits]
    a, b = a.T.astype(np.float64, order="C")[:, :, None], b.astype(np.float64)[:, None, :]
    a_exponents, b_exponents = exponents(a, limits.minexp), exponents(b, limits.minexp)
    total = np.zeros((a.shape[1], b.shape[2]))
    for start in range(0, len(b), group):
        steps = range(start, min(start + group, len(b)))
        top = exponents(total, FLOAT32_MIN_EXPONENT)
        for k in steps:
            np.maximum(top, a_exponents[k] + b_exponents[k], out=top)
        scale = np.ldexp(1.0, align - top)
        units = np.trunc(total * scale)
        for k in steps:
            units += np.trunc(a[k] * b[k] * scale)
        total = units / scale
        scale = np.ldexp(1.0, fraction - exponents(total, FLOAT32_MIN_EXPONENT))
        total = np.trunc(total * scale) / scale
    return total.astype(np.float32)
