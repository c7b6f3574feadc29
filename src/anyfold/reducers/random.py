"""Random bits for stochastic rounding, as a pure function of a seed and counters."""

from __future__ import annotations

from anyfold import ir
from anyfold.dtypes import uint32, uint64

# The shifts and multipliers of MurmurHash3's 32-bit finaliser, in which every input bit reaches
# every output bit.
_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))
_GOLDEN_RATIO = 0x9E3779B9  # keeps zero from being a fixed point


def _mix(word: ir.Expr) -> ir.Expr:
    word += _GOLDEN_RATIO
    for shift, multiplier in _ROUNDS:
        word = (word ^ (word >> shift)) * multiplier
    return word ^ (word >> 16)


def random_bits(seed: ir.Expr | int | None, *counters: ir.Expr) -> ir.Expr:
    """A uniform uint32 for each value of the integer `seed` and the int64 `counters`."""
    key = seed if isinstance(seed, ir.Expr) else ir.const((seed or 0) % 2**64, uint64)
    if not key.dtype.is_integer:
        raise TypeError(f"a seed is an integer, not {key.dtype}")
    bits = ir.const(0, uint32)
    for word in (key, *counters):
        word = word.astype(uint64)
        bits = _mix(_mix(bits ^ (word >> 32).astype(uint32)) ^ word.astype(uint32))
    return bits
