"""Reductions as values, and the built-in ones."""

from anyfold.reducers.compose import of, then, tiled, together
from anyfold.reducers.reducer import Reducer, Retry, Tile
from anyfold.reducers.trace import Run

__all__ = ["Reducer", "Retry", "Run", "Tile", "of", "then", "tiled", "together"]
