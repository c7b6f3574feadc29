"""Random calls of the array functions.

A seed gives a Recipe: all that a kernel is specialised on. It is then run on many shapes and data
sets, since compiling costs far more than running.
"""

import math
import random
from typing import NamedTuple

import anyfold as af
from tests.calls.data import View, format_named
from tests.calls.expected import (
    EXTREMES,
    LOGICAL,
    POSITIONS,
    REALS,
    TOTALS,
    can_blend,
    default_type,
    result_type,
)
from tests.ops.blocks import ELEMENTS

COMMON = ("float32", "float32", "float32", "float64", "float64", "float16", "bfloat16", "bfloat16")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = (
    *("float8_e4m3fn", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e3m4"),
    *("float6_e2m3fn", "float4_e2m1fn", "float_e5m7", "float_e8m13", "float_e9m20", "float_e11m40"),
)
POSITS = ("posit8", "posit16", "posit32", "posit8_es0", "posit12_es1")
FIXED = ("fixed_i4f12", "ufixed_i8f8", "fixed_i2f6", "fixed_i16f16", "int4", "uint2", "int24")
OTHERS = ("bool", "nf4", "shuffled", "top16", "plain_top16", "float8_e8m0fnu")
BLOCKS = (
    *("mxfp4", "mxfp4", "mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxint8", "nvfp4"),
    *("block[int8,row,float32]", "block[int4,6,float16]", "block[nf4,64,bfloat16]"),
    *("block[int8,48,float32]", "block[float8_e5m2,tensor,float32]"),
)
TILES = (
    *("block[float8_e4m3fn,128x128,float32]", "block[float8_e4m3fn,4x16,float32]"),
    *("block[int4,3x10,float16]", "block[float4_e2m1fn,16x1,e8m0]", "block[int8,allx1,float32]"),
)
FAMILIES = (COMMON, COMMON, COMMON, COMMON, INTEGERS, INTEGERS, FLOATS, POSITS, FIXED, OTHERS)
RESULTS = ("float64", "float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "posit16")
ACCUMULATORS = (
    *("float16", "bfloat16", "bfloat16", "float32", "float64", "float8_e5m2", "float_e5m7"),
    *("float_e8m13", "posit8", "fixed_i8f8", "int24"),
)
ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero", "up", "down", "odd")
SINGLE = (*TOTALS[:4], *REALS, *EXTREMES[:2], *POSITIONS, *LOGICAL)
FAVOURITES = ("sum", "sum", "max", "argmax", "var", "logsumexp", "dot", "dot", "matmul", "matmul")

# A long case reaches several chunks, panels and threads. A broad one is long on every axis at once.
MOST_ELEMENTS = {"short": 12_000, "long": 600_000, "broad": 400_000, "beyond the caches": 6_000_000}
MOST_EMULATED_STEPS = 70


class Recipe(NamedTuple):
    names: tuple[str, ...]
    formats: list[af.DataType]
    options: dict  # those that are not arrays
    lengths: list[int | None]  # None where each case draws its own
    axes: tuple[int, ...]
    views: list[View]
    arrays: dict[str, View]  # of where=, initial=, out= and a masked array's mask
    initial_format: af.DataType


def _are_floats(formats):
    return all(each.name.startswith(("float", "bfloat")) for each in formats)


def _accumulator(source, name, formats):
    chance, seldom = source.random(), lambda: source.random() < 0.25
    if chance < 0.25 and name not in ("prod", "norm2"):
        return "exact"
    if chance < 0.5 and len(formats) == 2:
        formats[:] = [af.dtype(source.choice(["float16", "bfloat16", "float8_e4m3fn"]))] * 2
        return af.tensor_core(source.choice(["ada", "h100"]), formats[0])
    options = {"order": source.choice(["sequential", "pairwise"])}
    if seldom():
        options["rounding"] = source.choice(ROUNDINGS)
    if seldom() and name != "prod":
        options["term"] = "exact"
    if seldom():
        options |= {"block": source.choice([1, 3, 8, 32]), "outer": source.choice(COMMON)}
    dtype = source.choice(ACCUMULATORS)
    if dtype.startswith("posit"):
        options.pop("rounding", None)
    elif source.random() < 0.15 and name != "prod":
        options |= {"rounding": "stochastic", "seed": source.randrange(2**64)}
    elif seldom():
        options["overflow"] = source.choice(["saturate", "nan" if "float" in dtype else "wrap"])
    elif seldom() and "term" not in options:
        options["term"] = source.choice(["bfloat16", "float16", "float32"])
    elif seldom() and "float" in dtype and name != "prod" and _are_floats(formats):
        options |= {"order": "sequential", "group": source.choice([1, 3, 4, 16])}
        options["align"] = source.choice([5, 13, 25, 40])
    return af.Accumulator(dtype, **options)


def _cast_options(source):
    families = [COMMON, INTEGERS, FLOATS, FLOATS, POSITS, FIXED, (*ELEMENTS, "nvfp4", "nf4")]
    to = af.dtype(source.choice(source.choice(families)))
    options = {"dtype": to}
    if to.name in families[-1]:
        return options
    if "posit" not in to.name and source.random() < 0.5:
        options["rounding"] = source.choice([*ROUNDINGS, "stochastic"])
    if "posit" not in to.name and source.random() < 0.3 and options.get("rounding") != "stochastic":
        options["overflow"] = source.choice(
            ["saturate", "nan" if to.limits.has_nan else "saturate"]
        )
        if "float" not in to.name:
            options["overflow"] = "wrap"
    return options


def _options(source, names, formats):
    """The options, and the names of those that are arrays."""

    def seldom(chance, takers=names):
        return source.random() < chance and any(name in takers for name in names)

    name, is_single, options = names[0], len(names) == 1, {}
    has_blocks = any(isinstance(each, af.formats.Block) for each in formats)
    if is_single and seldom(0.3, ("sum", "prod", "mean", "norm1", "norm2", "dot", "matmul")):
        options["acc"] = _accumulator(source, name, formats)
        if seldom(0.15):
            options["dtype"] = af.dtype(source.choice(RESULTS[:5]))
    elif seldom(0.2, (*TOTALS, *REALS, *EXTREMES)):
        is_whole = is_single and name in TOTALS and not default_type(name, formats).is_float
        options["dtype"] = af.dtype(source.choice(RESULTS + INTEGERS * is_whole))
    if seldom(0.2):
        options["nan"] = "omit"
    if seldom(0.4, ("var", "std")):
        options["ddof"] = source.choice([1, 1, 2, 9])
    if seldom(0.3, EXTREMES):
        options["indices"] = True
    if name != "matmul" and seldom(0.2):
        options["keepdims"] = True
    is_plain = is_single and "indices" not in options
    arrays = {
        "where": name != "matmul" and seldom(0.2),
        "initial": is_plain and not has_blocks and seldom(0.2, (*TOTALS, *EXTREMES)),
        "out": is_plain and seldom(0.12),
        "mask": name != "matmul" and seldom(0.08),
    }
    if is_plain and can_blend(name, formats, options) and seldom(0.15):
        is_whole = not result_type(name, formats, options).is_float
        options["alpha"] = source.choice([1, 2, -3] if is_whole else [1, -2, 0.1, 1e-30, 1e30])
        if seldom(0.7):
            options["beta"] = source.choice([0, 1, -1] if is_whole else [0, 1, -0.5, 0.3])
            arrays["out"] = True
    return options, [key for key, given in arrays.items() if given]


def draw_recipe(seed):
    source = random.Random(seed)
    names = (source.choice([*SINGLE, *FAVOURITES, "cast", "cast", "cast"]),)
    if source.random() < 0.08:
        names = tuple(source.sample(SINGLE, source.randint(2, 3)))
    rank = source.choice([3, 3, 4] if names == ("matmul",) else [1, 2, 2, 2, 2, 3, 3, 4])
    families = FAMILIES + (BLOCKS, TILES if rank > 1 else BLOCKS) * (names != ("cast",))
    formats = [format_named(source.choice(source.choice(families)))]
    if names[0] in ("dot", "matmul"):
        formats.append(
            source.choice([formats[0], format_named(source.choice(source.choice(families)))])
        )

    axes = source.sample(range(rank), source.choice([1, 1, source.randint(1, rank)]))
    if names == ("cast",):
        options, arrays, axes = _cast_options(source), [], []
        if isinstance(options["dtype"], af.formats.Block):
            is_mx = options["dtype"].name in ELEMENTS  # nvfp4's tensor scale is only a float32
            formats = [af.dtype(source.choice(COMMON if is_mx else ("float32", "bfloat16")))]
    else:
        options, arrays = _options(source, names, formats)
    if names == ("matmul",):
        axes = [rank - 2]  # of (..., rows, inner, columns)
    chance_of_any_length = 0.8 if names == ("matmul",) else 0.62
    lengths = [
        None if source.random() < chance_of_any_length else source.randint(1, 8)
        for _ in range(rank)
    ]
    for axis in [k for k in range(rank) if lengths[k] is None][2 + (rank == 3) :]:
        lengths[axis] = source.randint(2, 4)

    operand_rank = rank - (names == ("matmul",))
    views = [
        View.draw(source, operand_rank, repeats=0.05 + 0.25 * k * (names == ("dot",)))
        for k in range(len(formats))
    ]
    results = rank if "keepdims" in options else rank - len(axes)
    ranks = {
        "where": (rank, 0.25),
        "mask": (rank, 0),
        "initial": (results, 0.4),
        "out": (results, 0),
    }
    arrays = {key: View.draw(source, ranks[key][0], repeats=ranks[key][1]) for key in arrays}
    initial_format = formats[0]
    if initial_format.is_float and source.random() < 0.5:
        initial_format = af.dtype(source.choice(COMMON))
    if names[0] in ("min", "max") and "dtype" not in options:
        initial_format = formats[0]
    return Recipe(names, formats, options, lengths, tuple(axes), views, arrays, initial_format)


def _length(rng, most):
    kind = rng.random()
    if kind < 0.35:
        length = rng.choice([16, 32, 64, 128, 256, 512, 1024, 2048]) + rng.integers(-2, 3)
    else:
        length = rng.integers(9, 80) if kind < 0.7 else int(9 * (most / 9) ** rng.random())
    return int(length if length <= most else rng.integers(9, max(min(most, 70), 12)))


def draw_shape(recipe, rng, size, *, empty):
    shape = [n or 1 for n in recipe.lengths]
    free = [k for k, n in enumerate(recipe.lengths) if not n]
    is_emulated = isinstance(recipe.options.get("acc"), af.Accumulator)
    has_one_kind = len({axis in recipe.axes for axis in free}) < 2
    if size == "beyond the caches" and (is_emulated or has_one_kind):
        size = "broad"  # or the reference would be slow
    most = MOST_ELEMENTS[size]
    if size != "short":
        widest = max(abs(step) for view in recipe.views for step in view.steps)
        most *= rng.uniform(0.12, 1) / math.sqrt(widest)
    if recipe.names == ("matmul",) and len(free) == 3:  # its operands are far smaller than that
        most *= 8
    for left, axis in zip(range(len(free))[::-1], rng.permutation(free), strict=True):
        room = most / math.prod(shape)
        is_even = size not in ("short", "long") and left
        room = room ** (1 / (left + 1)) * 3 ** rng.uniform(-1, 1) if is_even else room / 9**left
        if is_emulated and axis in recipe.axes:
            steps = MOST_EMULATED_STEPS * (1 if size == "short" else 15)
            room = min(room, steps // math.prod(shape[k] for k in recipe.axes))
        room = max(int(room), 9)
        shape[axis] = room if is_even or (size != "short" and not left) else _length(rng, room)
    if empty:
        shape[rng.integers(len(shape))] = 0
    return tuple(shape)
