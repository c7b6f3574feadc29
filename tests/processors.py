"""Processors other than the one that runs the tests."""

from anyfold import Target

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
