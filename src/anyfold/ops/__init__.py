"""Tensor operations. They only build IR."""

from anyfold.ops.casts import cast
from anyfold.ops.reductions import reduce

__all__ = ["cast", "reduce"]
