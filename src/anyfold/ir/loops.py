"""Nodes of the loop level: statements, memory and vectors.

Offsets count bytes, and need no alignment. A variable that a statement binds stays in scope to
the end of the Block around it.
"""

from __future__ import annotations

from collections.abc import Sequence

from anyfold import dtypes
from anyfold.dtypes import DataType
from anyfold.ir import rules
from anyfold.ir.expr import Expr, Var
from anyfold.ir.node import IRTypeError, Node, node
from anyfold.ir.types import Type, prim_type


@node
class Load(Expr):
    """`count` neighbouring elements from `offset`.

    With `active`, only that many (at least 1) are read, and the other lanes hold anything.
    A Load stands only as the value of a Bind, which fixes when it happens. `ahead` is a hint that
    memory that many bytes further on will be loaded soon. It may point anywhere.
    """

    of: DataType
    pointer: Var
    offset: Expr
    count: int = 1
    active: Expr | None = None
    ahead: Expr | None = None

    def infer_type(self) -> Type:
        rules.expect(self.offset, dtypes.int64, "a Load's offset")
        return prim_type(self.of, self.count)


@node
class Ramp(Expr):
    """The vector of the scalar integer `base` plus each of `offsets`."""

    base: Expr
    offsets: Sequence[int]

    def infer_type(self) -> Type:
        return prim_type(self.base.dtype, len(self.offsets))


@node
class Broadcast(Expr):
    """The vector that has the scalar `value` in each of `count` lanes."""

    value: Expr
    count: int

    def infer_type(self) -> Type:
        return prim_type(self.value.dtype, self.count)


@node
class FirstLanes(Expr):
    """A mask of `count` lanes that holds in the first `active`, which are from 1 to all."""

    active: Expr
    count: int

    def infer_type(self) -> Type:
        return prim_type(dtypes.bool_, self.count)


@node
class Shuffle(Expr):
    """The lanes of `value` at `indices`."""

    value: Expr
    indices: Sequence[int]

    def infer_type(self) -> Type:
        if not 0 <= min(self.indices) <= max(self.indices) < self.value.lanes:
            raise IRTypeError(f"a value of type {self.value.type} has no lanes {self.indices}")
        return prim_type(self.value.dtype, len(self.indices))


class Stmt(Node):
    """Something that a kernel does. It has no value."""

    __slots__ = ()


@node
class Block(Stmt):
    """Run `statements` in order."""

    statements: Sequence[Stmt]

    def bound(self) -> Sequence[Node]:
        return [each.var for each in self.statements if isinstance(each, Bind | Allocate)]


@node
class Bind(Stmt):
    """Compute `value` here, and name it."""

    var: Var
    value: Expr


@node
class Allocate(Stmt):
    """Point `var` at `count` uninitialised elements on the stack."""

    var: Var
    of: DataType
    count: int = 1


@node
class Store(Stmt):
    """The reverse of a Load."""

    pointer: Var
    offset: Expr
    value: Expr
    active: Expr | None = None


@node
class For(Stmt):
    """Run `body` with the int64 `var` at each of `range(start, stop, step)`."""

    var: Var
    start: Expr
    stop: Expr
    step: int
    body: Stmt

    def bound(self) -> Sequence[Node]:
        return (self.var,)


@node
class Lanes(Stmt):
    """A loop over `range(count)` whose rounds are independent, so that vectors can run it.

    With `active`, only that many (at least 1) run. No loop bound or branch in `body` may depend
    on `var`.
    """

    var: Var
    count: int
    active: Expr | None
    body: Stmt

    def bound(self) -> Sequence[Node]:
        return (self.var,)


@node
class IfThen(Stmt):
    """Run `then` if the scalar `condition` holds."""

    condition: Expr
    then: Stmt


@node
class Procedure(Stmt):
    """A kernel. Its parameters are pointers and int64s; the first two bound its range of tasks."""

    params: Sequence[Var]
    body: Stmt

    def bound(self) -> Sequence[Node]:
        return self.params
