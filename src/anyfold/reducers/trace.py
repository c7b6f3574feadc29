"""Runs a Reducer's Python functions on variables, to get the IR's Fold."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve, frozen

from anyfold import dtypes, ir
from anyfold.dtypes import DataType
from anyfold.reducers.data_states import FlatState, is_data
from anyfold.reducers.reducer import (
    Indexed,
    Reducer,
    State,
    Tile,
    choose,
    conform,
    leaves,
    map_state,
    wants_more,
)

MAX_STATE_FIELDS = 256
_NARROW_COUNT = 240  # fits a byte


@frozen(slots=False, eq=False)
class Run:
    """Some of a reduction's elements, as a tile sees them.

    `values` and `index` stand for each element in turn. Expressions of them mean something only
    as arguments of `reduce`. Indices are `start` or more, and `keep` marks the elements that count.
    """

    values: tuple[ir.Expr, ...]
    index: ir.Expr
    start: ir.Expr
    length: ir.Expr
    gather: Callable[[ir.Fold, Sequence[ir.Expr], Sequence[ir.Expr]], ir.Expr] = ir.Sweep
    keep: ir.Expr | None = None

    @property
    def value(self) -> ir.Expr:
        """Each element in turn, of a reduction with one operand."""
        return self.values[0]

    @functools.cached_property
    def count(self) -> ir.Expr:
        """How many elements there are, as an int64."""
        if self.keep is None:
            return self.length
        count: ir.Expr = evolve(self, keep=None).state(counter(self.value.dtype), self.keep)
        return count

    def reduce(self, reducer: Reducer, *values: ir.Expr, initial: State = ()) -> Any:
        """The result of `reducer` on `values`, or on the run's own.

        A sequential reducer may begin from the state `initial`.
        """
        state = self.state(reducer, *values, initial=initial)
        counts = wants_more(reducer.finish, 1) or reducer.retry is not None
        count = self.count if counts else self.length
        if any(leaf.dtype.is_custom for leaf in leaves(state)):
            count = count.astype(dtypes.float64)  # custom formats do not mix with integers
        result = map_state(ir.as_expr, reducer.finished(state, count))
        if reducer.retry is None:
            return result
        failed = reducer.retry.is_needed(state, count)
        careful = self.reduce(reducer.retry.careful, *values, initial=initial)
        return map_state(lambda a, b: ir.Retry(failed, a, b.astype(a.dtype)), result, careful)

    def state(self, reducer: Reducer, *values: ir.Expr, initial: State = ()) -> State:
        """Like `reduce`, but stops short of `finish`."""
        values = values or self.values
        if reducer.tile is not None and reducer.tile.length is None:
            return reducer.tile.summarise(evolve(self, values=values))
        if any(map(is_data, leaves(reducer.identity))):
            reducer = _flattened(reducer, [ir.Var("x", value.dtype) for value in values])
        if self.keep is not None:
            reducer, values = _masked(reducer), (*values, self.keep)
        fold, identity = _trace(reducer, [value.dtype for value in values])
        fields = iter(self.gather(fold, values, list(leaves(initial))))
        return map_state(lambda _: next(fields), identity)


def _trace(reducer: Reducer, element_dtypes: Sequence[DataType]) -> tuple[ir.Fold, State]:
    values = tuple(ir.Var("x", dtype) for dtype in element_dtypes)
    index = ir.Var("index", dtypes.int64)
    identity = conform(reducer.identity, map_state(ir.as_expr, reducer.lifted(values, index)))
    if not 0 < len(list(leaves(identity))) <= MAX_STATE_FIELDS:
        raise ValueError(f"the state of {reducer} must have 1 to {MAX_STATE_FIELDS} fields")
    a, b = (map_state(lambda leaf, name=name: ir.Var(name, leaf.dtype), identity) for name in "ab")

    def function(role: str, params: State, result: State) -> ir.Function:
        def checked(model: ir.Expr, leaf: Any) -> ir.Expr:
            field = leaf if isinstance(leaf, ir.Expr) else ir.const(leaf, model.dtype)
            if isinstance(field.type, ir.TensorType):
                raise ir.IRTypeError(
                    f"the {role} of {reducer} uses a value of the program around it; "
                    "apply that to the data before reducing"
                )
            if field.type != model.type:
                raise ir.IRTypeError(
                    f"the {role} of {reducer} gives {field.type} where its state has {model.type}; "
                    "cast the value in lift, or the result"
                )
            return field

        return ir.Function(
            list(leaves(params)), ir.Tuple(list(leaves(map_state(checked, a, result))))
        )

    combine = function("combine", (a, b), reducer.combine(a, b))
    step = function("step", (a, values, index), reducer.stepped(a, values, index))
    tile, length, summary = None, 0, None
    if reducer.tile is not None and reducer.order is not ir.Order.PAIRWISE:
        start, count = ir.Var("start", dtypes.int64), ir.Var("count", dtypes.int64)
        run, summarise = Run(values, index, start, count), reducer.tile.summarise
        if wants_more(summarise, 1):
            absorbed = summarise(run, a)
        else:
            own = conform(summarise(run), a)
            absorbed = reducer.combine(a, own)
            summary = function("tile", (values, index, start, count), own)
        tile = function("tile", (a, values, index, start, count), absorbed)
        length = reducer.tile.length or 0
    fields = list(leaves(identity))
    return ir.Fold(fields, step, combine, reducer.order, tile, length, summary), identity


def _absorb(reducer: Reducer, run: Run, state: State) -> State:
    assert reducer.tile is not None
    summarise = reducer.tile.summarise
    if wants_more(summarise, 1):
        return summarise(run, state)
    return reducer.combine(state, conform(summarise(run), state))


def _flattened(reducer: Reducer, values: Sequence[ir.Expr]) -> Reducer:
    """`reducer`, whose state holds data types, with a state of plain scalars."""
    lifted = reducer.lifted(values, ir.Var("index", dtypes.int64))
    pack, tile = FlatState.of_type(reducer.identity, lifted).pack, reducer.tile

    def absorb(run: Run, state: FlatState) -> State:
        return pack(_absorb(reducer, run, state.unpack()))

    return evolve(
        reducer,
        identity=pack(reducer.identity),
        lift=Indexed(lambda *args: pack(reducer.lifted(args[:-1], args[-1]))),
        step=Indexed(lambda s, *args: pack(reducer.stepped(s.unpack(), args[:-1], args[-1]))),
        combine=lambda a, b: pack(reducer.combine(a.unpack(), b.unpack())),
        tile=tile and evolve(tile, summarise=absorb),
    )


def _masked(reducer: Reducer) -> Reducer:
    """`reducer` with one more operand, a bool that says whether to take the element."""

    def lift(*args: ir.Expr) -> State:
        *values, keep, index = args
        return choose(keep, reducer.lifted(values, index), reducer.identity)

    def step(state: State, *args: ir.Expr) -> State:
        *values, keep, index = args
        return choose(keep, reducer.stepped(state, values, index), state)

    def summarise(run: Run, *state: State) -> State:
        assert tile is not None
        kept = evolve(run, values=run.values[:-1], keep=run.values[-1])
        taken, unchanged = tile.summarise(kept, *state), state[0] if state else reducer.identity
        return taken if tile.handles_empty else choose(kept.count > 0, taken, unchanged)

    def absorb(run: Run, state: State) -> State:
        return summarise(run, state)

    tile = reducer.tile
    masked_tile = tile and Tile(tile.length, absorb if wants_more(tile.summarise, 1) else summarise)
    return evolve(reducer, lift=Indexed(lift), step=Indexed(step), tile=masked_tile)


def counter(beside: DataType) -> Reducer:
    """Counts true values, in lanes no wider than those of the elements `beside` them."""

    def in_lanes(dtype: DataType, length: int = 0, inner: Reducer | None = None) -> Reducer:
        tile = Tile(length, lambda run: run.state(inner), handles_empty=True) if inner else None
        return Reducer(
            "count", identity=0, lift=lambda v: v.astype(dtype), combine=ir.build.add, tile=tile
        )

    narrow = in_lanes(beside.unsigned) if beside.itemsize < 4 else None
    return in_lanes(dtypes.int64, 1 << 30, in_lanes(dtypes.int32, _NARROW_COUNT, narrow))
