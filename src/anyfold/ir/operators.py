"""Python's operators on expressions and on dimensions. Each one calls a function of `build`."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from anyfold import ir  # for `ir.build`, which needs the nodes and so is reached at call time
from anyfold.ir.node import Node

if TYPE_CHECKING:
    from anyfold.dtypes import DTypeLike
    from anyfold.ir.expr import Expr

_NO_VALUE = (
    "an IR expression has no value until it runs, so Python and NumPy cannot compute with it: "
    "use .astype and the functions of anyfold and anyfold.ir"
)


def _forward(name: str) -> Callable[[Any, Any], Expr]:
    return lambda self, other: getattr(ir.build, name)(self, other)


def _reflected(name: str) -> Callable[[Any, Any], Expr]:
    return lambda self, other: getattr(ir.build, name)(other, self)


def _is_foreign(value: Any) -> bool:
    """What Python's own code compares any object with, and expects a bool."""
    return value is None or isinstance(value, type)


def _ufunc(self: Any, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
    """`np.float32(2) * x` comes here, and `np.exp(x)`. The builders have NumPy's names."""
    if ufunc.__name__ == "matmul" and not options:
        return ir.as_expr(operands[0]) @ operands[1]
    if method != "__call__" or options or not hasattr(ir.build, ufunc.__name__):
        raise TypeError(_NO_VALUE)
    return getattr(ir.build, ufunc.__name__)(*operands)


class Operators:
    __slots__ = ()

    matrix_product: ClassVar[Callable[[Expr, Expr], Expr]]
    """What `@` means. It is a reduction, so `anyfold.ops` supplies it."""

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _forward("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _forward("right_shift"), _reflected("right_shift")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")

    def __eq__(self, other: Any) -> Expr:  # type: ignore[override]
        return NotImplemented if _is_foreign(other) else ir.build.equal(self, other)

    def __ne__(self, other: Any) -> Expr:  # type: ignore[override]
        return NotImplemented if _is_foreign(other) else ir.build.not_equal(self, other)

    def __pos__(self) -> Expr:
        return ir.as_expr(self)

    def __neg__(self) -> Expr:
        return ir.build.negative(self)

    def __abs__(self) -> Expr:
        return ir.build.absolute(self)

    def __invert__(self) -> Expr:
        return ir.build.invert(self)

    def __matmul__(self, other: Any) -> Expr:
        return Operators.matrix_product(ir.as_expr(self), ir.as_expr(other))

    def __rmatmul__(self, other: Any) -> Expr:
        return ir.as_expr(other) @ self

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an IR expression has no truth value until it runs: use ir.where(condition, a, b) or "
            "ir.if_else for `if`, ir.maximum and ir.minimum for `max` and `min`, "
            "and & | ~ for `and`, `or` and `not`"
        )

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(_NO_VALUE)

    __int__ = __float__ = __index__ = __array__
    __array_ufunc__ = _ufunc

    def astype(self, dtype: DTypeLike) -> Expr:
        """This value in another format, by that format's own rounding."""
        return ir.astype(self, dtype)

    def reshape(self, *shape: Any) -> Expr:
        return ir.views.reshape(self, *shape)

    def transpose(self, *axes: Any) -> Expr:
        return ir.views.transpose(self, *axes)

    @property
    def T(self) -> Expr:
        return self.transpose()


def _on_dimensions(symbol: str, name: str) -> tuple[Callable[[Any, Any], Any], ...]:
    def apply(a: Any, b: Any) -> Any:
        if all(isinstance(each, Integral | str | Node) for each in (a, b)):
            has_value = isinstance(a, Operators) or isinstance(b, Operators)
            return NotImplemented if has_value else ir.types.combine_dims(symbol, a, b)
        return getattr(ir.build, name)(a, b)

    return apply, lambda self, other: apply(other, self)


class DimOperators:
    """Whole-number arithmetic gives a dimension. In any other, one acts as a Python int would."""

    __slots__ = ()

    __add__, __radd__ = _on_dimensions("+", "add")
    __sub__, __rsub__ = _on_dimensions("-", "subtract")
    __mul__, __rmul__ = _on_dimensions("*", "multiply")
    __floordiv__, __rfloordiv__ = _on_dimensions("//", "floor_divide")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __mod__, __array_ufunc__ = _forward("remainder"), _ufunc

    def __neg__(self) -> Expr:
        return ir.build.negative(self)

    def __index__(self) -> NoReturn:
        raise TypeError(
            f"the length {self} is not known until the call, as one compilation serves all shapes; "
            "it can be used in arithmetic, slices, reshape and the functions of anyfold.ir"
        )

    __int__ = __float__ = __index__
