"""Programs and arguments that between them reach every kind of GPU kernel.

The simulated machine and a real GPU run the same ones, and both must agree with the CPU.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import anyfold as af
from anyfold import ir
from anyfold.api.operands import as_operand
from tests.reducers import bounds


class Case(NamedTuple):
    """`arrays` are a format and a shape for each argument. A `view` of each is taken in place."""

    function: Callable
    arrays: list
    tolerance: float = 0  # relative; with none, the bits must be the same
    view: Callable = lambda x: x


def make(dtype, shape, seed=0):
    """Values of both signs whose sum does not cancel."""
    values = np.random.default_rng(seed).uniform(-1, 3, shape)
    of = af.dtype(dtype)
    return values > 0 if of.is_bool else af.cast(values * (40 if of.is_integer else 1), of)


def to_gpu(x, upload):
    """`x` on a GPU, given a function that takes a native array there."""
    of = af.dtype(x.dtype)
    if not (of.is_custom or isinstance(x, af.Tensor)):
        return upload(x)
    if getattr(x, "scales", None) is None:
        return af.from_bits(upload(af.bits(x)), of)
    scales = {"scales": upload(af.bits(x.scales)), "tensor_scale": x.tensor_scale}
    return af.from_bits(upload(x.codes), of, shape=x.shape, **scales)


def to_host(x):
    """A result in the form that the CPU would give, or as a Tensor, which decodes to the host."""
    if isinstance(x, af.Tensor):
        return x
    held = np.asarray(as_operand(af.bits(x) if af.dtype(x.dtype).is_custom else x))
    return af.from_bits(held, x.dtype) if af.dtype(x.dtype).is_custom else held


def assert_agree(ours, theirs, tolerance=0):
    """Compare a GPU's results with the CPU's. NaNs may differ in their bits."""
    if isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_agree(*pair, tolerance)
        return
    assert af.device_of(ours) == "cuda"
    assert (af.dtype(ours.dtype), tuple(ours.shape)) == (af.dtype(theirs.dtype), theirs.shape)
    ours = to_host(ours)
    if not af.dtype(theirs.dtype).is_float:
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs))
        return
    with np.errstate(invalid="ignore"):
        ours, theirs = (np.asarray(x).astype(np.float64) for x in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=0)
    zeros = theirs == 0
    np.testing.assert_array_equal(np.signbit(ours) & zeros, np.signbit(theirs) & zeros)


def check(case, upload):
    hosts = [make(dtype, shape, seed) for seed, (dtype, shape) in enumerate(case.arrays)]
    program = af.jit(case.function)
    ours = program(*(case.view(to_gpu(x, upload)) for x in hosts))
    assert_agree(ours, program(*map(case.view, hosts)), case.tolerance)


def reduction(name, dtype, shape, axis, tolerance=0, view=lambda x: x, **options):
    return Case(lambda x: af.reduce(name, x, axis, **options), [(dtype, shape)], tolerance, view)


def softmax(x, axis):
    e = ir.exp(x - af.max(x, axis, keepdims=True))
    return e / af.sum(e, axis, keepdims=True)


def layer_norm(x, weight):
    wide = x.astype("float32")
    mean, var = af.reduce(("mean", "var"), wide, -1, keepdims=True)
    return ((wide - mean) * ir.rsqrt(var + 1e-5) + 4 + weight).astype("float32"), mean


CHECKSUM = af.Reducer(
    "checksum", identity=0, lift=lambda v, index: v * (index + 1), combine=lambda a, b: a + b
)
HISTOGRAM = af.Reducer(
    "histogram",
    identity=(0,) * 12,
    lift=lambda v: tuple((v % 12 == k).astype("int32") for k in range(12)),
    combine=lambda a, b: tuple(x + y for x, y in zip(a, b, strict=True)),
)
ULP = 2.0**-23
NARROW = 2.0**-18  # twice what is promised, as the CPU may err the other way

CASES = {
    "a thread a row": reduction("sum", "float32", (700, 3), 1, ULP),
    "part of a warp a row": reduction("sum", "float32", (90, 76), 1, ULP),
    "a warp a row": reduction("sum", "float32", (19, 1000), 1, ULP),
    "a block a row": reduction("sum", "float32", (3, 5004), 1, ULP),
    "blocks a row": reduction("sum", "float32", (2, 70_004), 1, ULP),
    "misaligned rows": reduction("sum", "float32", (9, 1001), 1, ULP),
    "outer axis": reduction("sum", "float32", (700, 72), 0, ULP),
    "outer axis in chunks": reduction("max", "int16", (2100, 264), 0),
    "three columns": reduction("argmin", "int32", (5000, 3), 0),
    "middle axis": reduction("norm2", "float64", (5, 70, 6), 1, 2.0**-44),
    "two axes": reduction("argmax", "uint8", (6, 5, 48), (0, 2)),
    "sliced": reduction("argmax", "float32", (40, 90), None, view=lambda x: x[1::2, 3:80]),
    "strided": reduction("min", "float16", (7, 300), 1, view=lambda x: x[:, ::3]),
    "narrow positions": reduction("argmax", "int8", (140_001,), None),
    "bfloat16": reduction("mean", "bfloat16", (5, 2056), 1, NARROW),
    "fp8": reduction("sum", "float8_e4m3fn", (3, 4128), 1, NARROW),
    "fp8 across": reduction("absmax", "float8_e5m2", (100, 48), 0),
    "posits": reduction("sum", "posit16", (4, 600), 1, NARROW),
    "bools": reduction(("any", "all", "count_nonzero"), "bool", (4, 9000), 1),
    "int64": reduction("sum", "int64", (3, 3000), 1),
    "product": reduction("prod", "float32", (6, 90), 1, ULP),
    "variance": reduction("var", "float32", (3, 700), 1, 2 * ULP, ddof=1),
    "logsumexp": reduction("logsumexp", "float32", (300, 8), 0, 128 * ULP),
    "statistics": reduction(("min", "max", "mean", "var"), "bfloat16", (2, 1000), 1, NARROW),
    "an index in lift": reduction(CHECKSUM, "int64", (40_001,), None),
    "a wide state": reduction(HISTOGRAM, "uint32", (9000,), None),
    "where": Case(
        lambda x, m: af.mean(x, 1, where=m), [("float32", (5, 400)), ("bool", (400,))], ULP
    ),
    "softmax": Case(lambda x: softmax(x, 1), [("float32", (3, 1032))], 8 * ULP),
    "softmax in chunks": Case(lambda x: softmax(x, 1), [("float32", (2, 33_002))], 8 * ULP),
    "softmax across": Case(lambda x: softmax(x, 0), [("float32", (1100, 20))], 8 * ULP),
    "layer norm": Case(layer_norm, [("float16", (5, 256)), ("float32", (256,))], 1e-4),
    "matrix times vector": Case(af.matmul, [("int8", (33, 160)), ("int8", (160,))]),
    "matrix product": Case(af.matmul, [("bfloat16", (5, 70)), ("float16", (70, 24))], NARROW),
    "elementwise": Case(lambda a, b: (a * b + 1, a > b), [("float32", (5003,))] * 2),
    "broadcast": Case(lambda a, b: a - b, [("int16", (9, 1, 40)), ("int16", (7, 1))]),
    "a table": Case(lambda x: ir.lookup(np.arange(256.0) ** 2, x), [("uint8", (999,))]),
    "stochastic": Case(
        lambda x: af.cast(x, "float8_e5m2", rounding="stochastic", seed=7), [("float32", (30, 41))]
    ),
    "mxfp4": reduction("sum", "mxfp4", (3, 352), 1, NARROW),
    "mxfp8 across": reduction("max", "mxfp8_e4m3", (50, 96), 0),
    "to nvfp4": Case(lambda x: af.cast(x, "nvfp4"), [("float32", (5, 72))]),
    "sequential": reduction("sum", "float32", (300, 43), 1, acc="bfloat16"),
    "pairwise": reduction(
        "sum", "float32", (45, 70), 0, acc=af.Accumulator("float16", order="pairwise")
    ),
    "runs": reduction(
        "sum", "float32", (9, 50), 1, acc=af.Accumulator("float_e5m7", block=16, outer="float32")
    ),
    "tensor core": Case(
        lambda a, b: af.matmul(a, b, acc=af.tensor_core("h100", "float16")),
        [("float16", (3, 40)), ("float16", (40, 5))],
    ),
    "exact": reduction("sum", "float32", (2, 9000), 1, acc="exact"),
    "exact across": reduction("sum", "float64", (600, 6), 0, acc="exact"),
}


def every_code(dtype):
    of = af.dtype(dtype)
    return af.from_bits(np.arange(1 << of.bits, dtype=of.unsigned.name), of)


def check_conversions(dtype, upload):
    """Every code, and each midpoint between two with its neighbours in float32."""
    with np.errstate(invalid="ignore", over="ignore"):
        codes = every_code(dtype)[:: 1 if af.dtype(dtype).bits == 8 else 37]
        values = codes.astype(np.float32)
        ties = (
            values * np.float32(1 + af.dtype(dtype).eps / 2),
            values / 2,
            np.diff(values) / 2 + values[:-1],
        )
        beyond = af.dtype(dtype).max + 2.0 ** np.arange(-2, 121)
        near = np.concatenate(
            [values, *ties, np.float32(beyond), np.float32([np.inf, -np.inf, np.nan])]
        )
    near = (near.view(np.int32)[:, None] + np.int32([-1, 0, 1])).view(np.float32)

    @af.jit
    def convert(codes, x):
        rounded = x.astype(dtype)
        saturated = af.cast(x, dtype, overflow="saturate")
        return codes.astype("float32"), rounded, rounded.astype("float32"), saturated

    assert_agree(convert(to_gpu(codes, upload), upload(near)), convert(codes, near))


def check_remainders(dtype, upload):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal * 3, limits.tiny, 0.1, 1, 7.5, 1e30, limits.max, np.inf]
    values = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    remainder = af.jit(lambda a, b: a % b)
    assert_agree(remainder(upload(a), upload(b)), remainder(a, b))


def check_shifts(upload):
    counts = np.int64([0, 1, 63, 64, 65, 2**32, 2**32 + 1, -1, -(2**63)])
    shifted = af.jit(lambda n: ((n | 5) << n, ~n.astype("uint64") >> n.astype("uint64"), ~n >> n))
    assert_agree(shifted(upload(counts)), shifted(counts))


def check_bounds(name, dtype, length, upload, *, across):
    """The promised accuracy, against exact arithmetic, on data that is made to break it."""
    x = bounds.hard_rows(dtype, length)
    stored = bounds.rearranged(x, lambda codes: np.ascontiguousarray(codes.T)) if across else x
    results = to_host(af.reduce(name, to_gpu(stored, upload), 0 if across else 1))
    bounds.assert_bounds(name, results, bounds.exact_rows(x), af.dtype(dtype))
