"""The operations on two values. Like all of `expr`, they work element by element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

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

    # Most nodes are of this class, so it does not search its fields as others do.
    def children(self) -> tuple[Expr, Expr]:
        return self.a, self.b

    def map_children(self, function: Callable[[Any], Any]) -> Self:
        a, b = function(self.a), function(self.b)
        return self if a is self.a and b is self.b else type(self)(a, b)

    def operand_dtype(self) -> DataType:
        return rules.common_dtype(type(self).__name__, self.a, self.b)


class Arithmetic(Binary):
    """The operations that bools do not have."""

    __slots__ = ()

    def operand_dtype(self) -> DataType:
        dtype = Binary.operand_dtype(self)
        if dtype.is_bool:
            raise IRTypeError(f"{type(self).__name__} is not defined on bool; cast it first")
        return dtype


class Add(Arithmetic):
    """The sum."""

    __slots__ = ()
    symbol = "+"


class Sub(Arithmetic):
    """The difference."""

    __slots__ = ()
    symbol = "-"


class Mul(Arithmetic):
    """The product."""

    __slots__ = ()
    symbol = "*"


class Div(Arithmetic):
    """Division. Integers round toward -inf, and give 0 where `b` is 0."""

    __slots__ = ()
    symbol = "/"


class Mod(Arithmetic):
    """The remainder with the sign of `b`, as in Python. Integers give 0 where `b` is 0."""

    __slots__ = ()
    symbol = "%"


class Min(Binary):
    """The lesser value. NaN wins over any number, and -0 is less than +0."""

    __slots__ = ()
    symbol = "min"


class Max(Binary):
    """The greater value. NaN wins over any number, and +0 is greater than -0."""

    __slots__ = ()
    symbol = "max"


class Comparison(Binary):
    """A bool. With a NaN on either side, only NE holds."""

    __slots__ = ()

    def infer_type(self) -> Type:
        self.operand_dtype()
        return rules.elementwise(dtypes.bool_, self.a, self.b)


class EQ(Comparison):
    """Whether the values are equal. -0 equals +0."""

    __slots__ = ()
    symbol = "=="


class NE(Comparison):
    """Whether the values differ, as NaN does from itself."""

    __slots__ = ()
    symbol = "!="


class LT(Comparison):
    """Whether `a` is less than `b`."""

    __slots__ = ()
    symbol = "<"


class LE(Comparison):
    """Whether `a` is at most `b`."""

    __slots__ = ()
    symbol = "<="


class GT(Comparison):
    """Whether `a` is greater than `b`."""

    __slots__ = ()
    symbol = ">"


class GE(Comparison):
    """Whether `a` is at least `b`."""

    __slots__ = ()
    symbol = ">="


class Bitwise(Binary):
    """An operation on the bits of native integers. All but shifts take bools too."""

    __slots__ = ()

    def operand_dtype(self) -> DataType:
        dtype = Binary.operand_dtype(self)
        if dtype.is_custom or dtype.is_float or (dtype.is_bool and isinstance(self, Shift)):
            raise IRTypeError(
                f"{type(self).__name__} needs native integers, not {dtype}; "
                "ir.reinterpret gives a value's bits"
            )
        return dtype


class BitAnd(Bitwise):
    """The bits that are set in both."""

    __slots__ = ()
    symbol = "&"


class BitOr(Bitwise):
    """The bits that are set in either."""

    __slots__ = ()
    symbol = "|"


class BitXor(Bitwise):
    """The bits that are set in just one."""

    __slots__ = ()
    symbol = "^"


class Shift(Bitwise):
    """A shift by `b` read as unsigned. Shifting every bit out leaves 0, or the sign."""

    __slots__ = ()


class ShiftLeft(Shift):
    """`a` moved up by `b` bits. Those that pass the top are lost."""

    __slots__ = ()
    symbol = "<<"


class ShiftRight(Shift):
    """`a` moved down by `b` bits. A signed integer keeps its sign."""

    __slots__ = ()
    symbol = ">>"
