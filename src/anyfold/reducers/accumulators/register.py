"""One format with its rounding: what a fold holds its total in, and how it takes a step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from attrs import evolve, frozen

from anyfold import datatype, ir
from anyfold.datatype import Mode, registry
from anyfold.datatype.keys import Operation
from anyfold.dtypes import DataType
from anyfold.ir import Expr, Overflow, Rounding
from anyfold.reducers.accumulators.arithmetic import Number, Term, holder_of, round_sum
from anyfold.reducers.random import random_bits

_INITIAL_DRAW, INITIAL_STEP_DRAW, LAST_DRAW = -1, -2, -3

TermOf: TypeAlias = Callable[[Sequence[Expr], Expr], Term]
"""Makes a term of a reducer's operands and their index."""


@frozen(slots=False, eq=False)
class Register:
    """Adds, or else `multiplies`, and rounds to `dtype`.

    Stochastic rounding draws on the `seed`, the index of the `output`, and a number for each
    rounding: 2i for term i, 2i + 1 for the step that takes it in, and negative ones for the ends.
    """

    dtype: DataType
    rounding: Rounding | None = None
    overflow: Overflow | None = None
    multiplies: bool = False
    seed: int | None = None
    output: Expr | None = None

    @property
    def is_stochastic(self) -> bool:
        return self.rounding is Rounding.STOCHASTIC

    def at(self, operands: Sequence[Expr]) -> Register:
        """This register inside a reducer, whose last operand is the output's index if need be."""
        return evolve(self, output=operands[-1]) if self.is_stochastic else self

    def mode(self, draw: Expr | int) -> Mode:
        if not self.is_stochastic:
            return Mode(self.rounding, self.overflow)
        assert self.output is not None
        bits = random_bits(self.seed, self.output, ir.as_expr(draw))
        return Mode(self.rounding, self.overflow, bits)

    def _has(self, name: str, *others: DataType) -> bool:
        return registry.has_rule(Operation(name, (self.dtype, *others)))

    def require_step(self) -> None:
        """Where the format has no encode, have the error name the key of the step too."""
        if self.dtype.is_custom and not any(map(registry.has_rule, registry.encodes(self.dtype))):
            total = ir.reinterpret(ir.const(0, self.dtype.storage), self.dtype)
            datatype.evaluate(total * total if self.multiplies else total + total)

    def uses_own(self, name: str) -> bool:
        """Whether the format's registered operation, "Add" or "Mul", does the work."""
        return self.rounding is None and self.overflow is None and self._has(name)

    @functools.cached_property
    def is_decoded(self) -> bool:
        """Whether totals stay decoded between steps, because rounding them needs no codes."""
        if self.uses_own("Add") or self.uses_own("Mul"):
            return False
        return not self.dtype.is_custom or self._has("Round", holder_of(self.dtype))

    @property
    def keeps_nan(self) -> bool:
        """Whether a total is sure to stay NaN once it is."""
        return self.is_decoded and self.dtype.limits.has_nan

    @property
    def held_as(self) -> DataType:
        return holder_of(self.dtype) if self.is_decoded else self.dtype

    @property
    def neutral(self) -> Expr:
        """The decoded total that leaves any term unchanged, even a zero of either sign."""
        zero = 0.0 if self.rounding is Rounding.DOWN else -0.0
        return ir.const(1 if self.multiplies else zero, holder_of(self.dtype))

    def holds(self, term: Term) -> bool:
        return len(term) == 1 and term[0].format is self.dtype

    def round(self, term: Term, draw: Expr | int) -> Number:
        """`term` in this format."""
        if self.holds(term) and self.overflow is None:
            return term[0]
        if len(term) == 2 and self._is_own("Mul", term):
            return Number.of(term[0].value.astype(self.dtype) * term[1].value.astype(self.dtype))
        return Number.of(round_sum([term], self.dtype, self.mode(draw)))

    def hold(self, term: Term, draw: Expr | int) -> Number:
        """`term` in this format, as a total is held."""
        return Number.of(self.round(term, draw).value.astype(self.held_as), self.dtype)

    def begin(self, initial: Expr) -> Number:
        return self.hold([Number.of(initial)], _INITIAL_DRAW)

    def step(self, a: Term, b: Term, draw: Expr | int) -> Expr:
        """The sum or product of two terms, as a total is held."""
        if self.multiplies:
            total = self.round([*a, *b], draw).value
        elif len(a) == len(b) == 1 and self._is_own("Add", [*a, *b]):
            total = a[0].value.astype(self.dtype) + b[0].value.astype(self.dtype)
        else:
            total = round_sum([a, b], self.dtype, self.mode(draw))
        return total.astype(self.held_as)

    def _is_own(self, name: str, numbers: Term) -> bool:
        return self.uses_own(name) and all(number.format is self.dtype for number in numbers)
