"""NumPy, with ml_dtypes and universal-dtypes.

Their own loops for narrow formats are scalar and accumulate in the format itself. Widening first
is both faster and right, so that is what is timed.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from .. import data, models
from ..cells import Operand, Task
from ..programs import array_operations
from . import look_up, options

NATIVE = ("float32", "float64", "int8", "uint8", "int32", "int64")
OPERATIONS = array_operations(np, cache(data.numpy_dtype))


def start(threads: int) -> None:
    """BLAS takes its thread count from the environment, and nothing else has threads."""


def widener(operand: Operand) -> Callable[[], np.ndarray]:
    """A call that gives the operand's values in a type that NumPy computes with."""
    stored = data.build(operand)
    wide = np.float64 if operand.format == "posit32" else np.float32
    if stored.scales is not None:
        return lambda: operand.view(stored.decode(lambda array: array.astype(wide)))
    x = operand.view(stored.elements)
    return (lambda: x) if operand.format in NATIVE else partial(x.astype, wide)


def call_on_widened(function: Callable, task: Task) -> Callable:
    wideners, rest = [widener(x) for x in task.operands], options(task)
    if all(x.format in NATIVE for x in task.operands):
        return partial(function, *(widen() for widen in wideners), *rest)
    return lambda: function(*[widen() for widen in wideners], *rest)


def prepare(task: Task):
    tensor_core = partial(models.tensor_core_matmul, format=task.operands[0].format)
    return call_on_widened(look_up({**OPERATIONS, "tensor_core_matmul": tensor_core}, task), task)
