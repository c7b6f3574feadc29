"""Numba: loops written out, parallel over rows, with fast-math."""

from functools import partial

import numba
import numpy as np
from numba import float32, prange

from .. import data
from ..cells import Task
from ..programs import EPSILON
from . import look_up

kernel = numba.njit(parallel=True, fastmath=True, error_model="numpy")


@kernel
def softmax(x):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        top, total = x[i, 0], float32(0)
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total
    return out


@numba.njit(fastmath=True, error_model="numpy")
def normalise(row, centre, out):
    squares = float32(0)
    for j in range(row.size):
        squares += (row[j] - centre) * (row[j] - centre)
    scale = float32(1 / np.sqrt(squares / row.size + EPSILON))
    for j in range(row.size):
        out[j] = (row[j] - centre) * scale


@kernel
def rms_norm(x):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        normalise(x[i], float32(0), out[i])
    return out


@kernel
def layer_norm(x):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        total = float32(0)
        for j in range(x.shape[1]):
            total += x[i, j]
        normalise(x[i], float32(total / x.shape[1]), out[i])
    return out


@kernel
def cosine_distance(a, b):
    out = np.empty(a.shape[0], a.dtype)
    for i in prange(a.shape[0]):
        ab, aa, bb = float32(0), float32(0), float32(0)
        for j in range(a.shape[1]):
            ab += a[i, j] * b[i, j]
            aa += a[i, j] * a[i, j]
            bb += b[i, j] * b[i, j]
        out[i] = 1 - ab / np.sqrt(aa * bb)
    return out


@numba.njit
def round_to_float8(value):
    """For values within float8_e4m3fn's range: three fraction bits, or a multiple of 2^-9."""
    bits = np.float32(value).view(np.uint32)
    normal = np.uint32((bits + 0x7FFFF + ((bits >> 20) & 1)) & 0xFFF00000).view(np.float32)
    subnormal = np.rint(value * float32(2**9)) * float32(2.0**-9)
    return subnormal if abs(value) < float32(2.0**-6) else normal


@kernel
def quantisation_error(x):
    out = np.empty(x.shape[0], x.dtype)
    for i in prange(x.shape[0]):
        squares = float32(0)
        for j in range(x.shape[1]):
            error = x[i, j] - round_to_float8(x[i, j])
            squares += error * error
        out[i] = squares / x.shape[1]
    return out


@kernel
def read(words):
    total = 0
    for i in prange(words.size):
        total += words[i]
    return total


KERNELS = (softmax, rms_norm, layer_norm, cosine_distance, quantisation_error, read)
OPERATIONS = {function.__name__: function for function in KERNELS}


def start(threads: int) -> None:
    numba.set_num_threads(threads)


def prepare(task: Task):
    arrays = [data.build(x).elements for x in task.operands]
    return partial(
        look_up(OPERATIONS, task), *(map(data.words, arrays) if task.op == "read" else arrays)
    )
