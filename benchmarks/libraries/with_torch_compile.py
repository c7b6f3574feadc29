"""The PyTorch programs under `torch.compile`, specialised on each shape."""

import os
from functools import partial

import torch

from ..cells import Task
from . import look_up, with_torch
from .with_torch import to_numpy

__all__ = ["prepare", "start", "to_numpy"]


def start(threads: int) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # No compiler processes left running.
    with_torch.start(threads)


def prepare(task: Task):
    function = torch.compile(look_up(with_torch.OPERATIONS, task), dynamic=False, fullgraph=True)
    return partial(function, *map(with_torch.load, task.operands))
