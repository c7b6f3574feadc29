"""Runs IR plainly, with NumPy: the reference that compiled code is tested against."""

from anyfold.interpreter.gpu import run_grid
from anyfold.interpreter.kernels import run_kernel
from anyfold.interpreter.language import interpret
from anyfold.interpreter.programs import Interpreter

__all__ = ["Interpreter", "interpret", "run_grid", "run_kernel"]
