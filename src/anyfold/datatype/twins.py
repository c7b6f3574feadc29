"""Built-in formats that a user's may be another spelling of, and whose decode it could borrow.

Families only guess, from the limits. The guess is proved by comparing the value of every code.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from anyfold import dtypes
from anyfold.datatype import registry
from anyfold.dtypes import DataType, Limits

Guess = Callable[[int, Limits], Iterable[str]]

_guesses: list[Guess] = []


def offer_twins(guess: Guess) -> None:
    """Have `guess(bits, limits)` name the formats of a family that may fit that description."""
    _guesses.append(guess)


def possible_twins(dtype: DataType) -> Iterator[DataType]:
    for guess in _guesses:
        for name in guess(dtype.bits, dtype.limits):
            with contextlib.suppress(ValueError):  # the guess may be an impossible format
                twin = dtypes.dtype(name)
                if twin not in registry.altered and not registry.is_users(twin):
                    yield twin
