"""Tensor operations. They only build IR."""

from anyfold.ir.operators import Operators
from anyfold.ops.casts import cast
from anyfold.ops.reductions import dot, matmul, reduce

__all__ = ["cast", "dot", "matmul", "reduce"]

Operators.matrix_product = matmul
