"""APyTypes, whose matmul rounds each product and partial sum to the operands' format."""

import operator
from functools import partial

import apytypes
import ml_dtypes
import numpy as np

from .. import data
from ..cells import Operand, Task
from . import look_up

OPERATIONS = {"emulated_matmul": operator.matmul}


def start(threads: int) -> None:
    apytypes.reset_thread_pool(threads)


def load(operand: Operand):
    limits = ml_dtypes.finfo(data.numpy_dtype(operand.format))
    values = data.build(operand, decoded=True).elements
    return apytypes.APyFloatArray.from_float(values, exp_bits=limits.nexp, man_bits=limits.nmant)


def prepare(task: Task):
    return partial(look_up(OPERATIONS, task), *map(load, task.operands))


def to_numpy(result) -> np.ndarray:
    return result.to_numpy()
