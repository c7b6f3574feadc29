"""Python's operators on expressions. Each one calls a function of `build`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from anyfold import ir  # for `ir.build`, which needs the nodes and so is reached at call time

if TYPE_CHECKING:
    from anyfold.dtypes import DTypeLike
    from anyfold.ir.expr import Expr


def _forward(name: str) -> Callable[[Any, Any], Expr]:
    return lambda self, other: getattr(ir.build, name)(self, other)


def _reflected(name: str) -> Callable[[Any, Any], Expr]:
    return lambda self, other: getattr(ir.build, name)(other, self)


class Operators:
    __slots__ = ()
    __array_ufunc__ = None  # so that `np.float32(2) * expression` comes here

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _forward("shift_left"), _reflected("shift_left")
    __rshift__, __rrshift__ = _forward("shift_right"), _reflected("shift_right")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")

    def __eq__(self, other: Any) -> Expr:  # type: ignore[override]
        return ir.build.equal(self, other)

    def __ne__(self, other: Any) -> Expr:  # type: ignore[override]
        return ir.build.not_equal(self, other)

    def __neg__(self) -> Expr:
        return ir.build.negative(self)

    def __abs__(self) -> Expr:
        return ir.build.absolute(self)

    def __invert__(self) -> Expr:
        return ir.build.invert(self)

    def astype(self, dtype: DTypeLike) -> Expr:
        """This value in another format, by that format's own rounding."""
        return ir.build.astype(self, dtype)

    def transpose(self, *axes: Any) -> Expr:
        return ir.views.transpose(self, *axes)

    @property
    def T(self) -> Expr:
        return self.transpose()
