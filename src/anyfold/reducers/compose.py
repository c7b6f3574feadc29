"""Functions from reducers to reducers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import evolve

from anyfold import ir
from anyfold.reducers.reducer import Indexed, Reducer, Retry, State, Tile


def together(*reducers: Reducer) -> Reducer:
    """All of `reducers` on the same elements, in one read. Its state and result are tuples."""

    def each(function: Callable[..., Any], *tuples: State) -> State:
        return tuple(function(*parts) for parts in zip(reducers, *tuples, strict=True))

    return Reducer(
        " and ".join(reducer.name for reducer in reducers),
        identity=each(lambda reducer: reducer.identity),
        lift=Indexed(lambda *args: each(lambda reducer: reducer.lifted(args[:-1], args[-1]))),
        combine=lambda a, b: each(lambda reducer, x, y: reducer.combine(x, y), a, b),
        finish=lambda state, count: each(lambda reducer, s: reducer.finished(s, count), state),
        tile=Tile(None, lambda run: each(run.state)),
    )


def of(transform: Callable[..., ir.Expr], reducer: Reducer) -> Reducer:
    """`reducer`, on what `transform` makes of each element."""
    return evolve(
        reducer,
        lift=Indexed(lambda *args: reducer.lifted([transform(*args[:-1])], args[-1])),
        step=None,
        tile=Tile(None, lambda run: run.state(reducer, transform(*run.values))),
        retry=reducer.retry and Retry(reducer.retry.failed, of(transform, reducer.retry.careful)),
    )


def then(reducer: Reducer, last: Callable[[Any, ir.Expr], Any]) -> Reducer:
    """`reducer`, with `last(result, count)` for its result."""
    return evolve(
        reducer,
        finish=lambda state, count: last(reducer.finished(state, count), count),
        retry=reducer.retry and Retry(reducer.retry.failed, then(reducer.retry.careful, last)),
    )


def tiled(
    reducer: Reducer,
    length: int,
    inner: Reducer | None = None,
    widen: Callable[..., State] = lambda state: state,
) -> Reducer:
    """`reducer`, with runs of `length` gathered apart, by the cheaper `inner` and `widen`."""
    tile = Tile(length, lambda run: widen(run.state(inner or reducer)), handles_empty=True)
    return evolve(reducer, tile=tile)
