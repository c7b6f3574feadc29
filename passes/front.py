"""The passes that take a specialised program down to plain tensor expressions."""

from __future__ import annotations

from collections.abc import Callable

from anyfold import ir
from anyfold.passes import refusals
from anyfold.passes.infer_types import infer_types
from anyfold.passes.inline import inline
from anyfold.passes.lower_branches import lower_branches
from anyfold.passes.lower_data_types import lower_data_types
from anyfold.passes.lower_references import lower_references

FRONT_PASSES: tuple[Callable[[ir.Function], ir.Function], ...] = (
    refusals.require_limits,  # before any time is spent
    infer_types,  # the rest need every type, and one instance of a function for each use
    refusals.require_types,
    refusals.require_tensor_results,  # while a data type can still be told from a tuple
    lower_data_types,  # makes Ifs and Lets, so that the next two need not know Match
    lower_references,  # needs the Lets, which put effects in order
    inline,
    lower_branches,  # must see all the users of a Check, across calls and Lets
    refusals.require_limits,  # again, now that calls are inlined
)
