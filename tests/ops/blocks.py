"""Block formats in NumPy and ml_dtypes, as references."""

import ml_dtypes
import numpy as np

ELEMENTS = {
    "mxfp8_e4m3": ml_dtypes.float8_e4m3fn,
    "mxfp8_e5m2": ml_dtypes.float8_e5m2,
    "mxfp6_e2m3": ml_dtypes.float6_e2m3fn,
    "mxfp6_e3m2": ml_dtypes.float6_e3m2fn,
    "mxfp4": ml_dtypes.float4_e2m1fn,
}


def sample(*shape, seed=0):
    """Values whose size changes from place to place, as scales must."""
    random = np.random.default_rng(seed)
    sizes = np.exp2(random.integers(-3, 4, (*shape[:-1], -(-shape[-1] // 8))))
    return (random.normal(0.3, 1, shape) * sizes.repeat(8, -1)[..., : shape[-1]]).astype("float32")


def block_absmax(x, blocks):
    for axis, run in enumerate(blocks):
        x = np.maximum.reduceat(np.abs(x), range(0, x.shape[axis], run or x.shape[axis]), axis)
    return x.astype("float64")


def spread(scales, blocks, shape):
    for axis, (run, length) in enumerate(zip(blocks, shape, strict=True)):
        scales = scales.take(np.arange(length) // (run or length), axis)
    return scales.astype("float64")


def nearest(values, element):
    """The nearest value of a narrow float, ties to the even code, without rounding twice."""
    levels = np.arange(1 << ml_dtypes.finfo(element).bits - 1, dtype="uint8").view(element)
    levels = levels.astype("float64")[np.isfinite(levels.astype("float64"))]
    middles, size = (levels[1:] + levels[:-1]) / 2, np.abs(values)
    below, above = (np.searchsorted(middles, size, side) for side in ("left", "right"))
    return np.copysign(levels[np.where(below % 2 == 0, below, above)], values)


def nvfp4(x):
    """The values, the scales and the tensor scale."""
    blocks = (1,) * (x.ndim - 1) + (16,)
    tensor_scale = np.float32(float(np.abs(x).max()) / (6 * 448))
    scales = nearest(block_absmax(x, blocks) / (6 * float(tensor_scale)), ml_dtypes.float8_e4m3fn)
    factor = spread(scales, blocks, x.shape) * float(tensor_scale)
    return nearest(x / factor, ml_dtypes.float4_e2m1fn) * factor, scales, tensor_scale


def pack(codes, *, high_first=False):
    even = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
    first, second = even[..., ::2], even[..., 1::2]
    return first << 4 | second if high_first else first | second << 4
