"""What the elementwise nodes mean on native types, said plainly with NumPy."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from anyfold.dtypes import DataType
from anyfold.ir import binary, expr, gpu
from anyfold.ir.expr import Expr, Failure, Var
from anyfold.ir.functor import ExprFunctor

Values: TypeAlias = Any
"""A NumPy array or scalar: an expression's value for one element, or for many at once."""


def evaluate(value: Expr, bindings: Mapping[Var, Values] | None = None) -> Values:
    """The value of an elementwise expression on native types. Failed Checks raise."""
    evaluator = Evaluator(bindings or {})
    result = evaluator.run(value)
    evaluator.raise_failure()
    return result


def _fma(a: Any, b: Any, c: Any) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return float(a * b + c)
    if not math.isfinite(c):
        return float(c)
    (p, q), (r, s), (t, u) = (float(x).as_integer_ratio() for x in (a, b, c))
    numerator = p * r * u + t * q * s
    try:
        return numerator / (q * s * u)  # Python rounds a quotient of integers correctly
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


def fma(a: Values, b: Values, c: Values) -> Values:
    if a.dtype == np.float64:
        return np.vectorize(_fma, otypes=[np.float64])(a, b, c)
    # The product is exact in float64. The sum is rounded to odd, so that it can round again.
    product, addend = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + addend
    rounded_addend = total - product
    error = (product - (total - rounded_addend)) + (addend - rounded_addend)
    must_move = (np.abs(error) > 0) & ((np.asarray(total).view(np.int64) & 1) == 0)
    return np.where(must_move, np.nextafter(total, np.copysign(np.inf, error)), total)


def _clz(x: Values) -> Values:
    width = 8 * x.dtype.itemsize
    unsigned = x.astype(f"u{x.dtype.itemsize}")
    return sum(((unsigned >> bit) == 0).astype(np.int64) for bit in range(width))


def _extreme(choose: Callable[[Values, Values], Values], zero_sign: bool) -> Any:
    def pick(a: Values, b: Values) -> Values:
        return np.where(a == b, np.where(np.signbit(a) == zero_sign, a, b), choose(a, b))

    return lambda a, b: pick(a, b) if a.dtype.kind == "f" else choose(a, b)


_OPERATIONS: dict[str, Callable[..., Values]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": lambda a, b: a / b if a.dtype.kind == "f" else a // b,
    "%": np.remainder,
    "min": _extreme(np.minimum, zero_sign=True),
    "max": _extreme(np.maximum, zero_sign=False),
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "<<": np.left_shift,
    ">>": np.right_shift,
    "neg": np.negative,
    "fma": fma,
    "multiply_add": fma,
    "trunc_to_int32": np.trunc,
    "ldexp": lambda a, b: np.ldexp(a, np.nan_to_num(b).astype(np.int32)),
    "clz": _clz,
    "byteswap": lambda x: x.byteswap(),
    **{n: getattr(np, n) for n in ("abs", "isnan", "copysign", "sqrt", "floor", "ceil", "trunc")},
    "rint": np.rint,
    "fmod": np.fmod,
}


def _truncate(x: Values, to: DataType) -> Values:
    x = x.astype(np.float64)
    too_large = x >= to.max + 1.0
    inside = np.where(too_large | np.isnan(x), 0, np.maximum(x, float(to.min)))
    return np.where(too_large, to.numpy.type(to.max), inside.astype(to.numpy))


class Evaluator(ExprFunctor):
    """Evaluates elementwise nodes on native types, for whole arrays of elements at once."""

    def __init__(self, bindings: Mapping[Var, Values]) -> None:
        self.failures: list[Failure] = []
        for variable, value in bindings.items():
            self.remember(variable, value)

    def run(self, value: Expr) -> Values:
        """The value, without NumPy's warnings."""
        with np.errstate(all="ignore"):
            return self(value)

    def raise_failure(self) -> None:
        if self.failures:
            raise self.failures[0].exception(self.failures[0].message)

    def compute(self, node: Expr, function: Callable[..., Values], *operands: Expr) -> Values:
        values = [np.asarray(self(operand)) for operand in operands]
        return np.asarray(function(*values)).astype(node.dtype.numpy, copy=False)

    def visit_var(self, node: Var) -> Values:
        raise NameError(f"the variable {node.name} has no value")

    def visit_int_imm(self, node: expr.IntImm | expr.FloatImm) -> Values:
        return self.compute(node, lambda: np.array(node.value, node.of.numpy))

    visit_float_imm = visit_int_imm

    def visit_extreme(self, node: expr.Extreme) -> Values:
        return np.array(node.native_value, node.of.numpy)

    def visit_binary(self, node: binary.Binary) -> Values:
        return self.compute(node, _OPERATIONS[node.symbol], node.a, node.b)

    def visit_intrinsic(self, node: expr.Intrinsic) -> Values:
        return self.compute(node, _OPERATIONS[node.name], *node.args)

    def visit_cast(self, node: expr.Cast) -> Values:
        if node.value.dtype.is_float and node.to.is_integer:
            return self.compute(node, lambda x: _truncate(x, node.to), node.value)
        return self.compute(node, lambda x: x, node.value)

    def visit_reinterpret(self, node: expr.Reinterpret) -> Values:
        return np.asarray(self(node.value)).view(node.to.numpy)

    def visit_select(self, node: expr.Select) -> Values:
        return self.compute(node, np.where, node.condition, node.if_true, node.if_false)

    def visit_let(self, node: expr.Let) -> Values:
        self.remember(node.var, self(node.value))
        return self(node.body)

    def visit_lookup(self, node: expr.Lookup) -> Values:
        entries = node.table.entries
        last = np.uint64(len(entries) - 1)
        return self.compute(node, lambda index: entries[np.minimum(index, last)], node.index)

    def visit_extern_call(self, node: expr.ExternCall) -> Values:
        dtypes = [node.returns, *(arg.dtype for arg in node.args)]
        signature = ctypes.CFUNCTYPE(*[np.ctypeslib.as_ctypes_type(t.numpy) for t in dtypes])
        function = np.vectorize(signature(node.function.address), otypes=[node.returns.numpy])
        return self.compute(node, function, *node.args)

    def visit_instruction(self, node: gpu.Instruction) -> Values:
        return self(node.equivalent)

    def visit_tuple(self, node: expr.Tuple) -> Values:
        return tuple([self(field) for field in node.fields])

    def visit_tuple_get_item(self, node: expr.TupleGetItem) -> Values:
        return self(node.tuple_value)[node.index]

    def visit_check(self, node: expr.Check) -> Values:
        holds, value = np.broadcast_arrays(self(node.condition), self(node.value))
        if not holds.all():
            self.failures.append(node.error)
        return value
