"""A JIT compiler for tensor reductions in any number format."""

import anyfold.runtime.sources  # noqa: F401 (notes the files' times before any is read)

# isort: split
from anyfold import datatype, dtypes, formats, ir
from anyfold.api.bits import bits, from_bits
from anyfold.api.casts import cast
from anyfold.api.checkpoints import load_safetensors, save_safetensors
from anyfold.api.devices import Device, device_of
from anyfold.api.functions import (
    absmax,
    all,
    any,
    argabsmax,
    argmax,
    argmin,
    count_nonzero,
    dot,
    logsumexp,
    matmul,
    max,
    mean,
    min,
    norm1,
    norm2,
    prod,
    reduce,
    std,
    sum,
    var,
)
from anyfold.api.inspection import Kernel
from anyfold.api.jit import Compiled, compile, jit
from anyfold.api.tensor import Tensor
from anyfold.backend.machine import host_target
from anyfold.backend.nvptx import gpu_target
from anyfold.dtypes import DataType, dtype
from anyfold.ir import Target
from anyfold.reducers import Reducer, Retry, Run, Tile
from anyfold.reducers.accumulators import Accumulator, tensor_core
from anyfold.runtime.dispatch import Dispatcher
from anyfold.runtime.pool import get_num_threads, set_num_threads

__all__ = [
    "Accumulator",
    "Compiled",
    "DataType",
    "Device",
    "Dispatcher",
    "Kernel",
    "Reducer",
    "Retry",
    "Run",
    "Target",
    "Tensor",
    "Tile",
    "absmax",
    "all",
    "any",
    "argabsmax",
    "argmax",
    "argmin",
    "bits",
    "cast",
    "compile",
    "count_nonzero",
    "datatype",
    "device_of",
    "dot",
    "dtype",
    "dtypes",
    "formats",
    "from_bits",
    "get_num_threads",
    "gpu_target",
    "host_target",
    "ir",
    "jit",
    "load_safetensors",
    "logsumexp",
    "matmul",
    "max",
    "mean",
    "min",
    "norm1",
    "norm2",
    "prod",
    "reduce",
    "save_safetensors",
    "set_num_threads",
    "std",
    "sum",
    "tensor_core",
    "var",
]
