"""Type relations: rules that work out some types of a signature from others, or refuse them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from numpy.lib.array_utils import normalize_axis_tuple

from anyfold.ir import rules
from anyfold.ir.node import IRTypeError, Node, walk
from anyfold.ir.operands import promote_types
from anyfold.ir.tensor import reduced_shape
from anyfold.ir.types import (
    PrimType,
    Shape,
    TensorType,
    Type,
    TypeData,
    TypeRelation,
    Unique,
)
from anyfold.ir.unify import Unifier

Rule: TypeAlias = Callable[..., Any]

RULES: dict[str, Rule] = {}


def register_relation(name: str, rule: Rule, *, replace: bool = False) -> None:
    """Give the relation `name` its meaning.

    `rule(*inputs, **attributes)` is called once the inputs are known. It returns the output, a
    list of outputs if there are several, or True if there are none. It returns False to refuse.
    """
    if name in RULES and not replace:
        raise ValueError(f"the relation {name!r} is already registered; pass replace=True")
    RULES[name] = rule


def relation(
    name: str, inputs: Sequence[Any], outputs: Sequence[Any] = (), **attributes: Any
) -> TypeRelation:
    """A constraint for a Function. Its arguments may be types, dtypes, shapes or dimensions."""
    return TypeRelation(name, (*inputs, *outputs), len(inputs), tuple(attributes.items()))


class Solver(Unifier):
    """A Unifier with a queue of relations, each of which waits until its inputs are known."""

    def __init__(self) -> None:
        super().__init__()
        self.queue: list[TypeRelation] = []

    def require(self, constraints: Iterable[Type] = ()) -> None:
        """Queue `constraints`, and apply relations for as long as one of them is ready."""
        for constraint in constraints:
            if not isinstance(constraint, TypeRelation) or constraint.name not in RULES:
                raise IRTypeError(f"unknown relation {constraint}; there are {', '.join(RULES)}")
            self.queue.append(constraint)
        waiting = None
        while waiting != len(self.queue):
            waiting = len(self.queue)
            self.queue = [each for each in self.queue if not self._apply(self.resolve(each))]

    def _apply(self, constraint: TypeRelation) -> bool:
        args, count = tuple(constraint.args), constraint.num_inputs
        if constraint.name == "identity":  # it holds in either direction, so it need not wait
            count = 1
        elif not _is_settled(args[:count]):
            return False
        try:
            answer = RULES[constraint.name](*args[:count], **dict(constraint.attributes))
            if answer is False:
                raise IRTypeError("its rule refuses these types")
            outputs = args[count:]
            answers = answer if isinstance(answer, list) else [answer] * len(outputs)
            for output, value in zip(outputs, answers, strict=True):
                self.unify(value, output)
        except IRTypeError as error:
            raise IRTypeError(f"the relation {constraint} does not hold: {error}") from None
        return True


def _is_settled(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_settled, value))
    parts = walk(value, lambda part: type(part) is not TypeData) if isinstance(value, Node) else ()
    return not any(isinstance(part, Unique) for part in parts)


def _shape(value: Any) -> Shape:
    shape = () if isinstance(value, PrimType) else getattr(value, "shape", value)
    if not isinstance(shape, tuple):
        raise IRTypeError(f"{value} has no shape")
    return shape


def _broadcast(*inputs: Any) -> Any:
    """The shape, or the type, of an elementwise operation's result."""
    shape = rules.broadcast_shapes(map(_shape, inputs))
    dtypes = [each.dtype for each in inputs if isinstance(each, Type)]  # type: ignore[attr-defined]
    return TensorType(shape, functools.reduce(promote_types, dtypes)) if dtypes else shape


def _reduce(value: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The shape, or the type, that is left when `axis` is reduced."""
    rank = len(_shape(value))
    axes = range(rank) if axis is None else normalize_axis_tuple(axis, rank)
    shape = reduced_shape(_shape(value), axes, keepdims)
    return shape if isinstance(value, tuple) else TensorType(shape, value.dtype)


register_relation("identity", lambda value: value)
register_relation("broadcast", _broadcast)
register_relation("reduce", _reduce)
