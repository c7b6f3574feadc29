"""Puts an Accumulator together from its parts, and runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from attrs import evolve, frozen

from anyfold import datatype, ir
from anyfold.datatype import Mode
from anyfold.dtypes import DataType, float64, uint32
from anyfold.ir import Expr, Order
from anyfold.reducers.accumulators.arithmetic import Number, Term, cast, round_quotient, round_root
from anyfold.reducers.accumulators.groups import Groups
from anyfold.reducers.accumulators.hopeful_groups import HopefulGroups
from anyfold.reducers.accumulators.model import Accumulator
from anyfold.reducers.accumulators.orders import (
    Folding,
    in_blocks,
    pairwise,
    sequentially,
)
from anyfold.reducers.accumulators.register import LAST_DRAW, Register
from anyfold.reducers.accumulators.shortcuts import shortcut
from anyfold.reducers.results import round_to
from anyfold.reducers.trace import Run

TERMS: dict[str, Callable[..., Term]] = {
    **dict.fromkeys(("sum", "prod", "mean"), lambda x, *_: [x]),
    "norm1": lambda x, *_: [abs(x)],
    "norm2": lambda x, *_: [x, x],
    **dict.fromkeys(("dot", "matmul"), lambda a, b, *_: [a, b]),
}
"""For each operation that takes an accumulator, the exact term that it makes of its operands."""


@frozen
class Emulation:
    """The operation called `name`, in the accumulator `model`."""

    name: str
    model: Accumulator

    def __attrs_post_init__(self) -> None:
        model = self.model
        if self.name == "prod" and model.group is not None:
            raise ValueError("group= and align= describe an adder, and have no meaning for prod")
        # Raise now if a format lacks the mode, even where no step turns out to need it.
        random = ir.const(0, uint32) if model.rounding is ir.Rounding.STOCHASTIC else None
        if not (mode := Mode(model.rounding, model.overflow, random)).is_default:
            for dtype in model.rounded_to:
                datatype.evaluate(cast(ir.const(1.0), dtype, mode))

    def result(self, run: Run, output: Expr, initial: Expr | None, dtype: DataType | None) -> Expr:
        """The result of `run`, in `dtype` if that is given. `output` is each result's index."""
        model, multiplies = self.model, self.name == "prod"
        inner = Register(
            model.dtype, model.rounding, model.overflow, multiplies, model.seed, output
        )
        inner.require_step()
        last = inner if model.block is None else Register(model.result, multiplies=multiplies)
        operands = (*self._harmless(run), output) if inner.is_stochastic else self._harmless(run)
        total = self._total(evolve(run, values=operands), initial, inner, last)
        if initial is None:
            total = _or_empty(total, run.count, last)
        result = dtype or last.dtype
        if self.name not in ("mean", "norm2"):
            return round_to(total.astype(last.dtype), result)

        # The last step rounds straight to another format. An integer one is checked on the way.
        to, mode = result, last.mode(LAST_DRAW)
        if result is not last.dtype:
            to, mode = (result, Mode()) if result.is_float else (float64, Mode(ir.Rounding.ODD))
        number = Number.of(total, last.dtype)
        if self.name == "mean":
            return round_to(round_quotient(number, run.count, to, mode), result)
        return round_to(round_root(number, to, mode), result)

    def _harmless(self, run: Run) -> tuple[Expr, ...]:
        """The operands, with nothing that a format could refuse where they are left out."""
        if run.keep is None or all(dtype.limits.has_nan for dtype in self.model.rounded_to):
            return run.values
        return tuple(ir.where(run.keep, value, ir.const(1, value.dtype)) for value in run.values)

    def _exact_term(self, operands: Sequence[Expr], index: Expr) -> Term:
        return TERMS[self.name](*map(Number.of, operands))

    def _total(self, run: Run, initial: Expr | None, inner: Register, last: Register) -> Expr:
        def total_by(fold: Folding) -> Expr:
            block = self.model.block
            return (fold if block is None else in_blocks(last, block, inner, fold))(run, initial)

        careful, hopeful = self._foldings(run, initial if last is inner else None, inner)
        # A hopeful fold fails by giving NaN, which must reach the end.
        if hopeful is None or not (last is inner or last.keeps_nan):
            return total_by(careful)
        fast = total_by(hopeful)
        return ir.Retry(ir.isnan(fast), fast, total_by(careful))

    def _foldings(
        self, run: Run, initial: Expr | None, register: Register
    ) -> tuple[Folding, Folding | None]:
        """A way to fold that is always right, and maybe a faster one that may fail."""
        model = self.model
        if model.group is not None and model.align is not None:
            groups, hopeful = (
                kind(register, self._exact_term, model.group, model.align)
                for kind in (Groups, HopefulGroups)
            )
            gains = hopeful.work_type(run, initial) is not groups.work_type(run, initial)
            return groups, hopeful if gains and register.keeps_nan else None

        def term_of(operands: Sequence[Expr], index: Expr) -> Term:
            term = self._exact_term(operands, index)
            if isinstance(model.term, str):
                return term
            rounder = evolve(register.at(operands), dtype=model.term or model.dtype)
            return [rounder.round(term, 2 * index)]

        careful = (sequentially if model.order is Order.SEQUENTIAL else pairwise)(register, term_of)
        if model.term not in (None, model.dtype):
            return careful, None
        return careful, shortcut(register, self._exact_term, model.order, run)


def _or_empty(total: Expr, count: Expr, register: Register) -> Expr:
    """`total`; but of no terms +0, or for a product 1, rounded to the format."""
    dtype = register.dtype
    if not register.multiplies and dtype.min > 0 and not dtype.limits.has_nan:
        message = f"the sum of no terms is 0, which {dtype} does not have"
        return ir.check(count > 0, ValueError, message, total)
    nothing = cast(ir.const(float(register.multiplies)), dtype, Mode())
    return ir.where(count > 0, total, nothing.astype(total.dtype))
