"""A reduction in the accumulator that `acc=` asks for."""

from __future__ import annotations

from typing import Any

from anyfold import ir
from anyfold.dtypes import DataType, float64
from anyfold.reducers import Reducer, Run
from anyfold.reducers.accumulators import Accumulator
from anyfold.reducers.results import round_to


def accumulate(
    name: str, acc: Any, run: Run, *, initial: ir.Expr | None, dtype: DataType | None
) -> ir.Expr:
    """The finished result of the operation called `name` on the one or two operands of `run`."""
    model = acc if isinstance(acc, Accumulator) else Accumulator(acc)
    if model != Accumulator(model.dtype) or name not in ("sum", "dot", "matmul"):
        raise NotImplementedError(f"{name} with {model}")
    first, *others = (value.astype(float64) for value in run.values)
    term = (first * others[0] if others else first).astype(model.dtype)
    reducer = Reducer("emulated sum", identity=0, combine=ir.build.add, order="sequential")
    start = () if initial is None else initial.astype(model.dtype)
    return round_to(run.reduce(reducer, term, initial=start), dtype or model.result)
