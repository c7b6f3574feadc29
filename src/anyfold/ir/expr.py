"""Expression nodes that may stand at both the tensor level and the loop level.

Expressions are pure and form a graph: a node that is used twice is computed once. Each node
works out its type when it is made, and refuses operands that do not fit. These nodes work
element by element on scalars, vectors and tensors alike, and tensors broadcast as in NumPy.
Nothing is undefined, and no float operation is reordered or fused.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, SupportsFloat, SupportsIndex

import numpy as np
from attrs import converters, field, frozen

from anyfold import dtypes, ir
from anyfold.dtypes import DataType, Kind
from anyfold.ir import rules
from anyfold.ir.choice import Choice
from anyfold.ir.intrinsics import INTRINSICS
from anyfold.ir.node import IRTypeError, Node, node, text
from anyfold.ir.operators import Operators
from anyfold.ir.types import (
    Dim,
    IncompleteType,
    PrimType,
    Shape,
    TupleType,
    Type,
    Unique,
    as_type,
    element_count,
    prim_type,
)


@node
class Expr(Node, Operators):
    """A value. Python's operators build nodes from it, `==` included; it hashes by identity."""

    type: Type = field(init=False)

    def __attrs_post_init__(self) -> None:
        try:
            object.__setattr__(self, "type", self.infer_type())
        except AttributeError as error:
            if not isinstance(error.obj, int | float | str | np.generic | np.ndarray):
                raise
            raise IRTypeError(
                f"{type(self).__name__} takes expressions, not {error.obj!r:.60}; see ir.const"
            ) from None

    def infer_type(self) -> Type:
        raise NotImplementedError

    def _lacks(self, what: str) -> IRTypeError:
        advice = "" if rules.is_known(self.type) else "; a function under @ir.generic waits for it"
        return IRTypeError(f"a value of type {self.type} has no known {what}{advice}")

    @property
    def dtype(self) -> DataType:
        dtype = getattr(self.type, "dtype", None)
        if not isinstance(dtype, DataType):
            raise self._lacks("dtype")
        return dtype

    @property
    def shape(self) -> Shape:
        shape = () if isinstance(self.type, PrimType) else getattr(self.type, "shape", None)
        if not isinstance(shape, tuple):
            raise self._lacks("shape")
        return shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return element_count(self.shape)

    @property
    def lanes(self) -> int:
        return self.type.lanes if isinstance(self.type, PrimType) else 1

    def __getitem__(self, key: Any) -> Expr:
        return ir.views.index(self, key)

    def __call__(self, *args: Any) -> Expr:
        return ir.control.call(self, *args)

    def __iter__(self) -> Iterator[Expr]:
        if not isinstance(self.type, TupleType):
            raise self._lacks("fields to unpack")
        return (self[position] for position in range(len(self.type.fields)))

    __hash__ = object.__hash__


@frozen(eq=False, repr=False)
class Var(Expr):
    """A variable. Two are the same only if they are one object; the name is for people."""

    name: str = field(converter=text)
    annotation: Type = field(default=None, converter=as_type)

    def infer_type(self) -> Type:
        return self.annotation


# Builtins would do as converters, but attrs takes milliseconds to read their signatures.
def _as_int(value: SupportsIndex) -> int:
    return operator.index(value)


def _as_float(value: SupportsFloat) -> float:
    return float(value)


@frozen(eq=False, repr=False)
class IntImm(Expr):
    """A constant of a native integer type, or a bool."""

    of: DataType = field(converter=dtypes.dtype)
    value: int = field(converter=_as_int)

    def infer_type(self) -> Type:
        if self.of.is_custom or not (self.of.is_integer or self.of.is_bool):
            raise IRTypeError(f"IntImm needs a native integer type, not {self.of}")
        limits = self.of.limits
        if not limits.min <= self.value <= limits.max:
            raise OverflowError(f"the constant {self.value} does not fit {self.of}")
        return prim_type(self.of)


@frozen(eq=False, repr=False)
class FloatImm(Expr):
    """A constant of a native float or of any custom format: `value`, rounded to that format."""

    of: DataType = field(converter=dtypes.dtype)
    value: float = field(converter=_as_float)

    def infer_type(self) -> Type:
        if not (self.of.is_float or self.of.is_custom):
            raise IRTypeError(f"FloatImm needs a float or a custom format, not {self.of}")
        return prim_type(self.of)


@node
class Extreme(Expr):
    """One end of a format's range."""

    of: DataType

    def infer_type(self) -> Type:
        return prim_type(rules.number(self.of, type(self).__name__))

    @property
    def native_value(self) -> float:
        """The number that this stands for in a native type."""
        least, greatest = (-math.inf, math.inf) if self.of.is_float else (self.of.min, self.of.max)
        return greatest if isinstance(self, MaxValue) else least


class MinValue(Extreme):
    """The least value of a format, which is -inf where it has one."""

    __slots__ = ()


class MaxValue(Extreme):
    """The greatest value of a format, which is +inf where it has one."""

    __slots__ = ()


class Rounding(Choice, noun="rounding"):
    """Which neighbour a cast gives for a value that the format does not have."""

    NEAREST_EVEN = "nearest_even"
    NEAREST_AWAY = "nearest_away"
    TOWARD_ZERO = "toward_zero"
    UP = "up"
    DOWN = "down"
    ODD = "odd"
    STOCHASTIC = "stochastic"


class Overflow(Choice, noun="overflow"):
    """What a cast gives for a value beyond the format's range."""

    SATURATE = "saturate"
    NAN = "nan"
    WRAP = "wrap"


@frozen(eq=False, repr=False)
class Cast(Expr):
    """`value` in another format, rounded once.

    With no rounding or overflow named, the format's own apply. Those of a native integer are
    `astype`'s: it wraps an integer, and truncates and saturates a float, NaN giving 0.
    Stochastic rounding draws on `random`, a uniform uint32.
    """

    to: DataType = field(converter=dtypes.dtype)
    value: Expr
    rounding: Rounding | None = field(default=None, converter=converters.optional(Rounding))
    overflow: Overflow | None = field(default=None, converter=converters.optional(Overflow))
    random: Expr | None = None

    def infer_type(self) -> Type:
        rules.common_dtype("Cast", self.value)
        rules.number(self.to, "Cast")
        if (self.rounding == Rounding.STOCHASTIC) != (self.random is not None):
            raise IRTypeError("a Cast takes random bits if and only if it rounds stochastically")
        if self.random is None:
            return rules.elementwise(self.to, self.value)
        rules.expect(self.random, dtypes.uint32, "a Cast's random bits")
        return rules.elementwise(self.to, self.value, self.random)

    @property
    def has_mode(self) -> bool:
        return self.rounding is not None or self.overflow is not None


@frozen(eq=False, repr=False)
class Reinterpret(Expr):
    """The same bits, read as another format of the same size."""

    to: DataType = field(converter=dtypes.dtype)
    value: Expr

    def infer_type(self) -> Type:
        source = self.value.dtype
        if self.to.itemsize != source.itemsize or self.to.is_bool or source.is_bool:
            raise IRTypeError(
                f"cannot reinterpret {source} as {self.to}: they must be numbers of one size"
            )
        return rules.elementwise(self.to, self.value)


@node
class Select(Expr):
    """One of two values. Both are computed."""

    condition: Expr
    if_true: Expr
    if_false: Expr

    def infer_type(self) -> Type:
        rules.expect(self.condition, dtypes.bool_, "a Select's condition")
        dtype = rules.common_dtype("Select", self.if_true, self.if_false)
        return rules.elementwise(dtype, self.condition, self.if_true, self.if_false)


@node
class Let(Expr):
    """`body`, in which `var` stands for `value`. The effects of `value` come first."""

    var: Var
    value: Expr
    body: Expr

    def infer_type(self) -> Type:
        return self.body.type

    def bound(self) -> Sequence[Node]:
        return (self.var,)


@node
class Intrinsic(Expr):
    """A call of one of the compiler's own functions, which `INTRINSICS` lists."""

    name: str
    args: Sequence[Expr]

    def infer_type(self) -> Type:
        signature = INTRINSICS.get(self.name)
        if signature is None:
            raise IRTypeError(f"unknown intrinsic {self.name!r}; there are {', '.join(INTRINSICS)}")
        if len(self.args) != signature.arity:
            raise IRTypeError(f"{self.name} takes {signature.arity} operands, not {len(self.args)}")
        dtype = rules.common_dtype(self.name, *self.args)
        if dtype.kind not in signature.kinds:
            raise IRTypeError(f"{self.name} is not defined on {dtype}")
        return rules.elementwise(signature.returns or dtype, *self.args)


@frozen
class Extern:
    """A C function in this process. It must be pure, and safe to call from several threads."""

    address: int
    name: str = field(eq=False)
    owner: object = field(eq=False, repr=False)  # keeps the code at `address` loaded


@node
class ExternCall(Expr):
    """A call of a C function on native scalars, made once for each element."""

    function: Extern
    returns: DataType
    args: Sequence[Expr]

    def infer_type(self) -> Type:
        for dtype in (self.returns, *(arg.dtype for arg in self.args)):
            if dtype not in dtypes.NATIVE or dtype is dtypes.float16:
                raise IRTypeError(f"C has no portable type for {dtype}")
        return rules.elementwise(self.returns, *self.args)


@frozen
class LookupTable:
    """Constants of one native type, kept as their bytes so that tables compare by value."""

    dtype: DataType
    data: bytes = field(repr=False)

    @property
    def entries(self) -> np.ndarray[Any, Any]:
        return np.frombuffer(self.data, self.dtype.numpy)


@node
class Lookup(Expr):
    """An entry of a constant table. An index past its end gives the last entry."""

    table: LookupTable
    index: Expr

    def infer_type(self) -> Type:
        if self.index.dtype.kind is not Kind.UINT or self.index.dtype.is_custom:
            raise IRTypeError(f"a table's index must be native and unsigned: {self.index.type}")
        if not self.table.data:
            raise IRTypeError("a table needs at least one entry")
        return rules.elementwise(self.table.dtype, self.index)


@node
class Tuple(Expr):
    """Several values of any types, as one."""

    fields: Sequence[Expr]

    def infer_type(self) -> Type:
        return TupleType([item.type for item in self.fields])


@node
class TupleGetItem(Expr):
    """The field of a tuple at a constant `index`."""

    tuple_value: Expr
    index: int

    def infer_type(self) -> Type:
        whole = self.tuple_value.type
        if isinstance(whole, Unique):
            return IncompleteType()
        if not isinstance(whole, TupleType) or not 0 <= self.index < len(whole.fields):
            raise IRTypeError(f"a value of type {whole} has no field {self.index}")
        return whole.fields[self.index]


@frozen
class Failure:
    """An exception that a kernel can ask its caller to raise."""

    exception: type[Exception]
    message: str


def _as_failure(error: Failure | Exception | type[Exception]) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, Exception):
        return Failure(type(error), str(error))
    if isinstance(error, type) and issubclass(error, Exception):
        return Failure(error, "a check in the program failed")
    raise IRTypeError(f"a Check's error is an exception or its class, not {error!r:.60}")


@node
class Check(Expr):
    """`value`. If `condition` is false anywhere, the kernel runs on and its call raises `error`."""

    condition: Expr
    error: Failure = field(converter=_as_failure)
    value: Expr

    def infer_type(self) -> Type:
        rules.expect(self.condition, dtypes.bool_, "a Check's condition")
        return rules.elementwise(self.value.dtype, self.condition, self.value)
