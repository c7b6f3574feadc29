"""The order of the passes.

A program is compiled once for its arguments' dtypes and ranks, down to a few Maps. Each Map is
then compiled once for each class of layout that it meets.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from anyfold import ir
from anyfold.passes.bound_fusion import bound_fusion
from anyfold.passes.choose_retries import hope_for_the_best, prepare_for_the_worst
from anyfold.passes.front import FRONT_PASSES
from anyfold.passes.fuse import fuse
from anyfold.passes.lower_datatypes import lower_datatypes
from anyfold.passes.merge_sweeps import merge_sweeps
from anyfold.passes.refusals import require_lowered_size
from anyfold.passes.simplify import simplify
from anyfold.passes.sink_views import sink_views
from anyfold.passes.vectorise import vectorise
from anyfold.passes.verify import verify_kernel, verify_program

Pass: TypeAlias = Callable[[Any], Any]
Stages: TypeAlias = dict[str, Any]


def typing_passes(extra: Iterable[Pass] = ()) -> list[Pass]:
    """Down to plain tensor expressions. Users' passes see those, with every type known."""
    extra = list(extra)
    # A user's pass may bring back what the front passes remove.
    return [*FRONT_PASSES, *extra, *(FRONT_PASSES if extra else ()), verify_program]


def tensor_passes(target: ir.Target, *, careful: bool = False) -> list[Pass]:
    """Down to Maps of native scalar code."""
    return [
        prepare_for_the_worst if careful else hope_for_the_best,  # first: it drops dead branches
        sink_views,  # before fusion, which looks through elementwise operations only
        simplify,  # before fusion, so that a reduction written twice is run once
        bound_fusion,  # after sink_views, which would take its cuts away
        fuse,
        merge_sweeps,  # after fusion, which is what makes sweeps siblings
        functools.partial(lower_datatypes, target=target),  # before loops: costs set vector widths
        require_lowered_size,
        simplify,
    ]


def kernel_passes() -> list[Pass]:
    """From the loops that `lower_to_loops` writes, to what the backend takes."""
    return [vectorise, verify_kernel]


def run_passes(node: Any, passes: Iterable[Pass], stages: Stages | None = None) -> Any:
    """Run `passes` in order. Each one's result is added to `stages`, under its name."""
    for each in passes:
        name = getattr(getattr(each, "func", each), "__name__", type(each).__name__)
        try:
            result = each(node)
        except Exception as error:
            error.add_note(f"(in the pass {name})")
            raise
        if type(result) is not type(node):
            wanted, got = type(node).__name__, type(result).__name__
            raise ir.CompilerError(f"the pass {name} must return a {wanted}, not a {got}")
        node = result
        if stages is not None:
            record(stages, name, node)
    return node


def record(stages: Stages, name: str, node: ir.Node) -> None:
    """Add a stage. A name that comes again gets a number."""
    earlier = sum(key.partition(" ")[0] == name for key in stages)
    stages[f"{name} {earlier + 1}" if earlier else name] = node
