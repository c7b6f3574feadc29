"""Anyfold, on its defaults and through its public functions."""

import os
from functools import cache, partial
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np

import anyfold as af
from anyfold import ir
from tests.processors import X86_LEVELS

from .. import data
from ..cells import Operand, Task
from ..programs import QUANTISED, fused_programs
from . import options, user_formats

STATISTICS = ("min", "max", "mean", "var")

OPERATIONS = {
    "nanmean": lambda x, axis=None: af.mean(x, axis, nan="omit"),
    "exact_sum": lambda x, axis=None: af.sum(x, axis, acc="exact"),
    "statistics": lambda x, axis=None: af.reduce(STATISTICS, x, axis=axis),
    "separate_statistics": lambda x, axis=None: tuple(
        getattr(af, name)(x, axis) for name in STATISTICS
    ),
    "emulated_matmul": lambda a, b, format: af.matmul(a, b, acc=format),
    "tensor_core_matmul": lambda a, b, gpu: af.matmul(a, b, acc=af.tensor_core(gpu, a.dtype)),
}


def start(threads: int) -> None:
    af.set_num_threads(threads)
    if "BENCHMARK_AVX2_ONLY" in os.environ:
        name, features = X86_LEVELS["avx2"]
        llvm.get_host_cpu_name = lambda: name
        llvm.get_host_cpu_features = lambda: dict.fromkeys(features, True)
        af.host_target.cache_clear()


@cache
def operation(name: str):
    xp = SimpleNamespace(**vars(af), exp=ir.exp, sqrt=ir.sqrt)
    programs = fused_programs(xp, lambda x: af.cast(x, QUANTISED).astype("float32"))
    if name in programs:
        return af.jit(programs[name])
    return OPERATIONS.get(name) or getattr(af, name)


def load(operand: Operand):
    elements, scales, tensor_scale = data.build(operand)
    codes = data.codes(elements)
    if operand.format in data.TWINS:
        user_formats.register(operand.format)
    if operand.format in (*data.TWINS, *data.POSITS):
        return af.from_bits(codes, operand.format)
    if scales is None:
        return elements
    if elements.dtype.name == "float4_e2m1fn":
        codes = codes[..., ::2] | codes[..., 1::2] << 4
    extra = {} if tensor_scale is None else {"tensor_scale": tensor_scale}
    scales = data.codes(scales)
    return af.from_bits(codes, operand.format, scales=scales, shape=operand.shape, **extra)


def prepare(task: Task):
    return partial(operation(task.op), *(x.view(load(x)) for x in task.operands), *options(task))


def to_numpy(result) -> np.ndarray:
    if not isinstance(result, tuple):
        return np.asarray(result)
    return np.stack([np.asarray(part).astype(np.float32) for part in result])
