"""Type nodes.

Type variables and holes are equal by identity, function types up to the names of their
parameters, and all other types by structure.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from attrs import field, frozen

from anyfold import dtypes
from anyfold.dtypes import DataType
from anyfold.ir import limits
from anyfold.ir.choice import Choice
from anyfold.ir.node import IRTypeError, Node, node, text
from anyfold.ir.operators import DimOperators

MAX_RANK = 64
_COMMUTATIVE = ("+", "*", "min", "max")


class TypeKind(Choice, noun="kind"):
    """What a type variable or a hole stands for."""

    TYPE = "type"
    DTYPE = "dtype"
    SHAPE = "shape"
    DIM = "dim"
    CONSTRAINT = "constraint"
    ADT = "adt"


class Type(Node):
    """What is known of a value before the program runs."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return self is other or (
            type(other) is type(self) and self.field_values() == other.field_values()
        )

    def __hash__(self) -> int:
        return hash((type(self), *self.field_values()))


class Unique(Type):
    """A type that equals only itself, whatever its fields."""

    __slots__ = ()
    kind: TypeKind

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__


@frozen(eq=False, repr=False)
class TypeVar(Unique):
    """A parameter of generic code: a type, a dtype, a shape or one dimension."""

    name: str = field(converter=text)
    kind: TypeKind = field(default=TypeKind.TYPE, converter=TypeKind)


@frozen(eq=False, repr=False)
class GlobalTypeVar(Unique):
    """The name of an algebraic data type. A TypeData defines it and a TypeCall applies it."""

    name: str = field(converter=text)
    kind: TypeKind = field(default=TypeKind.ADT, converter=TypeKind)

    def __getitem__(self, args: Any) -> TypeCall:
        return TypeCall(self, args if isinstance(args, tuple) else (args,))

    __iter__ = None  # or Python would iterate over __getitem__ for ever


@frozen(eq=False, repr=False)
class IncompleteType(Unique):
    """A hole that inference fills."""

    kind: TypeKind = field(default=TypeKind.TYPE, converter=TypeKind)


@node
class Compound(Type):
    """A type made of others. Sharing can make one far larger than it looks, so it is measured."""

    size: int = field(init=False)
    depth: int = field(init=False)

    def __attrs_post_init__(self) -> None:
        parts = self.children()
        nested = [part for part in parts if isinstance(part, Compound)]
        object.__setattr__(self, "size", len(parts) + sum(part.size for part in nested))
        object.__setattr__(self, "depth", 1 + max((part.depth for part in nested), default=0))
        if self.size > limits.MAX_TYPE_SIZE or self.depth > limits.MAX_TYPE_DEPTH:
            raise limits.LimitError(
                f"a type may have at most {limits.MAX_TYPE_SIZE:,} parts, "
                f"nested at most {limits.MAX_TYPE_DEPTH} deep"
            )


# Text such as "2 * n + 1" is the expression, and not one more name.
_ARITHMETIC = re.compile(r"(?=.*[-+*/])[-+*/\w ()]{,200}")
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//"}


class DimName(DimOperators, str):  # type: ignore[misc]
    """A named dimension. It is a string that takes Python's arithmetic."""

    __slots__ = ()


@node
class DimExpr(DimOperators, Compound):
    """Arithmetic on dimensions. Write `dim("n") * 2 + 1` to build one."""

    OPERATORS: ClassVar[Mapping[str, Callable[[int, int], int]]] = {
        "+": operator.add,
        "-": operator.sub,
        "*": operator.mul,
        "//": operator.floordiv,
        "/": operator.floordiv,  # where a Reshape will check that nothing is left over
        "min": min,
        "max": max,
    }

    op: str
    a: Dim
    b: Dim


Dim: TypeAlias = int | str | DimExpr | Unique
"""The length of an axis: a number, a name, an expression of them, or a variable of kind dim."""
Shape: TypeAlias = tuple[Dim, ...]


def dim(name: str) -> DimName:
    """A named dimension in a form that takes Python's arithmetic."""
    return DimName(name)


def combine_dims(op: str, a: Dim, b: Dim) -> Dim:
    """`a op b`. Numbers are folded, so that slicing a slice does not grow the expression."""
    a, b, apply = as_dim(a), as_dim(b), DimExpr.OPERATORS[op]
    if isinstance(a, int) and not isinstance(b, int) and op in _COMMUTATIVE:
        a, b = b, a
    if not isinstance(b, int):
        return a if op in ("min", "max") and a == b else DimExpr(op, a, b)
    if isinstance(a, int):
        return apply(a, b)
    if op == "-":
        return combine_dims("+", a, -b)
    is_identity = (op, b) in (("+", 0), ("*", 1), ("//", 1), ("/", 1))
    if is_identity or ((op, b) == ("max", 0) and _is_natural(a)):
        return a
    if isinstance(a, DimExpr) and isinstance(a.b, int):
        if op == a.op and op in _COMMUTATIVE:
            return combine_dims(op, a.a, apply(a.b, b))
        keeps_order = op == "+" or (op == "//" and b > 0)
        if (a.op in ("min", "max") and keeps_order) or (a.op, op) == ("max", "min"):
            return combine_dims(a.op, combine_dims(op, a.a, b), apply(a.b, b))
        if (a.op, op) == ("//", "+"):
            return combine_dims("//", combine_dims("+", a.a, a.b * b), a.b)
        if a.op == op == "//" and b > 0:
            return combine_dims("//", a.a, a.b * b)
    return DimExpr(op, a, b)


def _is_natural(extent: Dim) -> bool:
    """Whether a dimension plainly cannot be negative."""
    if isinstance(extent, DimExpr):
        parts = map(_is_natural, (extent.a, extent.b))
        return any(parts) if extent.op == "max" else extent.op != "-" and all(parts)
    return not isinstance(extent, int) or extent >= 0


def element_count(shape: Iterable[Dim]) -> Dim:
    count: Dim = 1
    for extent in shape:
        count = combine_dims("*", count, extent)
    return count


def evaluate_dim(extent: Dim, known: Mapping[Any, int]) -> int:
    """The number that a dimension comes to, given those of its names."""
    if isinstance(extent, int):
        return extent
    if isinstance(extent, DimExpr):
        a, b = evaluate_dim(extent.a, known), evaluate_dim(extent.b, known)
        if extent.op in ("//", "/") and b == 0:
            raise ValueError(f"the dimension {extent} divides by zero")
        return DimExpr.OPERATORS[extent.op](a, b)
    if extent not in known:
        raise IRTypeError(f"no argument gives the dimension {extent!r} a length")
    return known[extent]


def as_dim(value: Any) -> Dim:
    if isinstance(value, DimName | DimExpr):
        return value
    if isinstance(value, Unique):
        return _of_kind(value, TypeKind.DIM)
    if not isinstance(value, str):
        return operator.index(value)
    if _ARITHMETIC.fullmatch(value):
        with contextlib.suppress(SyntaxError):
            return _read_dim(ast.parse(value, mode="eval").body)
    return DimName(value)


def _read_dim(tree: ast.expr) -> Dim:
    match tree:
        case ast.Name(name):
            return DimName(name)
        case ast.Constant(int(number)):
            return number
        case ast.BinOp(a, op, b) if type(op) in _SYMBOLS:
            return combine_dims(_SYMBOLS[type(op)], _read_dim(a), _read_dim(b))
    raise IRTypeError(f"a dimension takes + - * and //, not {ast.unparse(tree)}")


def as_shape(value: Any) -> Shape | Unique:
    if isinstance(value, Unique):
        return _of_kind(value, TypeKind.SHAPE)
    if not isinstance(value, tuple | list):
        raise IRTypeError(f"a shape is a tuple of dimensions, not {value!r}")
    shape = tuple(map(as_dim, value))
    if len(shape) > MAX_RANK:
        raise IRTypeError(f"a tensor has at most {MAX_RANK} axes, not {len(shape)}")
    if any(isinstance(extent, int) and extent < 0 for extent in shape):
        raise IRTypeError(f"the shape {shape} has a negative dimension")
    return shape


def as_element_type(value: Any) -> DataType | Unique:
    """A DataType from any of its spellings, or a variable that stands for one."""
    if type(value) is DataType:
        return value
    return _of_kind(value, TypeKind.DTYPE) if isinstance(value, Unique) else dtypes.dtype(value)


def as_type(value: Any) -> Type:
    """A type as it is, a dtype as its scalar type, and None as a hole."""
    if isinstance(value, Type) and getattr(value, "kind", None) != TypeKind.DTYPE:
        return value
    return IncompleteType() if value is None else prim_type(as_element_type(value))


def _as_part(value: Any) -> Type:
    """Like `as_type`, but a variable of the wrong kind is left for `check_kinds` to find."""
    return value if isinstance(value, Type) else prim_type(dtypes.dtype(value))


def _as_parts(values: Iterable[Any]) -> Sequence[Type]:
    return tuple(map(_as_part, values))


def _require(role: str, cls: type, *values: Any) -> None:
    for value in values:
        if not isinstance(value, cls):
            raise IRTypeError(f"{role} must be a {cls.__name__}, not {value!r:.60}")


def _of_kind(variable: Unique, kind: TypeKind) -> Unique:
    if variable.kind is not kind:
        raise IRTypeError(f"{variable} has kind {variable.kind}, where a {kind} is needed")
    return variable


@frozen(eq=False, repr=False)
class TensorType(Type):
    """An array of `dtype`, whose lengths may be names."""

    shape: Shape | Unique = field(converter=as_shape)
    dtype: DataType | Unique = field(converter=as_element_type)


@frozen(eq=False, repr=False)
class PrimType(Type):
    """A scalar, or after vectorisation a vector of `lanes` scalars."""

    dtype: DataType | Unique = field(converter=as_element_type)
    lanes: int = 1


@functools.lru_cache(maxsize=1024)
def prim_type(dtype: DataType | Unique, lanes: int = 1) -> PrimType:
    """A shared PrimType: nearly every node has one."""
    return PrimType(dtype, lanes)


@node
class PointerType(Compound):
    """The address of a buffer."""

    element_type: Type = field(converter=_as_part)


@node
class TupleType(Compound):
    """A fixed number of values, each of its own type."""

    fields: Sequence[Type] = field(converter=_as_parts)


@node
class RefType(Compound):
    """A mutable cell."""

    value: Type = field(converter=_as_part)


@node
class TypeConstraint(Type):
    """A condition that the types in a function's signature must meet."""


@node
class TypeRelation(TypeConstraint):
    """The constraint that the relation called `name` holds among `args`, the inputs first."""

    name: str
    args: Sequence[Type]
    num_inputs: int = 1
    attributes: Sequence[tuple[str, Any]] = ()


@node
class FuncType(Compound):
    """A function, generic in `type_params` so far as `type_constraints` allow."""

    arg_types: Sequence[Type] = field(converter=_as_parts)
    ret_type: Type = field(converter=_as_part)
    type_params: Sequence[TypeVar] = ()
    type_constraints: Sequence[TypeConstraint] = ()

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        _require("a type parameter", TypeVar, *self.type_params)
        _require("a constraint", Type, *self.type_constraints)

    def bound(self) -> Sequence[Node]:
        return self.type_params

    def __eq__(self, other: object) -> bool:
        from anyfold.ir.equality import structural_equal  # it is built on the nodes

        return isinstance(other, FuncType) and structural_equal(self, other)

    def __hash__(self) -> int:
        return hash((FuncType, len(self.arg_types), len(self.type_params)))


@node
class TypeData(Type):
    """Defines an algebraic data type: each constructor is a name and the types of its fields."""

    header: GlobalTypeVar
    type_vars: Sequence[TypeVar]
    constructors: Sequence[tuple[str, tuple[Type, ...]]]

    def __attrs_post_init__(self) -> None:
        _require("the header of a data type", GlobalTypeVar, self.header)
        frozen_fields = tuple((name, tuple(fields)) for name, fields in self.constructors)
        object.__setattr__(self, "constructors", frozen_fields)

    def bound(self) -> Sequence[Node]:
        return self.type_vars


@node
class TypeCall(Compound):
    """An algebraic data type applied to arguments, such as Option[float32]."""

    func: Type  # a TypeData; inside its own definition, its header
    args: Sequence[Any]

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        _require("what a TypeCall applies", Type, self.func)
