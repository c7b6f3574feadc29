"""Completes a Target that names only a processor."""

from __future__ import annotations

from anyfold.backend.machine import host_target
from anyfold.backend.nvptx import gpu_target
from anyfold.ir.target import Target

# LLVM cannot be asked what a processor has, so these are the levels of the x86-64 ABI.
_V2 = frozenset({"popcnt", "sse3", "ssse3", "sse4.1", "sse4.2"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_PROCESSORS = {
    _V2: ("x86-64-v2", "nehalem", "sandybridge"),
    _V3: ("x86-64-v3", "haswell", "skylake", "alderlake", "znver1", "znver2", "znver3"),
    _V4: ("x86-64-v4", "skylake-avx512", "cascadelake"),
    _V4 | {"avx512vbmi"}: ("icelake-server", "sapphirerapids", "znver4", "znver5"),
}


def complete(target: Target) -> Target:
    """Fill in a target whose triple is "llvm", for this machine's, or "cuda"."""
    if target.is_gpu or target.triple.startswith(("cuda", "nvptx")) or target.cpu.startswith("sm_"):
        return gpu_target(target.cpu)
    if target.triple != "llvm":
        return target
    implied = next((has for has, cpus in _PROCESSORS.items() if target.cpu in cpus), frozenset())
    return Target(host_target().triple, target.cpu, target.features | implied)
