"""Accumulators that behave as hardware does, bit for bit, and the one that never rounds."""

from anyfold.reducers.accumulators.emulate import TERMS, Emulation
from anyfold.reducers.accumulators.exact import exact_sum
from anyfold.reducers.accumulators.model import EXACT, Accumulator
from anyfold.reducers.accumulators.tensor_cores import tensor_core

__all__ = ["EXACT", "TERMS", "Accumulator", "Emulation", "exact_sum", "tensor_core"]
