"""The one dispatcher for nodes, and the traversals that every pass builds on."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

from anyfold.ir import binary, expr, gpu, loops, tensor, types  # noqa: F401 (defines every node class)
from anyfold.ir.algebraic import Clause
from anyfold.ir.expr import Expr
from anyfold.ir.loops import Stmt
from anyfold.ir.node import Node
from anyfold.ir.patterns import Pattern
from anyfold.ir.tensor import Fold
from anyfold.ir.types import Type

# A long chain of operations is a deep recursion. Every so many levels a functor looks at the
# stack, and goes on in a new thread, which has an empty one, if fewer frames than this are left.
_LEVELS_BETWEEN_CHECKS = 8
_FRAMES_IN_RESERVE = 400

_Function = TypeVar("_Function", bound=Callable[..., Any])


def method_name(node_class: type) -> str:
    """`visit_tensor_type` for TensorType."""
    return "visit_" + re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", node_class.__name__).lower()


class NodeFunctor:
    """A function of nodes, with one method for each class of node.

    Calling it on a TensorType calls `visit_tensor_type`; failing that, the method for the nearest
    base class, such as `visit_type`; failing that, `visit_default`. Further arguments are passed
    along. Results are remembered, so a shared node is visited once in a `scope`.
    """

    _vtable: ClassVar[dict[type, Callable[..., Any]]] = {}
    _memo: dict[Any, tuple[Any, ...]]
    _depth = 0

    def __init_subclass__(cls) -> None:
        cls._vtable = {}

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        functor = super().__new__(cls)
        functor._memo = {}  # here, so that a subclass need not call __init__
        return functor

    def __call__(self, node: Any, *args: Any, **options: Any) -> Any:
        key: Any = id(node)
        if has_more := args or options:
            key = (key, *map(id, args), *options, *map(id, options.values()))
        if (known := self._memo.get(key)) is not None:
            return known[0]
        method = self._vtable.get(type(node)) or self._resolve(type(node))
        self._depth = depth = self._depth + 1
        try:
            if not depth % _LEVELS_BETWEEN_CHECKS and _stack_is_deep():
                result = _on_fresh_stack(functools.partial(method, **options), self, node, *args)
            else:  # Python makes a call without a star much faster
                result = method(self, node, *args, **options) if has_more else method(self, node)
        finally:
            self._depth = depth - 1
        self._memo[key] = (result, node, args, options)  # held, so that no id is reused
        return result

    @classmethod
    def _resolve(cls, node_class: type) -> Callable[..., Any]:
        methods = (getattr(cls, method_name(base), None) for base in node_class.__mro__)
        found = [m for m in methods if m is not None and not hasattr(m, "is_placeholder")]
        cls._vtable[node_class] = found[0] if found else cls.visit_default
        return cls._vtable[node_class]

    def visit_default(self, node: Any, *args: Any, **options: Any) -> Any:
        raise NotImplementedError(
            f"{type(self).__name__} has no {method_name(type(node))} "
            f"for this {type(node).__name__}: {node!r:.200}"
        )

    def remember(self, node: Node, result: Any) -> None:
        """Have `node` give `result` for the rest of this scope."""
        self._memo[id(node)] = (result, node)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget, on leaving, the nodes that were first visited inside."""
        size = len(self._memo)
        yield
        while len(self._memo) > size:
            self._memo.popitem()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


class NodeVisitor(NodeFunctor):
    """Visits the children of each node that it has no method for."""

    reach: ClassVar[tuple[type[Node], ...]] = (Node,)
    """The classes of node that the traversal enters."""

    def visit_default(self, node: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(node, self.reach):
            return super().visit_default(node, *args, **options)
        for child in node.children():
            if isinstance(child, self.reach):
                self(child, *args, **options)
        return None


class NodeMutator(NodeFunctor):
    """Rebuilds each node that it has no method for, unless none of its children changes."""

    reach: ClassVar[tuple[type[Node], ...]] = (Node,)

    def visit_default(self, node: Any, *args: Any, **options: Any) -> Any:
        reach = self.reach
        if not isinstance(node, reach):
            return super().visit_default(node, *args, **options)
        visit: Callable[..., Any] = self.__call__
        if options:
            visit = functools.partial(visit, **options)
        return node.map_children(lambda c: visit(c, *args) if isinstance(c, reach) else c)


def _add_placeholders(node_class: type[Node]) -> None:
    """Let an override call `super().visit_add(node)` to get the default traversal."""

    def traverse(self: NodeFunctor, node: Node, *args: Any, **options: Any) -> Any:
        return self.visit_default(node, *args, **options)

    traverse.is_placeholder = True  # type: ignore[attr-defined]
    setattr(NodeFunctor, method_name(node_class), traverse)
    for subclass in node_class.__subclasses__():
        _add_placeholders(subclass)


_add_placeholders(Node)


def _stack_is_deep() -> bool:
    try:
        sys._getframe(max(min(sys.getrecursionlimit(), 1000) - _FRAMES_IN_RESERVE, 100))
    except ValueError:
        return False
    return True


def _on_fresh_stack(function: Callable[..., Any], *args: Any) -> Any:
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and seldom needed

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


def deeply_recursive(function: _Function) -> _Function:
    """Let a function that is not a functor's recurse as deep as a program goes."""

    @functools.wraps(function)
    def guarded(*args: Any) -> Any:
        return _on_fresh_stack(function, *args) if _stack_is_deep() else function(*args)

    return cast(_Function, guarded)


class TypeFunctor(NodeFunctor):
    """A function of types."""

    reach: ClassVar[tuple[type[Node], ...]] = (Type,)


class ExprFunctor(NodeFunctor):
    """A function of expressions, and of the folds and clauses inside them."""

    reach: ClassVar[tuple[type[Node], ...]] = (Expr, Fold, Clause, Pattern)


class StmtFunctor(NodeFunctor):
    """A function of statements, and of the expressions inside them."""

    reach: ClassVar[tuple[type[Node], ...]] = (Stmt, Expr)


class TypeVisitor(TypeFunctor, NodeVisitor):
    """Visits a type and the types inside it."""


class TypeMutator(TypeFunctor, NodeMutator):
    """Rebuilds a type from the types inside it."""


class ExprVisitor(ExprFunctor, NodeVisitor):
    """Visits an expression and its operands, but not their types."""


class ExprMutator(ExprFunctor, NodeMutator):
    """Rebuilds an expression from its operands, and leaves types alone."""


class StmtVisitor(StmtFunctor, NodeVisitor):
    """Visits a statement, and the statements and expressions inside it."""


class StmtMutator(StmtFunctor, NodeMutator):
    """Rebuilds a statement from the statements and expressions inside it."""
