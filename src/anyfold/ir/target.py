"""The processor that code is compiled for, as much of it as the passes need to know."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import field, frozen

TARGET_KINDS = ("llvm", "cuda")
CACHE_LINE_BYTES = 64


def _as_features(names: Iterable[str]) -> frozenset[str]:
    return frozenset(names)


@frozen(cache_hash=True)
class Target:
    """A processor, in LLVM's names. `features` lists all that it has, such as "avx2".

    `kind` is the first part of the lowering keys that are tried for it. For `compile` and `jit`,
    a `triple` of "llvm" stands for this machine's, and "cuda" for NVIDIA's.
    """

    triple: str = "llvm"
    cpu: str = "generic"
    features: frozenset[str] = field(default=frozenset(), converter=_as_features)
    kind: str = "llvm"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_gpu(self) -> bool:
        return self.kind == "cuda"

    @property
    def vector_bytes(self) -> int:
        """The width of one vector register."""
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def permute_reach(self) -> int:
        """How many bytes of a table one instruction chooses among; 0 if none does."""
        if "avx512vbmi" in self.features:
            return 128
        return 64 if self.is_arm else 16 if "ssse3" in self.features else 0

    @property
    def has_fma(self) -> bool:
        """Whether one instruction multiplies and adds, with one rounding."""
        return self.is_arm or self.is_gpu or "fma" in self.features

    @property
    def has_ldexp(self) -> bool:
        """Whether one instruction multiplies by any power of two."""
        return self.vector_bytes == 64

    @property
    def converts_float16(self) -> bool:
        """Whether one instruction converts between float16 and float32."""
        return self.is_arm or self.is_gpu or "f16c" in self.features


ANY_TARGET = Target("unknown")
"""A processor with no optional feature. What is lowered for it means the same everywhere."""
