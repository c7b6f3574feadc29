"""Tensor operations. They only build IR."""

from anyfold.ops.casts import cast
from anyfold.ops.reductions import dot, matmul, reduce

__all__ = ["cast", "dot", "matmul", "reduce"]
