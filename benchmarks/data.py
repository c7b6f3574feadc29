"""Inputs, built without Anyfold. A pool of random values is encoded once and then repeated."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from .cells import Operand

POSITS = ("posit8", "posit16", "posit32")
TWINS = {"user_bfloat16": "bfloat16", "user_float8": "float8_e4m3fn"}
BLOCK_FORMATS = {
    "mxfp8_e4m3": ("float8_e4m3fn", 32),
    "mxfp4": ("float4_e2m1fn", 32),
    "nvfp4": ("float4_e2m1fn", 16),
}
WITHOUT_NAN = ("float6_e2m3fn", "float4_e2m1fn", *BLOCK_FORMATS)

LONGEST_RUN = 32
POOL = LONGEST_RUN * 32_749  # Whole runs, and a prime number of them so that rows do not repeat.
MEAN = 0.5  # Sums that do not cancel can be checked by their relative error.
ALIGNMENT = 64  # What PyTorch and JAX give their own arrays.


class Stored(NamedTuple):
    """An array in one library's types. Four-bit elements take a byte each."""

    elements: Any
    scales: Any = None
    tensor_scale: float | None = None

    def map(self, convert: Callable) -> "Stored":
        scales = None if self.scales is None else convert(self.scales)
        return Stored(convert(self.elements), scales, self.tensor_scale)

    def decode(self, widen: Callable):
        """The values, given the library's way to convert one array."""
        elements = widen(self.elements)
        if self.scales is None:
            return elements
        scales = widen(self.scales)
        if self.tensor_scale is not None:
            scales = scales * self.tensor_scale
        return (elements.reshape(*scales.shape, -1) * scales[..., None]).reshape(elements.shape)


def numpy_dtype(format: str) -> np.dtype:
    if format in POSITS:
        import universal_dtypes

        return np.dtype(getattr(universal_dtypes, format))
    return np.dtype(getattr(ml_dtypes, format, format))


def codes(array: np.ndarray) -> np.ndarray:
    return array.view(f"uint{8 * array.itemsize}")


def words(array: np.ndarray) -> np.ndarray:
    """The array's bytes as 64-bit integers, without those left over."""
    flat = array.reshape(-1).view(np.uint8)
    return flat[: flat.size // 8 * 8].view(np.int64)


def quantise_blocks(x: np.ndarray, format: str) -> Stored:
    element, run = BLOCK_FORMATS[format]
    largest = float(ml_dtypes.finfo(numpy_dtype(element)).max)
    runs = x.reshape(-1, run)
    absmax = np.abs(runs).max(axis=1)
    if format == "nvfp4":
        # A power of two keeps the values exact in float32, so every library sees the same ties.
        tensor_scale = 2.0 ** math.ceil(math.log2(absmax.max() / (largest * 448)))
        scales = (absmax / largest / tensor_scale).astype(ml_dtypes.float8_e4m3fn)
    else:
        tensor_scale = None
        exponents = np.floor(np.log2(absmax)) - math.floor(math.log2(largest))
        scales = np.exp2(exponents).astype(ml_dtypes.float8_e8m0fnu)
    scaled = runs / (scales.astype(np.float64)[:, None] * (tensor_scale or 1))
    elements = scaled.clip(-largest, largest).astype(numpy_dtype(element))
    return Stored(elements.reshape(-1), scales, tensor_scale)


@lru_cache(maxsize=8)
def pool(format: str, values: str, seed: int, count: int) -> Stored:
    random = np.random.default_rng(abs(seed))
    x = random.normal(MEAN, 1, count)
    if format in BLOCK_FORMATS:
        return quantise_blocks(x, format)
    dtype = numpy_dtype(TWINS.get(format, format))
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        x = (x * 2.0 ** min(limits.bits - 4, 24)).clip(max(limits.min, -limits.max), limits.max)
    elif values == "wide_span":
        x = np.ldexp(x, random.integers(-50, 51, count))
    elif values == "with_nans" and format not in WITHOUT_NAN:
        x[random.random(count) < 0.01] = np.nan
    return Stored(x.astype(dtype))


def repeat(array: np.ndarray, times: int) -> np.ndarray:
    size = times * array.nbytes
    raw = np.empty(size + ALIGNMENT, np.uint8)
    aligned = raw[-raw.ctypes.data % ALIGNMENT :][:size]
    aligned.reshape(times, -1)[:] = array.view(np.uint8)
    return aligned.view(array.dtype)


@lru_cache(maxsize=3)
def flat(format: str, values: str, seed: int, capacity: int, decoded: bool) -> Stored:
    stored = pool(format, values, seed, min(capacity, POOL))
    if decoded:
        stored = Stored(stored.decode(lambda array: array.astype(np.float64)))
    return stored.map(lambda array: repeat(array, math.ceil(capacity / POOL)))


def build(operand: Operand, decoded: bool = False) -> Stored:
    """The operand as stored, before its view is taken; with `decoded`, its values in float64."""
    count = math.prod(operand.shape)
    capacity = max(LONGEST_RUN, 1 << (count - 1).bit_length())  # Layouts of one size share it.
    stored = flat(operand.format, operand.values, operand.seed, capacity, decoded)

    def shaped(array: np.ndarray) -> np.ndarray:
        run = stored.elements.size // array.size
        return array[: count // run].reshape(*operand.shape[:-1], -1)

    return stored.map(shaped)
