"""Bottleneck, on arrays that NumPy widens. Its functions skip NaN, which most data here lacks."""

import bottleneck as bn
import numpy as np

from ..cells import Task
from . import look_up
from .with_numpy import call_on_widened

OPERATIONS = {
    "sum": bn.nansum,
    "max": bn.nanmax,
    "argmax": bn.nanargmax,
    "absmax": lambda x, axis=None: bn.nanmax(np.abs(x), axis),
    "norm2": lambda x, axis=None: np.sqrt(bn.ss(x, axis)),
    "var": bn.nanvar,
    "nanmean": bn.nanmean,
}


def start(threads: int) -> None:
    """Bottleneck has one thread."""


def prepare(task: Task):
    return call_on_widened(look_up(OPERATIONS, task), task)
