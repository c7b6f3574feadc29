"""Processors other than the one that runs the tests."""

import contextlib
from unittest import mock

import llvmlite.binding as llvm

from anyfold import Target, host_target

_BASELINE = frozenset({"64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2"})
_SSE4 = _BASELINE | {"cx16", "popcnt", "sahf", "sse3", "ssse3", "sse4.1", "sse4.2"}
_AVX2 = _SSE4 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}

X86_LEVELS = {
    "generic": ("x86-64", _BASELINE),
    "sse4": ("x86-64-v2", _SSE4),
    "avx2": ("x86-64-v3", _AVX2),
}

PLATFORMS = {
    "linux-x86-64": Target("x86_64-unknown-linux-gnu", *X86_LEVELS["generic"]),
    "linux-arm": Target("aarch64-unknown-linux-gnu", "generic", {"neon"}),
    "macos-arm": Target("arm64-apple-macosx13.0", "apple-m1", {"neon", "fullfp16"}),
    "windows-x86-64": Target("x86_64-pc-windows-msvc", *X86_LEVELS["avx2"]),
}


def can_run(cpu):
    return X86_LEVELS[cpu][1] <= host_target().features


@contextlib.contextmanager
def pretending(cpu):
    """Take the host for this level of x86-64, or for itself if that is None."""
    with contextlib.ExitStack() as stack:
        if cpu is not None:
            name, features = X86_LEVELS[cpu]
            answers = {
                "get_host_cpu_name": lambda: name,
                "get_host_cpu_features": lambda: dict.fromkeys(features, True),
            }
            stack.callback(host_target.cache_clear)
            stack.enter_context(mock.patch.multiple(llvm, **answers))
            host_target.cache_clear()
        yield
