"""C's `fmod`, for a processor that has no C library."""

from __future__ import annotations

import math

from anyfold import dtypes, ir
from anyfold.ir.writer import Writer


def exact_remainder(code: Writer, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Long division in binary. Each subtraction is exact, as its operands are within a factor 2."""
    dtype = a.dtype
    dividend, divisor = code.let("dividend", abs(a)), code.let("divisor", abs(b))
    rest, multiple = (code.allocate(name, dtype) for name in ("rest", "multiple"))
    code.store(rest, 0, dividend)
    code.store(multiple, 0, divisor)

    # The exponent fields bound the quotient's length. A subnormal hides some of its exponent.
    precision = dtype.limits.precision
    high, low = (ir.reinterpret(x, dtype.signed) >> (precision - 1) for x in (dividend, divisor))
    digits = code.let(
        "digits", (high - low + 1 + (low == 0).astype(low.dtype) * precision).astype(dtypes.int64)
    )
    with code.loop("digit", 0, digits):
        held = code.load(dtype, multiple, 0)
        code.store(multiple, 0, ir.where(held + held <= dividend, held + held, held))
    with code.loop("digit", 0, digits):
        left, held = code.load(dtype, rest, 0), code.load(dtype, multiple, 0)
        code.store(rest, 0, ir.where(left >= held, left - held, left))
        code.store(multiple, 0, ir.where(held > divisor, held * 0.5, held))
    is_defined = (dividend < math.inf) & (divisor > 0)
    return ir.where(is_defined, ir.copysign(code.load(dtype, rest, 0), a), math.nan)
