"""PyTorch in eager mode, with its own fused functions where it has them."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from .. import data
from ..cells import Operand, Task
from ..programs import EPSILON, QUANTISED
from . import look_up, options
from .with_numpy import NATIVE, call_on_widened

COMPUTED = (*NATIVE, "float16", "bfloat16")
STORED_ONLY = ("float8_e4m3fn", "float8_e5m2", "mxfp8_e4m3")


def floating(x):
    return x if x.is_floating_point() else x.double() if x.itemsize > 2 else x.float()


def quantisation_error(x):
    error = x - x.to(getattr(torch, QUANTISED)).float()
    return (error * error).mean(-1)


OPERATIONS = {
    "sum": torch.sum,
    "max": torch.amax,
    "argmax": torch.argmax,
    "absmax": lambda x, axis=(): x.abs().amax(axis),
    "norm2": lambda x, axis=None: torch.linalg.vector_norm(floating(x), dim=axis),
    "var": lambda x, axis=None: torch.var(floating(x), axis, correction=0),
    "nanmean": lambda x, axis=None: x.nanmean(axis) if x.is_floating_point() else mean(x, axis),
    "logsumexp": lambda x, axis=0: torch.logsumexp(floating(x), axis),
    "matmul": torch.matmul,
    "cast": lambda x, format: x.to(getattr(torch, format)),
    "softmax": lambda x: torch.softmax(x, -1),
    "rms_norm": lambda x: functional.rms_norm(x, x.shape[-1:], eps=EPSILON),
    "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:], eps=EPSILON),
    "cosine_distance": lambda a, b: 1 - functional.cosine_similarity(a, b, -1),
    "quantisation_error": quantisation_error,
}


def mean(x, axis):
    return floating(x).mean(axis)


def start(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)


def from_numpy(array: np.ndarray):
    return torch.from_numpy(data.codes(array)).view(getattr(torch, array.dtype.name))


def load(operand: Operand):
    return operand.view(from_numpy(data.build(operand).elements))


def widener(operand: Operand):
    if operand.format not in data.BLOCK_FORMATS:
        return load(operand).float
    stored = data.build(operand).map(from_numpy)
    return lambda: operand.view(stored.decode(torch.Tensor.float))


def prepare(task: Task):
    if task.op == "read":
        return torch.from_numpy(data.words(data.build(task.operands[0]).elements)).sum
    function, rest, format = look_up(OPERATIONS, task), options(task), task.operands[0].format
    if format in COMPUTED:
        return partial(function, *map(load, task.operands), *rest)
    if format in STORED_ONLY:
        wideners = [widener(x) for x in task.operands]
        return lambda: function(*[widen() for widen in wideners], *rest)

    def on_arrays(*arguments):
        return function(*map(torch.from_numpy, arguments[: len(task.operands)]), *rest)

    return call_on_widened(on_arrays, task)


def to_numpy(result) -> np.ndarray:
    is_narrow = result.is_floating_point() and result.itemsize < 4
    return (result.float() if is_narrow else result).numpy()
