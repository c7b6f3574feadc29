"""Operands of every family of format, in every kind of view, together with their exact values."""

import ctypes
import functools
import math
import os
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

import anyfold as af
from anyfold import datatype
from examples import top16
from tests.api.guards import guarded
from tests.datatype.lowered import decode
from tests.ops.blocks import pack, spread
from tests.reducers.bounds import hard_rows

POOL_LENGTHS = (11, 257, 4099)
STEPS = (-8, -7, -5, -4, -3, -2, -1, -1, -1, 2, 2, 2, 3, 4, 5, 6, 7, 8, 9, 16, 20)
POISON = (0xFF, 0x7F, 0x7B)  # between the elements: NaN or a large value, in most formats
DISTINCT_ROWS = 3


def format_named(name):
    """Two formats are a user's: a shuffled code book, and lowerings that declare no order."""
    if not datatype.get_type_registered("plain_top16"):
        datatype.register("plain_top16", bits=16)
        datatype.lowering("llvm.Cast.float32.plain_top16")(top16.decode)
        datatype.lowering("llvm.Cast.plain_top16.float32")(top16.encode)
    if name == "shuffled":
        values = np.r_[np.arange(-30, 30) ** 3 / 64, 0.1, np.nan, np.inf, -np.inf]
        return af.dtype(af.formats.Table(name, np.random.default_rng(0).permutation(values)))
    return af.dtype(name)


def values_of(codes, dtype):
    """As float64, int64 or uint64. No compiled code takes part."""
    if not dtype.is_custom:
        native = codes.view(dtype.numpy)
    elif dtype.bits <= 16:
        native = _all_values(dtype)[codes]
    else:
        native = np.reshape(decode(dtype, np.ravel(codes)), np.shape(codes))
    with np.errstate(invalid="ignore"):
        return native.astype("float64" if dtype.is_float else "int64" if dtype.min else "uint64")


_all_values = functools.cache(datatype.decode_all)


class Pool(NamedTuple):
    """Elements of one format. The other fields hold positions in `codes` and `values`."""

    codes: np.ndarray
    values: np.ndarray
    matrices: list[np.ndarray]  # a row for each kind of data; the first two are benign
    awkward: np.ndarray


@functools.cache
def pool_of(dtype):
    rng, parts = np.random.default_rng(0), []
    for length in POOL_LENGTHS:
        benign = np.array([rng.normal(0, 3, length), rng.integers(-2, 4, length)])
        near_one = rng.choice([-1, 1], length) * (1 + dtype.is_float * rng.normal(0, 0.01, length))
        plain = np.vstack([benign if dtype.min else abs(benign), near_one, np.ones(length)])
        rows = [af.bits(af.cast(plain if dtype.min < 0 else abs(plain), dtype))]
        if not dtype.is_bool:
            any_code = rng.integers(0, 2**dtype.bits, (1, length), dtype.unsigned.numpy)
            any_code[~np.isfinite(values_of(any_code, dtype))] = rows[0][-1, 0]
            rows += [af.bits(hard_rows(dtype, length)), any_code]
        parts.append(np.vstack(rows))
    awkward = [0.0, -0.0, dtype.min, dtype.max, np.inf, -np.inf, dtype.limits.quantum]
    awkward += [np.nan, -np.nan] * dtype.limits.has_nan
    parts.append(af.bits(af.cast(np.array(awkward, float), dtype)))
    codes = np.concatenate([part.ravel() for part in parts])
    places = np.split(np.arange(codes.size), np.cumsum([part.size for part in parts[:-1]]))
    *matrices, last = (each.reshape(part.shape) for each, part in zip(places, parts, strict=True))
    return Pool(codes, values_of(codes, dtype), matrices, last)


def _row(pool, length, mood, rng):
    matrix = next((each for each in pool.matrices if each.shape[1] >= length), pool.matrices[-1])
    kind, other = rng.integers(2 if mood == "benign" else len(matrix), size=2)
    start = rng.integers(matrix.shape[1]) * (mood == "benign" or rng.random() < 0.5)
    row = matrix[kind].take(np.arange(start, start + length), mode="wrap")
    change = rng.integers(8)
    if change == 0:
        row = row[np.argsort(pool.values[row], kind="stable")]
    elif change == 1:
        row = np.roll(row, rng.integers(length + 1))
    elif change == 2:
        row[: rng.integers(length + 1)] = rng.choice(matrix[other])
    if mood == "awkward" and length:
        count = rng.choice([0, 1, 1, 2, 3, length])
        row[rng.integers(-1, length, count)] = rng.choice(rng.choice(pool.awkward, 2), count)
    return row[:: rng.choice([1, -1])]


def from_rows(rows, shape, axes, rng):
    """An array whose slices along `axes` are each one of a few rows, so that few need checking."""
    order = [k for k in range(len(shape)) if k not in axes] + sorted(axes)
    count = math.prod(shape[k] for k in range(len(shape)) if k not in axes)
    chosen = np.array(rows)[rng.integers(len(rows), size=count)]
    return chosen.reshape([shape[k] for k in order]).transpose(np.argsort(order).astype(int))


class View(NamedTuple):
    """A way to lay out an array of any lengths. Without a skew, it touches a forbidden page."""

    order: tuple[int, ...]  # the axes, slowest first
    steps: tuple[int, ...]
    gaps: tuple[int, ...]  # unused positions after each axis, which keep it from merging
    repeated: tuple[int, ...]  # axes of stride 0
    swapped: bool
    skew: int  # bytes added to the address
    padding: int  # bytes after each element, as in a packed record

    @staticmethod
    def draw(source, rank, *, repeats=0.05):
        def seldom(chance):
            return source.random() < chance

        axes = range(rank)
        order = source.sample(axes, rank) if seldom(0.3) else axes
        strided = source.choice([None, None, None, *order[-1:], *order[-1:], *order[:1]])
        return View(
            tuple(order),
            tuple(
                source.choice(STEPS) if k == strided else -1 if seldom(0.05) else 1 for k in axes
            ),
            tuple(source.choice([1, 3]) * seldom(0.2) for _ in axes),
            tuple(k for k in axes if seldom(repeats)),
            swapped=seldom(0.08),
            skew=source.randint(1, 63) * seldom(0.2),
            padding=source.choice([1, 3]) * seldom(0.04),
        )

    def own(self, shape):
        return tuple(min(n, 1) if k in self.repeated else n for k, n in enumerate(shape))

    def of(self, array, rng):
        strides, size, start = [0] * array.ndim, array.itemsize + self.padding, self.skew
        for axis in reversed(self.order):
            length, step = array.shape[axis], self.steps[axis]
            strides[axis] = size * step
            start += max(length - 1, 0) * max(-strides[axis], 0)
            size *= max(length, 1) * abs(step) + self.gaps[axis]
        memory = np.full(size + self.skew, rng.choice(POISON), np.uint8)
        held = array.dtype.newbyteorder() if self.swapped else array.dtype
        view = np.ndarray(array.shape, held, memory, start, strides)
        view[...] = array
        if self.skew or os.name != "posix":
            return view
        return guarded(view, "before" if rng.random() < 0.3 else "after")


def _scalars(dtype, shape, axes, mood, rng, distinct):
    pool, length = pool_of(dtype), math.prod(shape[k] for k in axes)
    rows = [_row(pool, length, mood, rng) for _ in range(distinct if length < 20_000 else 2)]
    places = from_rows(rows, shape, axes, rng)
    return np.asarray(pool.codes[places]), np.asarray(pool.values[places])


def operand(dtype, view, shape, axes, mood, rng, distinct=DISTINCT_ROWS):
    """A read-only argument, and its values, which broadcast to `shape`."""
    if isinstance(dtype, af.formats.Block):
        return _blocks(dtype, view, shape, axes, mood, rng)
    codes, values = _scalars(dtype, view.own(shape), axes, mood, rng, distinct)
    return typed(np.broadcast_to(view.of(codes, rng), shape), dtype), values


def output(dtype, view, shape, mood, rng, over=None):
    """An array to write to, and its values. It lies in the memory of `over`, if it can."""
    codes = view.of(_scalars(dtype, shape, [], mood, rng, 2)[0], rng)
    if over is not None and codes.size and dtype.bits == 8 * dtype.itemsize and not dtype.is_bool:
        low, high = byte_bounds(af.bits(over))
        if af.bits(over).size and (spare := high - low - codes.nbytes) >= 0:
            memory = (ctypes.c_char * (high - low)).from_address(low)
            codes = np.ndarray(shape, codes.dtype, memory, rng.integers(spare + 1))
    return typed(codes, dtype), values_of(codes.astype(dtype.unsigned.numpy), dtype)


def typed(codes, dtype):
    if dtype.is_custom:
        return af.from_bits(codes, dtype)
    return codes.view(dtype.numpy.newbyteorder(codes.dtype.byteorder))


def scalar_formats(dtype):
    return [dtype.element, dtype.scale] if isinstance(dtype, af.formats.Block) else [dtype]


def _blocks(dtype, view, shape, axes, mood, rng):
    runs = dtype.extents(len(shape))
    counts = [-(-n // run) if run else 1 for n, run in zip(shape, runs, strict=True)]
    codes, values = _scalars(dtype.element, shape, axes, mood, rng, DISTINCT_ROWS)
    pool = pool_of(dtype.scale)
    usable = pool.matrices[0][: 2 if mood == "benign" else None].ravel()
    usable = rng.choice(usable[pool.values[usable] >= 0], 3)
    scales = rng.choice(usable, counts)
    options = {"scales": typed(view.of(pool.codes[scales], rng), dtype.scale), "shape": shape}
    with np.errstate(invalid="ignore"):
        values = values * spread(pool.values[scales], runs, shape)
    if dtype.has_tensor_scale:
        options["tensor_scale"] = np.float32(0.3)
        values = values * float(options["tensor_scale"])
    if dtype.element.bits == 4:
        high_first = view.skew % 2
        codes = pack(codes, high_first=high_first)
        options["packing"] = "high_first" if high_first else "low_first"
    return af.from_bits(view.of(codes, rng), dtype, **options), values


def mask(view, shape, axes, rng):
    own = view.own(shape)
    length = math.prod(own[k] for k in axes)
    densities = rng.choice([0.0, 0.02, 0.5, 0.9, 1.0], 2, p=[0.04, 0.08, 0.4, 0.38, 0.1])
    rows = [rng.random(length) < density for density in densities]
    rows[0][: rng.integers(length + 1) * (rng.random() < 0.2)] = False
    kept = from_rows(rows, own, axes, rng)
    return view.of(kept, rng), kept
