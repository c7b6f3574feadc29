"""A datatype whose casts are calls into a C library: powers of two, by way of libm.

Code c stands for 2^(c - 128). A format of 8 bits or fewer is decoded through a table that the C
function fills once, so reducing it makes no calls at all.
"""

import ctypes
import ctypes.util

import numpy as np

import anyfold as af
from anyfold import datatype, ir

BIAS = 128

libm = ctypes.CDLL(ctypes.util.find_library("m"))
ldexp = datatype.extern(libm.ldexp, args=["float64", "int32"], returns="float64")
ilogb = datatype.extern(libm.ilogb, returns="int32")

datatype.register("binade8", bits=8, order="unsigned")


@datatype.lowering("llvm.Cast.float64.binade8")
def decode(code):
    return ldexp(1.0, code.astype("int32") - BIAS)


@datatype.lowering("llvm.Cast.binade8.float64")
def encode(value):
    exponent = ir.minimum(ir.maximum(ilogb(value), -BIAS), BIAS - 1)
    return (exponent + BIAS).astype("uint8")


# A function whose C signature is the operation's own needs no wrapper. A library would have
# `uint8_t binade8_add(uint8_t, uint8_t)`; a callback stands in for it here.
@ctypes.CFUNCTYPE(ctypes.c_uint8, ctypes.c_uint8, ctypes.c_uint8)
def binade8_add(a, b):
    return min(max(a, b) + (a == b), 255)


datatype.lowering("llvm.Add.binade8")(datatype.extern(binade8_add))


def main():
    x = af.cast(np.array([0.3, 1, 5, 1000]), "binade8")
    print("values: ", np.asarray(x))
    print("sum:    ", af.sum(x))
    print("doubled:", np.asarray(af.jit(lambda v: v + v)(x)))


if __name__ == "__main__":
    main()
