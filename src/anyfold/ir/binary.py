"""The operations on two values. Like all of `expr`, they work element by element."""

from __future__ import annotations

from typing import ClassVar

from anyfold import dtypes
from anyfold.dtypes import DataType
from anyfold.ir import rules
from anyfold.ir.expr import Expr
from anyfold.ir.node import IRTypeError, node
from anyfold.ir.types import Type


@node
class Binary(Expr):
    """An operation on two values of one format. Integers wrap; others round to nearest even."""

    symbol: ClassVar[str]
    a: Expr
    b: Expr

    def infer_type(self) -> Type:
        return rules.elementwise(self.operand_dtype(), self.a, self.b)

    def operand_dtype(self) -> DataType:
        return rules.common_dtype(type(self).__name__, self.a, self.b)


@node
class Arithmetic(Binary):
    def operand_dtype(self) -> DataType:
        dtype = Binary.operand_dtype(self)
        if dtype.is_bool:
            raise IRTypeError(f"{type(self).__name__} is not defined on bool; cast it first")
        return dtype


@node
class Add(Arithmetic):
    symbol = "+"


@node
class Sub(Arithmetic):
    symbol = "-"


@node
class Mul(Arithmetic):
    symbol = "*"


@node
class Div(Arithmetic):
    """Division. Integers round toward -inf, and give 0 where `b` is 0."""

    symbol = "/"


@node
class Mod(Arithmetic):
    """The remainder with the sign of `b`, as in Python. Integers give 0 where `b` is 0."""

    symbol = "%"


@node
class Min(Binary):
    """The lesser value. NaN wins over any number, and -0 is less than +0."""

    symbol = "min"


@node
class Max(Binary):
    """The greater value. NaN wins over any number, and +0 is greater than -0."""

    symbol = "max"


@node
class Comparison(Binary):
    """A bool. With a NaN on either side, only NE holds."""

    def infer_type(self) -> Type:
        self.operand_dtype()
        return rules.elementwise(dtypes.bool_, self.a, self.b)


@node
class EQ(Comparison):
    symbol = "=="


@node
class NE(Comparison):
    symbol = "!="


@node
class LT(Comparison):
    symbol = "<"


@node
class LE(Comparison):
    symbol = "<="


@node
class GT(Comparison):
    symbol = ">"


@node
class GE(Comparison):
    symbol = ">="


@node
class Bitwise(Binary):
    def operand_dtype(self) -> DataType:
        dtype = Binary.operand_dtype(self)
        if dtype.is_custom or dtype.is_float or (dtype.is_bool and isinstance(self, Shift)):
            raise IRTypeError(
                f"{type(self).__name__} needs native integers, not {dtype}; "
                "ir.reinterpret gives a value's bits"
            )
        return dtype


@node
class BitAnd(Bitwise):
    symbol = "&"


@node
class BitOr(Bitwise):
    symbol = "|"


@node
class BitXor(Bitwise):
    symbol = "^"


@node
class Shift(Bitwise):
    """A shift by `b` read as unsigned. Shifting every bit out leaves 0, or the sign."""


@node
class ShiftLeft(Shift):
    symbol = "<<"


@node
class ShiftRight(Shift):
    symbol = ">>"
