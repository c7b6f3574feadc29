"""How each library runs a task. A module here is imported only in that library's process, and has

- `start(threads)`, called once;
- `prepare(task)`, which returns the call to time, with its operands already in the library's types;
- `to_numpy(result)`, where `np.asarray` would not do.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..cells import Task


class Library(NamedTuple):
    module: str
    compiles: bool = False


LIBRARIES = {
    "anyfold": Library("with_anyfold", compiles=True),
    "numpy": Library("with_numpy"),
    "torch": Library("with_torch"),
    "jax": Library("with_jax", compiles=True),
    "bottleneck": Library("with_bottleneck"),
    "torch.compile": Library("with_torch_compile", compiles=True),
    "numba": Library("with_numba", compiles=True),
    "apytypes": Library("with_apytypes"),
}


class Unsupported(Exception):
    """The library has no such operation."""


def look_up(operations: Mapping[str, Callable], task: Task) -> Callable:
    if task.op not in operations:
        raise Unsupported
    return operations[task.op]


def options(task: Task) -> tuple:
    """The arguments that follow the operands."""
    return () if task.option is None else (task.option,)


def bind(function: Callable, task: Task) -> Callable:
    """`function` as a function of the operands alone."""
    return lambda *operands: function(*operands, *options(task))
