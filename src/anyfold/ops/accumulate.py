"""A reduction in the accumulator that `acc=` asks for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from anyfold import ir
from anyfold.dtypes import DataType
from anyfold.ir.views import rearrange, reshape
from anyfold.reducers import Reducer, Run
from anyfold.reducers.accumulators import EXACT, Accumulator
from anyfold.reducers.accumulators.emulate import TERMS, Emulation
from anyfold.reducers.accumulators.exact import exact_sum
from anyfold.reducers.accumulators.lines import SUBTREE, Line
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
    frame: ir.Reduce = run.state(_FIRST, run.index).tuple_value  # any reduction tells the axes
    every = range(len(frame.space))
    shown = [axis for axis in every if frame.keepdims or axis not in frame.axes]
    output = ir.Iota([1 if axis in frame.axes else frame.space[axis] for axis in every])

    if _suits_a_line(emulation.model, run, frame.space, output.shape):
        keep = None if run.keep is None else reshape(run.keep, -1)
        line = Line.of([reshape(value, -1) for value in run.values], keep)
        result = emulation.result(
            line, output, None if initial is None else reshape(initial), dtype
        )
        return rearrange(result, [None] * len(shown))

    # A fold's start lines up with its operands, so the reduced axes are kept until the end.
    def gather(fold: ir.Fold, values: Sequence[ir.Expr], start: Sequence[ir.Expr]) -> ir.Expr:
        return ir.Reduce(fold, values, frame.space, frame.axes, True, start)

    if initial is not None and initial.ndim:
        own = shown[len(shown) - initial.ndim :]
        initial = rearrange(initial, [own.index(k) if k in own else None for k in every])
    return rearrange(emulation.result(evolve(run, gather=gather), output, initial, dtype), shown)


def _suits_a_line(model: Accumulator, run: Run, space: Sequence[Any], result: ir.Shape) -> bool:
    """Whether there is one result, whose runs can be folded apart and need not know their place."""
    has_runs = model.block is not None or model.order is ir.Order.PAIRWISE
    operands = [each for each in (*run.values, run.keep) if each is not None]
    alike = all(operand.shape == tuple(space) for operand in operands)
    is_single = set(result) == {1} and set(space) != {1}
    if not (has_runs and alike and is_single) or model.rounding is ir.Rounding.STOCHASTIC:
        return False
    # Strides cannot describe runs that begin at different places in an operand's blocks.
    blocks = [node.times for node in ir.walk(ir.Tuple(operands)) if isinstance(node, ir.Repeat)]
    length = model.block or SUBTREE
    return all(length % block == 0 or block % length == 0 for block in blocks)


def _exactly(name: str, run: Run, initial: ir.Expr | None, dtype: DataType | None) -> ir.Expr:
    if name not in _EXACT_OPERATIONS:
        takers = ", ".join(_EXACT_OPERATIONS)
        raise ValueError(f"acc='exact' has no meaning for {name}; it is for {takers}")
    operands, mean = [value.dtype for value in run.values], name == "mean"
    result = dtype or (real_type if mean else total_type)(*operands)
    reducer = exact_sum(TERMS[name], operands, result, initial=initial, mean=mean)
    total: ir.Expr = run.reduce(reducer)
    return total
