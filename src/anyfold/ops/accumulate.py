"""A reduction in the accumulator that `acc=` asks for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from anyfold import ir
from anyfold.dtypes import DataType
from anyfold.ir.views import rearrange
from anyfold.reducers import Reducer, Run
from anyfold.reducers.accumulators import EXACT, TERMS, Accumulator, Emulation, exact_sum
from anyfold.reducers.results import real_type, total_type

_EXACT_OPERATIONS = ("sum", "mean", "norm1", "dot", "matmul")
_FIRST = Reducer("first", identity=0, combine=lambda a, b: a)


def accumulate(
    name: str, acc: Any, run: Run, *, initial: ir.Expr | None, dtype: DataType | None
) -> ir.Expr:
    """The finished result of the operation called `name` on the one or two operands of `run`."""
    if isinstance(acc, str) and acc == EXACT:
        return _exactly(name, run, initial, dtype)
    emulation = Emulation(name, acc if isinstance(acc, Accumulator) else Accumulator(acc))

    # A fold's start lines up with its operands, so the reduced axes are kept until the end.
    frame: ir.Reduce = run.state(_FIRST, run.index).tuple_value
    every = range(len(frame.space))
    shown = [axis for axis in every if frame.keepdims or axis not in frame.axes]
    if initial is not None and initial.ndim:
        own = shown[len(shown) - initial.ndim :]
        initial = rearrange(initial, [own.index(k) if k in own else None for k in every])
    output = ir.Iota([1 if axis in frame.axes else frame.space[axis] for axis in every])

    def gather(fold: ir.Fold, values: Sequence[ir.Expr], start: Sequence[ir.Expr]) -> ir.Expr:
        return ir.Reduce(fold, values, frame.space, frame.axes, True, start)

    keeping = evolve(run, gather=gather)
    return rearrange(emulation.result(keeping, output, initial, dtype), shown)


def _exactly(name: str, run: Run, initial: ir.Expr | None, dtype: DataType | None) -> ir.Expr:
    if name not in _EXACT_OPERATIONS:
        takers = ", ".join(_EXACT_OPERATIONS)
        raise ValueError(f"acc='exact' has no meaning for {name}; it is for {takers}")
    operands, mean = [value.dtype for value in run.values], name == "mean"
    result = dtype or (real_type if mean else total_type)(*operands)
    total: ir.Expr = run.reduce(
        exact_sum(TERMS[name], operands, result, initial=initial, mean=mean)
    )
    return total
