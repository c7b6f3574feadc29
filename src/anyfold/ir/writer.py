"""Writes statements one after another, with Python's `with` for nesting."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TypeAlias

from anyfold import dtypes
from anyfold.dtypes import DataType
from anyfold.ir import loops
from anyfold.ir.expr import Expr, FloatImm, IntImm, Var
from anyfold.ir.operands import as_expr, astype
from anyfold.ir.types import PointerType, prim_type

Index: TypeAlias = Expr | int
"""An int64, as a plain number while it is known. Arithmetic on those needs no nodes."""

# The same sum or product is then the same node, which every later stage handles once.
_shared = functools.lru_cache(maxsize=256)


@_shared
def plus(*terms: Index) -> Index:
    """The sum, with no node for a zero."""
    total: Index = sum(term for term in terms if isinstance(term, int))
    for term in terms:
        if not isinstance(term, int):
            total = term if isinstance(total, int) and total == 0 else term + total
    return total


@_shared
def times(a: Index, b: Index) -> Index:
    """The product, with no node for a zero or a one."""
    for constant, other in ((a, b), (b, a)):
        if isinstance(constant, int) and constant in (0, 1):
            return other if constant else 0
    return a * b


@_shared
def over(a: Index, divisor: int) -> Index:
    """The quotient, rounded down, with no node for dividing by one."""
    return a if divisor == 1 else a // divisor


def quotient(count: Index, divisor: Index) -> Index:
    """`count // divisor`, where neither is negative. Knowing that saves a dozen instructions."""
    if isinstance(divisor, int):
        return over(count, divisor)
    unsigned = astype(count, dtypes.uint64) // astype(divisor, dtypes.uint64)
    return astype(unsigned, dtypes.int64)


def pieces_in(count: Index, length: Index) -> Index:
    """How many pieces of `length` cover `count`."""
    return quotient(plus(count, length, -1), length)


def pointer(name: str, dtype: DataType) -> Var:
    return Var(name, PointerType(prim_type(dtype)))


class Writer:
    """Gathers the statements of the block that is being written."""

    def __init__(self) -> None:
        self.statements: list[loops.Stmt] = []

    def add(self, statement: loops.Stmt) -> None:
        self.statements.append(statement)

    def block(self) -> loops.Block:
        return loops.Block(self.statements)

    def let(self, name: str, value: Expr) -> Expr:
        """Compute `value` here."""
        if isinstance(value, Var | IntImm | FloatImm):
            return value
        variable = Var(name, value.type)
        self.add(loops.Bind(variable, value))
        return variable

    def index(self, name: str, value: Index) -> Index:
        return value if isinstance(value, int) else self.let(name, value)

    def allocate(self, name: str, dtype: DataType, count: int = 1) -> Var:
        variable = pointer(name, dtype)
        self.add(loops.Allocate(variable, dtype, count))
        return variable

    def load(
        self,
        dtype: DataType,
        source: Var,
        offset: Index,
        count: int = 1,
        active: Expr | None = None,
    ) -> Expr:
        return self.let("v", loops.Load(dtype, source, as_expr(offset), count, active))

    def store(self, target: Var, offset: Index, value: Expr, active: Expr | None = None) -> None:
        self.add(loops.Store(target, as_expr(offset), value, active))

    @contextlib.contextmanager
    def nested(self, wrap: Callable[[loops.Block], loops.Stmt]) -> Iterator[None]:
        outer, self.statements = self.statements, []
        yield
        inner, self.statements = self.block(), outer
        self.add(wrap(inner))

    @contextlib.contextmanager
    def loop(self, name: str, start: Index, stop: Index, step: int = 1) -> Iterator[Var]:
        counter = Var(name, dtypes.int64)
        with self.nested(
            lambda body: loops.For(counter, as_expr(start), as_expr(stop), step, body)
        ):
            yield counter

    @contextlib.contextmanager
    def lanes(self, count: int, active: Expr | None = None) -> Iterator[Index]:
        if count == 1:
            yield 0
            return
        lane = Var("lane", dtypes.int64)
        with self.nested(lambda body: loops.Lanes(lane, count, active, body)):
            yield lane

    @contextlib.contextmanager
    def after(self, prepare: Callable[[], None]) -> Iterator[None]:
        """Code that runs after that of `prepare`, but is written first, to learn what it needs."""
        with self.nested(lambda body: body):
            yield
        later = self.statements.pop()
        prepare()
        self.add(later)

    def when(self, condition: Expr) -> contextlib.AbstractContextManager[None]:
        return self.nested(lambda body: loops.IfThen(condition, body))
