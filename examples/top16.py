"""A datatype of your own: the top 16 bits of a float32, from a name and two casts."""

import numpy as np

import anyfold as af
from anyfold import datatype, ir

QUIET_NAN = 0x7FC0

datatype.register("top16", bits=16, order="sign_magnitude")


@datatype.lowering("llvm.Cast.float32.top16")
def decode(code):
    return ir.reinterpret(code.astype("uint32") << 16, "float32")


@datatype.lowering("llvm.Cast.top16.float32")
def encode(value):
    code = (ir.reinterpret(value, "uint32") >> 16).astype("uint16")
    # Dropping the low half of a NaN could leave the code of infinity.
    return ir.where(value != value, QUIET_NAN, code)


def main():
    x = af.cast(np.linspace(-1, 3, 10_000), "top16")
    print("the last values:", np.asarray(x[-3:]), "with the codes", af.bits(x[-3:]))
    print("sum: ", af.sum(x))
    print("mean:", af.mean(x))
    print("min: ", float(af.min(x)))


if __name__ == "__main__":
    main()
