"""A reduction as a value: a few Python functions from IR to IR."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from attrs import field, frozen

from anyfold import ir
from anyfold.reducers.data_states import is_data, on_state

if TYPE_CHECKING:
    from anyfold.reducers.trace import Run

State: TypeAlias = Any
"""A scalar or a value of a data type, or tuples and lists of states."""

DEFAULT_TILE_LENGTH = 1024


@frozen
class Tile:
    """Turns a run of at most `length` elements into one state, by simpler reductions.

    `summarise(run)` gives the run's state, which is then combined with the others. Written as
    `summarise(run, state)`, it takes the run into `state` itself. With no `length`, the run is all
    the elements.

    A run can be empty when elements are left out. It is passed over, at the cost of counting,
    unless the tile `handles_empty` runs.
    """

    length: int | None
    summarise: Callable[..., State]
    handles_empty: bool = False

    def __attrs_post_init__(self) -> None:
        if self.length is not None and self.length < 1:
            raise ValueError(f"a tile's length must be 1 or more, not {self.length}")


@frozen
class Retry:
    """Where `failed(state)` or `failed(state, count)` holds, the result comes from `careful`."""

    failed: Callable[..., ir.Expr]
    careful: Reducer

    def __attrs_post_init__(self) -> None:
        if not (callable(self.failed) and isinstance(self.careful, Reducer)):
            raise TypeError(f"a retry is a predicate and then a Reducer, not {self}")

    def is_needed(self, state: State, count: ir.Expr) -> Any:
        """Whether `state`, of `count` elements, has failed."""
        return on_state(lambda s, n: call(self.failed, (s,), n), state, count)


def _as_state(identity: State) -> State:
    return list(map(_as_state, identity)) if isinstance(identity, np.ndarray) else identity


def _unchanged(value: Any) -> Any:
    return value


def _or_unchanged(function: Callable[..., Any] | None) -> Callable[..., Any]:
    return _unchanged if function is None else function


def _as_order(order: str | None) -> ir.Order:
    return ir.Order.ANY if order is None else ir.Order(order)


def _as_tile(tile: Tile | Callable[[Run], State] | None) -> Tile | None:
    return Tile(DEFAULT_TILE_LENGTH, tile) if callable(tile) else tile


def _as_retry(retry: Retry | tuple[Any, Reducer] | None) -> Retry | None:
    return Retry(*retry) if isinstance(retry, tuple | list) else retry


@frozen(eq=False, repr=False)
class Reducer:
    """A reduction, which gets vectors and threads like the built-in ones.

    `lift(value)` or `lift(value, index)` makes a state of one element. `combine(a, b)` merges two
    states, and `identity` is the state of no elements. `finish(state)` or `finish(state, count)`
    gives the result. `combine` is taken to be associative and commutative unless `order` is
    "sequential" or "pairwise".

    `step(state, value)` or `step(state, value, index)` is a cheaper `combine(state, lift(value))`,
    which may rely on seeing rising indices. A reduction of no elements gives the finished
    identity, unless `on_empty` says to raise ValueError, or to give NaN when they were left out.
    """

    name: str
    identity: State = field(kw_only=True, converter=_as_state)
    combine: Callable[[State, State], State] = field(kw_only=True)
    lift: Callable[..., State] = field(kw_only=True, default=None, converter=_or_unchanged)
    finish: Callable[..., Any] = field(kw_only=True, default=None, converter=_or_unchanged)
    step: Callable[..., State] | None = field(kw_only=True, default=None)
    order: ir.Order = field(kw_only=True, default=None, converter=_as_order)
    tile: Tile | None = field(kw_only=True, default=None, converter=_as_tile)
    retry: Retry | None = field(kw_only=True, default=None, converter=_as_retry)
    on_empty: Literal["raise", "nan"] | None = field(kw_only=True, default=None)

    def __attrs_post_init__(self) -> None:
        functions = {"combine": self.combine, "lift": self.lift, "finish": self.finish}
        for role, function in (functions | {"step": self.step or self.combine}).items():
            if not callable(function):
                raise TypeError(f"the {role} of {self} must be a function, not {function!r:.60}")
        if not isinstance(self.tile, Tile | None):
            raise TypeError(f"the tile of {self} must be a function of a run, or a Tile")
        if not isinstance(self.retry, Retry | None):
            raise TypeError(f"the retry of {self} must be a pair: a predicate and a Reducer")
        if self.on_empty not in (None, "raise", "nan"):
            raise ValueError(f"on_empty= is 'raise', 'nan' or None, not {self.on_empty!r}")

    def lifted(self, values: Sequence[ir.Expr], index: ir.Expr) -> State:
        """The state of one element. `lift` gets the index only if it asks for it."""
        return call(self.lift, values, index)

    def stepped(self, state: State, values: Sequence[ir.Expr], index: ir.Expr) -> State:
        """`state` with one more element, by `step` or else by `combine`."""
        if self.step is None:
            return self.combine(state, conform(self.lifted(values, index), state))
        return call(self.step, (state, *values), index)

    def finished(self, state: State, count: ir.Expr) -> Any:
        """The result for `state`. `finish` gets the count only if it asks for it."""
        return on_state(lambda s, n: call(self.finish, (s,), n), state, count)

    def __repr__(self) -> str:
        return f"Reducer({self.name!r})"


@frozen
class Indexed:
    """Marks a `lift` or `step` with a varying number of parameters as taking the index last."""

    function: Callable[..., State]

    def __call__(self, *args: Any) -> State:
        return self.function(*args)


def wants_more(function: Callable[..., Any], given: int) -> bool:
    """Whether `function` needs more than `given` positional arguments."""
    if isinstance(function, Indexed):
        return True
    if inspect.isfunction(function) and not function.__dict__:  # far quicker than its signature
        return given < function.__code__.co_argcount - len(function.__defaults__ or ())
    parameters = inspect.signature(function).parameters.values()
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return given < sum(p.kind in positional and p.default is p.empty for p in parameters)


def call(function: Callable[..., Any], args: Sequence[Any], optional: Any) -> Any:
    """Call `function` on `args`, and on `optional` too if it has a parameter for that."""
    return function(*args, optional) if wants_more(function, len(args)) else function(*args)


def leaves(state: State) -> Iterator[Any]:
    """The scalars of a state, from left to right."""
    if isinstance(state, tuple | list):
        for part in state:
            yield from leaves(part)
    else:
        yield state


def map_state(function: Callable[..., Any], first: State, *rest: State) -> State:
    """`function` of the matching leaves of states that have one structure."""
    nested = [isinstance(state, tuple | list) for state in (first, *rest)]
    if not any(nested):
        return function(first, *rest)
    if not all(nested) or any(len(state) != len(first) for state in rest):
        sizes = [len(s) if n else "none" for s, n in zip((first, *rest), nested, strict=True)]
        raise ir.IRTypeError(
            f"a reducer's states must have the same fields, not {sizes}; a state of several is a "
            "tuple, so combine them field by field"
        )
    parts = [map_state(function, *each) for each in zip(first, *rest, strict=True)]
    return getattr(type(first), "_make", tuple)(parts)  # a NamedTuple keeps its class


def conform(state: State, like: State) -> State:
    """`state`, with each leaf promoted together with the matching leaf of `like`."""
    return map_state(
        lambda model, leaf: leaf if is_data(leaf) else ir.promote(leaf, model)[0], like, state
    )


def choose(condition: ir.Expr, if_true: State, if_false: State) -> State:
    """`ir.where` on whole states."""
    return map_state(lambda a, b: ir.where(condition, a, b), if_true, if_false)
