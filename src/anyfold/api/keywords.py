"""The keyword options of the array functions, for type checkers and for `help`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

if TYPE_CHECKING:
    from anyfold.dtypes import DTypeLike
    from anyfold.ir import Expr
    from anyfold.reducers.accumulators import Accumulator

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Basic(TypedDict, total=False):
    nan: Literal["propagate", "omit"]
    out: Any


class _Quantity(TypedDict, total=False):
    dtype: DTypeLike
    alpha: float | Expr
    beta: float


class _Accumulated(TypedDict, total=False):
    acc: Accumulator | DTypeLike


class _Started(TypedDict, total=False):
    initial: Any


class Common(_Basic, total=False):
    keepdims: bool
    where: Any


class Numeric(Common, _Quantity): ...


class Averaging(Numeric, _Accumulated): ...


class Summing(Averaging, _Started): ...


class Multiplying(_Basic, _Quantity, _Accumulated, _Started): ...


class Spreading(Numeric, total=False):
    ddof: float


class Choosing(Numeric, _Started, total=False):
    indices: bool


class Everything(Summing, Spreading, Choosing): ...


_OPTIONS: dict[str, tuple[Any, str]] = {
    "keepdims": (False, "Keep the reduced axes, with length 1."),
    "dtype": (None, "The format of the result, which is rounded to it once."),
    "acc": (None, 'An accumulator to emulate bit for bit: a format, an Accumulator or "exact".'),
    "nan": ("propagate", '"omit" leaves NaNs out, of the count too.'),
    "where": (
        None,
        "Bools that broadcast to the data. Only the elements at true ones count.",
    ),
    "initial": (None, "A value to start from, or an array of them that broadcasts to the result."),
    "ddof": (0, "What to take from the count before dividing by it."),
    "indices": (False, "Give the value and its index."),
    "alpha": (1, "A factor for the result, applied before it is rounded."),
    "beta": (0, "A factor for what is in `out`, which is added. With 0, `out` is not read."),
    "out": (None, "An array to hold the result, in its own format. It may overlap the data."),
}


def spelled_out(options: Any) -> Callable[[_Function], _Function]:
    """List a function's `**options` in its signature and its docstring.

    It still takes any keyword, so that a misplaced one can be told where it belongs.
    """

    def decorate(function: _Function) -> _Function:
        signature, types = inspect.signature(function), options.__annotations__
        *params, _ = signature.parameters.values()
        lines = [inspect.getdoc(function) or "", ""]
        for name, (default, meaning) in _OPTIONS.items():
            if name in types:
                kind, type_ = inspect.Parameter.KEYWORD_ONLY, types[name].__forward_arg__
                params.append(inspect.Parameter(name, kind, default=default, annotation=type_))
                lines.append(f"{name}: {meaning}")
        function.__dict__["__signature__"] = signature.replace(parameters=params)
        function.__doc__ = "\n".join(lines)
        return function

    return decorate
