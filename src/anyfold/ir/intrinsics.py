"""The compiler's own functions, which an Intrinsic node calls by name."""

from __future__ import annotations

from attrs import frozen

from anyfold import dtypes
from anyfold.dtypes import DataType, Kind


@frozen
class Signature:
    """How many operands an intrinsic takes, all of one format, and which kinds of format."""

    arity: int
    kinds: tuple[Kind, ...] = (Kind.FLOAT,)
    returns: DataType | None = None


_INTEGERS = (Kind.INT, Kind.UINT)
INTRINSICS = {
    "neg": Signature(1, (*_INTEGERS, Kind.FLOAT)),
    "abs": Signature(1, (*_INTEGERS, Kind.FLOAT)),
    "isnan": Signature(1, (*_INTEGERS, Kind.FLOAT, Kind.BOOL), dtypes.bool_),
    "copysign": Signature(2),
    "fma": Signature(3),  # a * b + c, rounded once
    "multiply_add": Signature(3),  # a * b + c, rounded once or twice, whichever is faster
    # Toward zero, where an int32 holds that; elsewhere any int32. It is cheaper than saturating.
    "trunc_to_int32": Signature(1, returns=dtypes.int32),
    # a * 2^b, rounded once: for a near 1, and a whole b within twice the exponent's bias.
    "ldexp": Signature(2),
    "clz": Signature(1, _INTEGERS),  # leading zero bits; of 0, the width
    "byteswap": Signature(1, _INTEGERS),
    "fmod": Signature(2),  # C's exact remainder, with the sign of the first
    "pow": Signature(2),
    **dict.fromkeys(("sqrt", "floor", "ceil", "trunc", "rint"), Signature(1)),
    **dict.fromkeys(("rsqrt", "exp", "log", "log1p", "tanh", "sigmoid", "erf"), Signature(1)),
}
