"""Compiles a Map for a GPU, and works out the launches that run it. None of this needs a GPU."""

from __future__ import annotations

import functools
from typing import NamedTuple

from anyfold import ir
from anyfold.api.devices import Site
from anyfold.api.kernels import Nest
from anyfold.api.placement import WORKSPACE, Launch
from anyfold.backend import codegen, nvptx
from anyfold.backend.machine import compile_lock, emit
from anyfold.dtypes.float_mode import standard_float_mode
from anyfold.passes.gpu.lower_to_threads import lower_to_threads
from anyfold.passes.gpu.schedule import (
    Demands,
    Grid,
    Threading,
    as_rows,
    choose_grid,
    classify_threads,
)
from anyfold.passes.pipeline import Stages, record, run_passes
from anyfold.passes.verify import verify_kernel
from anyfold.runtime import cache
from anyfold.runtime.cuda.driver import Function, Gpu
from anyfold.runtime.fingerprint import fingerprint

_KERNELS_KEPT = 1024


@functools.lru_cache(maxsize=_KERNELS_KEPT)
def _demands(nest: Nest) -> Demands:
    return Demands.of(nest.node)


def schedule(launch: Launch, site: Site | None) -> tuple[Threading, Grid]:
    """What a plan allocates is aligned. With no `site`, the arguments are taken to be too."""
    misalignments = site.misalignments if site else ()
    by_buffer = {k: each for k, each in enumerate(misalignments, WORKSPACE + 1) if each}
    demands = _demands(launch.nest)
    loops = as_rows(demands, launch.loops)
    threading = classify_threads(demands, loops, launch.arrays, by_buffer)
    return threading, choose_grid(demands, loops, threading)


def _to_llvm(
    nest: Nest, threading: Threading, target: ir.Target, stages: Stages | None = None
) -> tuple[ir.Procedure, codegen.Module]:
    with standard_float_mode():
        procedure = lower_to_threads(nest.node, threading, target)
        if stages is not None:
            record(stages, "lower_to_threads", procedure)
        return procedure, nvptx.generate(run_passes(procedure, [verify_kernel], stages), target)


def llvm_text(launch: Launch, site: Site | None, target: ir.Target, stages: Stages | None) -> str:
    return _to_llvm(launch.nest, schedule(launch, site)[0], target, stages)[1].text


class Ptx(NamedTuple):
    text: str
    params: list[str]
    failures: list[ir.Failure]


def _compile(nest: Nest, threading: Threading, target: ir.Target) -> Ptx:
    procedure, module = _to_llvm(nest, threading, target)
    text = emit(module.text, target, assembly=True).decode()
    return Ptx(text, [param.name for param in procedure.params[2:]], module.failures)


@functools.lru_cache(maxsize=_KERNELS_KEPT)
def load(nest: Nest, threading: Threading, target: ir.Target, gpu: Gpu) -> tuple[Ptx, Function]:
    key = nest.digest and fingerprint((nest.digest, threading, target), lowered=True)
    with compile_lock:
        ptx = cache.remembered(lambda: key, functools.partial(_compile, nest, threading, target))
    return ptx, Function(gpu, ptx.text, codegen.KERNEL_NAME)
