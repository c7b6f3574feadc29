"""Elementary functions of float32 and float64, as branch-free IR that vectorises.

Each is within 2 ulp for every input, whether or not `multiply_add` fuses. They keep to what AVX2
does in one instruction: no conversions between floats and integers, and no Min or Max.
"""

from __future__ import annotations

from collections.abc import Callable

from anyfold.datatype.elementary.exponential import exp
from anyfold.datatype.elementary.logarithm import log, log1p
from anyfold.datatype.elementary.power import power, rsqrt
from anyfold.datatype.elementary.sigmoids import erf, sigmoid, tanh
from anyfold.ir import Expr

FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "exp": exp,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "erf": erf,
    "pow": power,
    "rsqrt": rsqrt,
}
"""What each intrinsic of that name expands to."""
