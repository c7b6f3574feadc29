"""The accumulators of NVIDIA's tensor cores, which reproduce Khattak and Mikaitis' measurements."""

from __future__ import annotations

from anyfold import dtypes
from anyfold.datatype.revisions import cached_until_change
from anyfold.dtypes import DTypeLike
from anyfold.reducers.accumulators.model import Accumulator

_HALVES = ("float16", "bfloat16")
_BYTES = ("float8_e4m3fn", "float8_e5m2")

# GPUs, their input formats, the accumulator's format, the group and the alignment.
_MEASURED = (
    (("v100",), ("float16",), "float32", 4, 23),
    (("a100", "ada"), _HALVES, "float32", 8, 24),
    (("h100", "b200"), _HALVES, "float32", 16, 25),
    (("ada",), _BYTES, "float_e8m13", 16, 13),
    (("h100",), _BYTES, "float_e8m13", 32, 13),
)


@cached_until_change(64)
def tensor_core(gpu: str, input_format: DTypeLike) -> Accumulator:
    """The accumulator with which the tensor cores of `gpu` multiply matrices of `input_format`."""
    name, given = str(gpu).lower(), dtypes.dtype(input_format).name
    known: list[str] = []
    for gpus, inputs, dtype, group, align in _MEASURED:
        if name in gpus and given in inputs:
            return Accumulator(dtype, rounding="toward_zero", group=group, align=align)
        known += inputs if name in gpus else ()
    if known:
        raise ValueError(f"no model of the {name} for {given}; it has {', '.join(known)}")
    every = dict.fromkeys(each for row in _MEASURED for each in row[0])
    raise ValueError(f"unknown GPU {gpu!r}; choose from {', '.join(every)}")
