"""Folds that round at every step: one term after another, pairwise, or a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from attrs import evolve, frozen

from anyfold import ir
from anyfold.dtypes import int64
from anyfold.ir import Expr, Order
from anyfold.reducers.accumulators.arithmetic import Number, Term, holder, holder_of, multiplied
from anyfold.reducers.accumulators.lines import Line
from anyfold.reducers.accumulators.register import INITIAL_STEP_DRAW, Register, TermOf
from anyfold.reducers.reducer import Indexed, Reducer, State, Tile, choose
from anyfold.reducers.trace import Run

_SHORTEST_RUN = 8  # the totals of shorter blocks are too many to store

Folding = Callable[[Run, Expr | None], Expr]
"""Gives the total of a run, from an initial value or from none, as its register holds it."""


def in_runs(name: str, identity: State, length: int, absorb: Callable[..., State]) -> Reducer:
    """A sequential reducer that takes `length` elements at a time, by `absorb(run, state)`."""
    # A sequential fold with a tile never steps or combines, so these two only give the types.
    return Reducer(
        name,
        identity=identity,
        lift=lambda *values: identity,
        combine=lambda a, b: a,
        order=Order.SEQUENTIAL,
        tile=Tile(length, absorb),
    )


@frozen
class _Chain:
    """The state of a sequential fold: a total, and for a total in codes whether it has begun.

    A format need not have a neutral value, nor its own Add respect one.
    """

    register: Register

    @property
    def identity(self) -> State:
        if self.register.is_decoded:
            return (self.register.neutral,)
        dtype = self.register.dtype
        return ir.reinterpret(ir.const(0, dtype.storage), dtype), ir.const(False)

    def start(self, initial: Expr | None) -> State:
        if initial is None:
            return ()
        return (self.register.begin(initial).value, ir.const(True))[: len(self.identity)]

    def take(self, state: State, term: Term, draw: Expr) -> State:
        register = self.register
        total = Number.of(state[0], register.dtype)
        if register.is_decoded:
            return (register.step([total], term, draw),)
        if register.holds(term):
            first = term[0].value.astype(register.dtype)
            taken = ir.where(state[1], register.step([total], term, draw), first)
        else:
            total = evolve(total, value=ir.where(state[1], total.native, register.neutral))
            taken = register.step([total], term, draw)
        return taken, ir.const(True)


def sequentially(register: Register, term_of: TermOf) -> Folding:
    chain = _Chain(register)

    def step(state: State, *args: Expr) -> State:
        *operands, index = args
        return _Chain(register.at(operands)).take(state, term_of(operands, index), 2 * index + 1)

    reducer = Reducer(
        "sequential fold",
        identity=chain.identity,
        lift=lambda *values: chain.identity,  # for its type: a sequential fold only steps
        step=Indexed(step),
        combine=lambda a, b: a,
        order=Order.SEQUENTIAL,
    )
    return lambda run, initial: run.state(reducer, initial=chain.start(initial))[0]


def in_blocks(outer: Register, length: int, inner: Register, fold: Folding) -> Folding:
    """Each block's total comes from `fold`, which computes in `inner`."""
    chain = _Chain(outer)

    def term_of(totals: Sequence[Expr], index: Expr) -> Term:
        return [outer.round([Number.of(totals[0], inner.dtype)], index)]

    def absorb(run: Run, state: State) -> State:
        return chain.take(state, term_of([fold(run, None)], run.start), run.start)

    def fold_blocks(run: Run, initial: Expr | None) -> Expr:
        if isinstance(run, Line) and length >= _SHORTEST_RUN:
            blocks = run.runs(length)
            totals = Line.of([fold(blocks, None)], None if run.keep is None else blocks.count > 0)
            return sequentially(outer, term_of)(totals, initial)
        reducer = in_runs("fold of blocks", chain.identity, length, absorb)
        total: Expr = run.state(reducer, initial=chain.start(initial))[0]
        return total

    return fold_blocks


class _Tree(NamedTuple):
    """The state of a pairwise fold. Fields that a fold has no need of are empty tuples."""

    factors: Any  # whose product is the value
    taken: Any  # whether it has any term
    site: Any  # the indices of its first term and of the output, for stochastic rounding


def pairwise(register: Register, term_of: TermOf) -> Folding:
    def fold(run: Run, initial: Expr | None) -> Expr:
        leaf = term_of([ir.Var("x", value.dtype) for value in run.values], ir.Var("i", int64))
        nodes = _Nodes.of(register, leaf)
        skips = not (register.holds(leaf) and register.is_decoded) or register.is_stochastic

        def tree(factors: Sequence[Expr], taken: bool, *site: Expr) -> _Tree:
            flags = (ir.const(taken),) if skips else ()
            return _Tree(tuple(factors), flags, site if register.is_stochastic else ())

        def lift(*args: Expr) -> _Tree:
            *operands, index = args
            return tree(nodes.leaf(term_of(operands, index)), True, index, operands[-1])

        def combine(a: _Tree, b: _Tree) -> _Tree:
            draw = 2 * b.site[0] + 1 if b.site else 0
            total = register.at(b.site).step(nodes.term(a.factors), nodes.term(b.factors), draw)
            both = a._replace(factors=nodes.inner(total))
            return _Tree(*choose(a.taken[0], choose(b.taken[0], both, a), b)) if skips else both

        empty = tree(nodes.inner(_Chain(register).identity[0]), False, ir.const(0), ir.const(0))
        reducer = Reducer(
            "pairwise fold", identity=empty, lift=Indexed(lift), combine=combine, order="pairwise"
        )
        root = run.state(reducer)
        term = nodes.term(root.factors)
        if initial is None:  # a lone term has not been rounded yet
            draw = 2 * root.site[0] + 1 if root.site else 0
            return register.at(root.site).hold(term, draw).value
        first = register.begin(initial)
        total = register.step([first], term, INITIAL_STEP_DRAW)
        return ir.where(root.taken[0], total, first.value) if skips else total

    return fold


@frozen
class _Nodes:
    """How one state holds either a term, as it is, or a rounded total: as a product of `models`.

    Where no one type holds both, the total and each of the term's factors have a field apiece.
    """

    models: Sequence[Number]

    @staticmethod
    def of(register: Register, leaf: Term) -> _Nodes:
        if register.holds(leaf):
            return _Nodes([Number.of(ir.Var("total", register.held_as), register.dtype)])
        total = Number.of(ir.Var("total", holder_of(register.dtype)), register.dtype)
        factors = multiplied(leaf)
        if len(factors) == 1 and (shared := holder([total, *factors])):
            return _Nodes([Number(ir.Var("node", shared), shared.limits)])
        return _Nodes([Number.of(each.native) for each in (total, *factors)])

    def _fields(self, values: Sequence[Expr | int]) -> tuple[Expr, ...]:
        pairs = zip(values, self.models, strict=True)
        return tuple(ir.as_expr(value).astype(model.value.dtype) for value, model in pairs)

    def leaf(self, term: Term) -> tuple[Expr, ...]:
        values: list[Expr | int] = [1, *(number.value for number in multiplied(term))]
        return self._fields(values[-len(self.models) :])

    def inner(self, total: Expr) -> tuple[Expr, ...]:
        return self._fields([total, *[1] * (len(self.models) - 1)])

    def term(self, fields: Sequence[Expr]) -> Term:
        return [evolve(m, value=field) for m, field in zip(self.models, fields, strict=True)]
