"""Unification: filling holes so that two types become one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from anyfold.ir.dimensions import rebuild
from anyfold.ir.kinds import kind_of, require_kind
from anyfold.ir.node import IRTypeError, Node, walk
from anyfold.ir.types import (
    Dim,
    FuncType,
    IncompleteType,
    PrimType,
    TensorType,
    Type,
    TypeData,
    Unique,
)


class Unifier:
    """The values found so far for holes. Type variables are rigid: each equals only itself.

    Lengths are known only at the call. So two dimensions unify unless they are different numbers,
    and the pair joins `equations` to be checked then. A scalar unifies with a 0-d tensor.
    """

    def __init__(self) -> None:
        self.solutions: dict[IncompleteType, Any] = {}
        self.equations: list[tuple[Dim, Dim]] = []

    def resolve(self, value: Any) -> Any:
        """A type, dtype, shape or dimension with its solved holes filled in."""
        if not self.solutions:
            return value
        if type(value) is tuple:
            return tuple(map(self.resolve, value))
        if isinstance(value, IncompleteType):
            found = self._follow(value)
            return found if isinstance(found, IncompleteType) else self.resolve(found)
        return rebuild(value, self.resolve, str) if isinstance(value, Node) else value

    def unify(self, expected: Any, given: Any) -> None:
        """Make two types equal, or raise an IRTypeError that shows both."""
        known = len(self.equations)
        unified = self._unify(expected, given)
        lengths = self.resolve(tuple(self.equations[known:]))
        if not unified or any(type(a) is type(b) is int and a != b for a, b in lengths):
            raise IRTypeError(f"expected {self.resolve(expected)}, but got {self.resolve(given)}")

    def take_equations(self) -> list[tuple[Dim, Dim]]:
        """Hand over the pairs of dimensions that have yet to be shown equal."""
        pairs, self.equations = self.resolve(tuple(self.equations)), []
        return list(dict.fromkeys((a, b) for a, b in pairs if a != b))

    def _follow(self, value: Any) -> Any:
        passed = []
        while isinstance(value, IncompleteType) and value in self.solutions:
            passed.append(value)
            value = self.solutions[value]
        self.solutions.update(dict.fromkeys(passed, value))  # so that no chain is walked twice
        return value

    def _unify(self, a: Any, b: Any) -> bool:
        a, b = self._follow(a), self._follow(b)
        if a is b:
            return True
        if isinstance(a, IncompleteType):
            return self._fill(a, b)
        if isinstance(b, IncompleteType):
            return self._fill(b, a)
        if isinstance(a, TensorType | PrimType) and isinstance(b, TensorType | PrimType):
            return (
                getattr(a, "lanes", 1) == getattr(b, "lanes", 1)
                and self._unify(a.dtype, b.dtype)
                and self._unify_shapes(getattr(a, "shape", ()), getattr(b, "shape", ()))
            )
        if type(a) is not type(b) or isinstance(a, Unique | TypeData):
            return bool(a == b)
        if type(a) is tuple:
            return len(a) == len(b) and all(map(self._unify, a, b))
        if isinstance(a, FuncType):
            return self._unify_functions(a, b)
        if isinstance(a, Type):
            return all(map(self._unify, a.field_values(), b.field_values()))
        return bool(a == b)

    def _unify_shapes(self, a: Any, b: Any) -> bool:
        a, b = self._follow(a), self._follow(b)
        if not (type(a) is tuple and type(b) is tuple and len(a) == len(b)):
            return self._unify(a, b)
        for first, second in zip(a, b, strict=True):
            first, second = self._follow(first), self._follow(second)
            holes = [each for each in (first, second) if isinstance(each, IncompleteType)]
            if holes and not self._occurs(holes[0], second if holes[0] is first else first):
                self._unify(first, second)
            else:
                self.equations.append((first, second))
        return True

    def _unify_functions(self, a: FuncType, b: FuncType) -> bool:
        if [each.kind for each in a.type_params] != [each.kind for each in b.type_params]:
            return False
        renamed = dict(zip(b.type_params, a.type_params, strict=True))
        theirs = substitute((b.arg_types, b.ret_type), renamed)
        return self._unify((a.arg_types, a.ret_type), theirs)

    def _fill(self, hole: IncompleteType, value: Any) -> bool:
        require_kind(hole.kind, value)
        if self._occurs(hole, value):
            raise IRTypeError(f"a type cannot contain itself, as {self.resolve(value)} would")
        self.solutions[hole] = value
        return True

    def _occurs(self, hole: IncompleteType, value: Any) -> bool:
        return hole in holes_in(self.resolve(value))


def holes_in(value: Any) -> list[IncompleteType]:
    """The holes in a type, dtype, shape or dimension, or in a tuple of them."""
    if type(value) is tuple:
        return [hole for each in value for hole in holes_in(each)]
    nodes = walk(value) if isinstance(value, Node) else ()
    return [node for node in nodes if isinstance(node, IncompleteType)]


def fresh_holes(variables: Iterable[Any]) -> dict[Any, Any]:
    """A new hole for each type variable, hole or name of a dimension."""
    return {variable: IncompleteType(kind_of(variable)) for variable in variables}


def substitute(value: Any, mapping: Mapping[Any, Any]) -> Any:
    """A type, or a tuple of them, with variables, holes and names of dimensions replaced."""
    if type(value) is tuple:
        return tuple(substitute(each, mapping) for each in value)
    if isinstance(value, Unique):
        return mapping.get(value, value)
    if not isinstance(value, Node) or isinstance(value, TypeData) or not mapping:
        return value
    hidden = [each for each in value.bound() if each in mapping]
    visible = {key: new for key, new in mapping.items() if key not in hidden} if hidden else mapping
    return rebuild(value, lambda child: substitute(child, visible), lambda n: visible.get(n, n))
