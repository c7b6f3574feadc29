"""Accumulators that behave as hardware does, bit for bit, and the one that never rounds.

`emulate` turns an Accumulator into folds, and `exact` is acc="exact". Both are slow to import, so
only the descriptions are exported here.
"""

from anyfold.reducers.accumulators.model import EXACT, Accumulator
from anyfold.reducers.accumulators.tensor_cores import tensor_core

__all__ = ["EXACT", "Accumulator", "tensor_core"]
