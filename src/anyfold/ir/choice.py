"""The base of the options that users give by name, such as `rounding="up"`."""

from __future__ import annotations

import enum
from typing import NoReturn


class Choice(enum.StrEnum):
    """An enum of strings that answers a wrong one with a list of the right ones.

    A subclass says what its members are called: `class Rounding(Choice, noun="rounding")`.
    """

    _noun: str

    def __init_subclass__(cls, *, noun: str) -> None:
        super().__init_subclass__()
        cls._noun = noun

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise ValueError(f"unknown {cls._noun} {value!r}; choose from {', '.join(cls)}")
