"""A logarithmic number system: a sign, and log2 of the magnitude in fixed point."""

import math

import numpy as np

import anyfold as af
from anyfold import datatype, ir

STEPS = 256  # codes from one power of two to the next
SIGN, ONE, NAN = 0x8000, 0x4000, 0x7FFF  # a magnitude of 0 is zero

datatype.register("lns16", bits=16, order="sign_magnitude")


@datatype.lowering("llvm.Cast.float32.lns16")
def decode(code):
    magnitude = code & NAN
    value = 2.0 ** ((magnitude.astype("float32") - ONE) / STEPS)
    value = ir.where(magnitude == 0, 0, ir.where(magnitude == NAN, math.nan, value))
    return ir.where(code >= SIGN, -value, value)


@datatype.lowering("llvm.Cast.lns16.float64")
def encode(value):
    level = ir.rint(ir.log(abs(value)) * (STEPS / math.log(2))) + ONE
    magnitude = ir.minimum(level, NAN - 1).astype("uint16")  # this cast saturates at 0
    return ir.where(value != value, NAN, ir.where(value < 0, magnitude | SIGN, magnitude))


@datatype.lowering("llvm.Mul.lns16")
def multiply(a, b):
    """A product adds logarithms. Without this, it would be derived from the two casts."""
    x, y = a & NAN, b & NAN
    magnitude = ir.minimum(ir.maximum(x + y, ONE) - ONE, NAN - 1)
    magnitude = ir.where(ir.minimum(x, y) == 0, 0, magnitude)
    return ir.where(ir.maximum(x, y) == NAN, NAN, magnitude | (a ^ b) & SIGN)


def main():
    values = np.array([0.001, -2.5, 3, 1e9])
    x = af.cast(values, "lns16")
    print("values: ", np.asarray(x))
    print("squares:", np.asarray(af.jit(lambda v: v * v)(x)))
    print("norm2:  ", af.norm2(x), "for", np.linalg.norm(values))


if __name__ == "__main__":
    main()
