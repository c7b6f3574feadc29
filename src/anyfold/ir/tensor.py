"""Nodes of the tensor level: functions, reductions, and views of whole arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from attrs import field

from anyfold import dtypes
from anyfold.ir import rules
from anyfold.ir.choice import Choice
from anyfold.ir.expr import Expr, Failure, Tuple, Var
from anyfold.ir.limits import MAX_RUN, LimitError
from anyfold.ir.node import IRTypeError, Node, node
from anyfold.ir.types import (
    Dim,
    FuncType,
    IncompleteType,
    PrimType,
    Shape,
    TensorType,
    TupleType,
    Type,
    TypeConstraint,
    TypeVar,
    combine_dims,
    element_count,
    prim_type,
)


def _as_body(value: Any) -> Any:
    return Tuple(list(map(_as_body, value))) if isinstance(value, tuple | list) else value


@node
class Function(Expr):
    """A function, generic in its `type_params` and in the holes and names in its parameters' types.

    A name that is also in the type of a variable that it captures means that variable's dimension.
    """

    params: Sequence[Var]
    body: Expr = field(converter=_as_body)
    type_params: Sequence[TypeVar] = ()
    type_constraints: Sequence[TypeConstraint] = ()
    ret_type: Type | None = None

    def infer_type(self) -> Type:
        if len({param for param in self.params if isinstance(param, Var)}) < len(self.params):
            raise IRTypeError(f"a Function's parameters must be distinct Vars, not {self.params}")
        if not isinstance(self.body, Expr):
            raise IRTypeError(f"a Function's body must be an expression, not {self.body!r:.60}")
        arg_types, ret_type = [param.type for param in self.params], self.ret_type or self.body.type
        return FuncType(arg_types, ret_type, self.type_params, self.type_constraints)

    def bound(self) -> Sequence[Node]:
        return (*self.type_params, *self.params)


@node
class Deferred(Expr):
    """An operation on values of unknown type. Inference calls `build` once it knows them."""

    build: Callable[..., Any]
    args: Sequence[Any]
    options: Sequence[tuple[str, Any]] = ()

    def infer_type(self) -> Type:
        return IncompleteType()

    def expand(self) -> Any:
        return self.build(*self.args, **dict(self.options))


@node
class Number(Expr):
    """A Python number whose `value` is known only at the call: a bool, an int64 or a float64.

    Like a constant, it adopts the format of the operand that it meets.
    """

    value: Expr

    def infer_type(self) -> Type:
        if self.value.shape or self.value.dtype not in (dtypes.bool_, dtypes.int64, dtypes.float64):
            raise IRTypeError(f"no Python number has the type {self.value.type}")
        return self.value.type


class Order(Choice, noun="order"):
    """How a fold may group its elements."""

    ANY = "any"
    SEQUENTIAL = "sequential"
    PAIRWISE = "pairwise"


@node
class Fold(Node):
    """How elements are gathered into a state, which is a tuple of scalars.

    `step(*state, *element, index)` takes in one element. The steps of one state see rising
    indices. `combine(*a, *b)` merges the states of two sets of elements.

    `tile(*state, *element, index, start, count)` takes in a whole run instead: at most
    `tile_length` elements, from index `start` on. It reads them only through Sweeps. In a
    sequential fold the runs are consecutive, and all but the last are full.
    `summary(*element, index, start, count)` is a cheaper `tile(*identity, ...)`.
    """

    identity: Sequence[Expr]
    step: Function
    combine: Function
    order: Order = Order.ANY
    tile: Function | None = None
    tile_length: int = 0
    summary: Function | None = None

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.tile_length <= MAX_RUN:
            raise LimitError(f"a tile has at most 2^48 elements, not {self.tile_length}")

    @property
    def state_dtypes(self) -> list[dtypes.DataType]:
        return [value.dtype for value in self.identity]

    def check_operands(self, elements: Sequence[Expr], start: Sequence[Expr]) -> None:
        fits = [value.dtype for value in start] == self.state_dtypes
        if start and not (fits and self.order is Order.SEQUENTIAL):
            raise IRTypeError("only a sequential fold takes a start, which must be a state of it")
        expected = [param.dtype for param in self.step.params[len(self.identity) : -1]]
        if [element.dtype for element in elements] != expected:
            given = ", ".join(str(element.type) for element in elements)
            raise IRTypeError(f"a fold over {', '.join(map(str, expected))} was given {given}")


def run_count(length: Dim, run: int) -> Dim:
    """How many runs cover `length`. The last may be short."""
    return combine_dims("//", combine_dims("+", length, run - 1), run)


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool, run: int = 0) -> Shape:
    if run:
        return tuple(run_count(n, run) if axis in axes else n for axis, n in enumerate(shape))
    kept = [(1 if axis in axes else n, axis) for axis, n in enumerate(shape)]
    return tuple(n for n, axis in kept if keepdims or axis not in axes)


@node
class Reduce(Expr):
    """The state of `fold` over `axes` of the operands, broadcast to `space`.

    It is a tuple with one tensor for each field. An element's index counts row-major over the
    reduced axes alone. A sequential fold may begin from `start` instead of its identity: tensors
    that broadcast to `space` and have length 1 along `axes`.

    With `run`, the one axis is cut into runs of that length, and keeps a state for each of them.
    """

    fold: Fold
    operands: Sequence[Expr]
    space: Sequence[Dim]
    axes: Sequence[int]
    keepdims: bool = False
    start: Sequence[Expr] = ()
    run: int = 0

    def infer_type(self) -> Type:
        self.fold.check_operands(self.operands, self.start)
        space = tuple(self.space)
        widest = rules.broadcast_shapes([space, *(operand.shape for operand in self.operands)])
        is_stretched = any(a == 1 and b != 1 for a, b in zip(space, widest, strict=False))
        if len(widest) > len(space) or is_stretched:
            raise IRTypeError(f"operands of shape {widest} do not broadcast to {space}")
        if list(self.axes) != [axis for axis in range(len(space)) if axis in self.axes]:
            raise IRTypeError(f"{self.axes} are not rising axes of the shape {space}")
        if self.run and (self.run < 0 or len(self.axes) != 1 or self.start or not self.keepdims):
            raise IRTypeError("runs lie along one axis, which is kept, and take no start")
        shape = reduced_shape(space, self.axes, self.keepdims, self.run)
        return TupleType([TensorType(shape, dtype) for dtype in self.fold.state_dtypes])


@node
class Sweep(Expr):
    """A Reduce in scalar code: the state of `fold` over the row or run that is in hand.

    `elements` are computed anew at each position in it.
    """

    fold: Fold
    elements: Sequence[Expr]
    start: Sequence[Expr] = ()

    def infer_type(self) -> Type:
        self.fold.check_operands(self.elements, self.start)
        return TupleType([prim_type(dtype) for dtype in self.fold.state_dtypes])


@node
class Map(Expr):
    """One loop nest: the scalar `function`, run on each row of the operands.

    The operands broadcast to `space`, and a row spans its `axes`. The function has a parameter
    for each operand and returns a tuple. Its first `row_results` fields are one value a row, and
    give tensors with length 1 along `axes`. The others give tensors of the whole shape.
    With `run`, each run of that length along the one axis is a row, as in a Reduce.
    """

    function: Function
    operands: Sequence[Expr]
    space: Sequence[Dim]
    axes: Sequence[int] = ()
    row_results: int = 0
    run: int = 0

    def infer_type(self) -> Type:
        results = self.function.body.type
        if not isinstance(results, TupleType) or len(self.function.params) != len(self.operands):
            raise IRTypeError("a Map's function takes one scalar an operand, and returns a tuple")
        whole = tuple(self.space)
        row = reduced_shape(whole, self.axes, True, self.run)
        return TupleType(
            [
                TensorType(row if position < self.row_results else whole, result.dtype)
                for position, result in enumerate(results.fields)
                if isinstance(result, PrimType)
            ]
        )


RETRY = Failure(RuntimeError, "a fast reduction failed, and was not run again")
"""The failure by which a kernel asks for its program's careful variant."""


@node
class Retry(Expr):
    """`careful` where `failed` holds, else `fast`. Only a failure pays for computing `careful`."""

    failed: Expr
    fast: Expr
    careful: Expr

    def infer_type(self) -> Type:
        rules.expect(self.failed, dtypes.bool_, "a Retry's condition")
        dtype = rules.common_dtype("Retry", self.fast, self.careful)
        return rules.elementwise(dtype, self.failed, self.fast, self.careful)


@node
class Extent(Expr):
    """The value of a dimension, as an int64."""

    length: Dim

    def infer_type(self) -> Type:
        return prim_type(dtypes.int64)


@node
class Iota(Expr):
    """Each element's row-major index in a tensor of this shape, as an int64."""

    extents: Sequence[Dim]

    def infer_type(self) -> Type:
        return TensorType(tuple(self.extents), dtypes.int64)


@node
class View(Expr):
    """Elements of `value` in another arrangement. Nothing is copied."""

    value: Expr

    def infer_type(self) -> Type:
        return TensorType(self.view_shape(list(self.value.shape)), self.value.dtype)

    def view_shape(self, shape: list[Dim]) -> list[Dim]:
        raise NotImplementedError


@node
class Rearrange(View):
    """Axis k is axis `axes[k]` of `value`, or for None a new one of length 1.

    Axes that are left out must have length 1.
    """

    axes: Sequence[int | None]

    def view_shape(self, shape: list[Dim]) -> list[Dim]:
        taken = [axis for axis in self.axes if axis is not None]
        needed = {axis for axis, extent in enumerate(shape) if extent != 1}
        if len(set(taken)) < len(taken) or not needed <= set(taken) <= set(range(len(shape))):
            raise IRTypeError(f"{self.axes} do not rearrange the shape {tuple(shape)}")
        return [1 if axis is None else shape[axis] for axis in self.axes]


@node
class Reshape(View):
    """The elements in row-major order, in the shape `extents`. Its size is checked at the call.

    Only where no strides can express that, as NumPy also finds, is `value` copied first.
    """

    extents: Sequence[Dim]

    def view_shape(self, shape: list[Dim]) -> list[Dim]:
        old, new = element_count(shape), element_count(self.extents)
        if isinstance(old, int) and isinstance(new, int) and old != new:
            raise IRTypeError(f"cannot reshape {tuple(shape)} into {self.extents}")
        return list(self.extents)


@node
class AxisView(View):
    """A view that gives one axis a new `length`."""

    axis: int
    length: Dim

    def view_shape(self, shape: list[Dim]) -> list[Dim]:
        if not 0 <= self.axis < len(shape):
            raise IRTypeError(f"the shape {tuple(shape)} has no axis {self.axis}")
        shape[self.axis] = self.length
        return shape


@node
class Slice(AxisView):
    """Position i along `axis` is position `start + i * step` of `value`."""

    start: Dim
    step: int = 1


@node
class Repeat(AxisView):
    """Position i along `axis` is position `i // times` of `value`: a block's shared scale."""

    times: int
