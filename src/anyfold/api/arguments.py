"""Takes a call's arguments apart: into what chooses its plan, and the operands that it runs on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyfold.api.operands import as_operand
from anyfold.api.parameters import Weak
from anyfold.api.program import Geometry
from anyfold.api.pytorch import is_torch
from anyfold.api.tensor import Argument, Tensor
from anyfold.runtime.recall import is_number

_NUMBER_TYPES = {int: np.dtype(np.int64), float: np.dtype(np.float64)}


def describe(args: Sequence[Any], *, weak: bool = False) -> tuple[list[Argument], list[Any], bool]:
    """What chooses a plan, the arrays and numbers that it takes, and whether any was PyTorch's.

    With `weak`, a Python number has no format of its own.
    """
    arguments: list[Argument] = []
    operands: list[Any] = []
    has_torch = False
    for value in args:
        if type(value) is not np.ndarray:
            held = _NUMBER_TYPES.get(type(value)) if weak else None
            if held is not None or is_number(value):
                form = None if held is None else Weak.NUMBER
                arguments.append((form, np.array(value, held).dtype, (), ()))
                operands.append(value)
                continue
            if type(value) is not Tensor:
                has_torch |= is_torch(value)
                value = as_operand(value)
            if isinstance(value, Tensor):
                arguments.append(value.argument)
                operands += value.arrays
                continue
        arguments.append((None, value.dtype, value.shape, value.strides))
        operands.append(value)
    return arguments, operands, has_torch


def geometries(arguments: Sequence[Argument]) -> list[Geometry]:
    """The dtype, shape and strides of each array of each argument."""
    return [Geometry(*each[k : k + 3]) for each in arguments for k in range(1, len(each), 3)]
