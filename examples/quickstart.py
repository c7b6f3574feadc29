"""Sum bfloat16 correctly, build a reduction in IR, and bring a datatype of your own."""

import timeit

import ml_dtypes
import numpy as np

import anyfold as af
from anyfold import datatype, ir


def show(label, compute):
    result = compute()  # the first call compiles
    microseconds = min(timeit.repeat(compute, number=1, repeat=20)) * 1e6
    print(f"  {label:8}{np.asarray(result, np.float64)!s:>48}{microseconds:10.0f} us")


print("A million bfloat16 ones, summed")
ones = np.ones(1_000_000, ml_dtypes.bfloat16)
show("NumPy", lambda: np.sum(ones))
show("Anyfold", lambda: af.sum(ones))

print("Each row's root mean square, built in IR for any format and size")
T = ir.TypeVar("T", kind="dtype")
x = ir.Var("x", ir.TensorType(("rows", "cols"), T))
wide = x.astype("float32")
rms = af.compile(ir.Function([x], ir.sqrt(af.mean(wide * wide, axis=1)), type_params=[T]))

data = np.random.default_rng(0).normal(0, [[1], [2], [3]], (3, 300_000)).astype(np.float32)
show("NumPy", lambda: np.sqrt(np.mean(data * data, axis=1)))
show("Anyfold", lambda: rms(data))

print("The same kernel on a new datatype: the top 16 bits of a float32")
datatype.register("top16", bits=16)


@datatype.lowering("llvm.Cast.float32.top16")
def decode(code):
    return ir.reinterpret(code.astype("uint32") << 16, "float32")


@datatype.lowering("llvm.Cast.top16.float32")
def encode(value):
    code = (ir.reinterpret(value, "uint32") >> 16).astype("uint16")
    return ir.where(value != value, 0x7FC0, code)


def rms_in_numpy(codes):
    values = (codes.astype(np.uint32) << 16).view(np.float32)
    return np.sqrt(np.mean(values * values, axis=1))


packed = af.cast(data, "top16")
show("NumPy", lambda: rms_in_numpy(af.bits(packed)))
show("Anyfold", lambda: rms(packed))
