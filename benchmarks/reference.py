"""What a task should give, from NumPy on float64 values, and whether a result is near enough."""

from functools import partial
from pathlib import Path

import numpy as np

from . import data, models
from .cells import Task
from .libraries import bind
from .programs import array_operations

BIT_EXACT = ("cast", "emulated_matmul", "tensor_core_matmul")
UNCHECKED = ("read",)

# Relative to an output's magnitude plus the typical one. Peers may answer in a 16-bit format.
ANYFOLD_TOLERANCES = {"float32": 2.0**-17, "float64": 2.0**-38}
PEER_TOLERANCE = 2.0**-6
CHUNK = 1 << 15


def statistics(x, axis=None):
    return np.stack([function(x, axis) for function in (np.min, np.max, np.mean, np.var)])


OPERATIONS = {
    **array_operations(np, data.numpy_dtype),
    "exact_sum": np.sum,
    "statistics": statistics,
    "separate_statistics": statistics,
    "emulated_matmul": models.emulated_matmul,
}


def write_expected(task: Task, path: Path) -> None:
    if task.op in UNCHECKED:
        return
    tensor_core = partial(models.tensor_core_matmul, format=task.operands[0].format)
    function = tensor_core if task.op == "tensor_core_matmul" else OPERATIONS[task.op]
    values = [x.view(data.build(x, decoded=True).elements) for x in task.operands]
    np.save(path, np.asarray(bind(function, task)(*values)).astype(np.float64))


def mismatch(task: Task, result: np.ndarray, path: Path, strict: bool) -> str | None:
    """How `result` differs from what `write_expected` left at `path`, if it does."""
    if task.op in UNCHECKED:
        return None
    expected = np.load(path, mmap_mode="r")
    if result.shape != expected.shape:
        return f"shape {result.shape}, expected {expected.shape}"
    if task.op in BIT_EXACT or np.issubdtype(result.dtype, np.integer):
        tolerance = 0.0
    else:
        tolerance = ANYFOLD_TOLERANCES.get(result.dtype.name, 0.0) if strict else PEER_TOLERANCE
    result, expected = result.reshape(-1), expected.reshape(-1)
    slack = tolerance * np.nanmean(np.abs(expected[:CHUNK]))
    for start in range(0, expected.size, CHUNK):
        got, wanted = (x[start : start + CHUNK].astype(np.float64) for x in (result, expected))
        close = np.isclose(got, wanted, rtol=tolerance, atol=slack, equal_nan=True)
        if not close.all():
            first = close.argmin()
            return f"output {start + first} is {got[first]}, expected {wanted[first]}"
    return None
