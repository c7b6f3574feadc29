"""The true sum, rounded once.

The sure way is a fixed-point number as long as the formats' whole range, which for float64 is 67
digits. So it comes second. The first keeps the sum in a few float64 words, with a bound on what
they have lost. That is usually nothing, and otherwise too little to change how the sum rounds.
Both give the same bits, and neither depends on the order.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from attrs import evolve

from anyfold import ir
from anyfold.dtypes import DataType, int64
from anyfold.ir import Expr
from anyfold.reducers.accumulators.arithmetic import Number, Term, long_float, multiplied
from anyfold.reducers.accumulators.long_float import DIGIT_BITS, LongFloat, abridged, carried
from anyfold.reducers.accumulators.words import Words, sum_in_words
from anyfold.reducers.compose import of, then, tiled
from anyfold.reducers.integer_sum import Int128, integer_sum
from anyfold.reducers.reducer import Reducer, Retry, State, map_state
from anyfold.reducers.terms import Terms

_CARRY_FREE_RUN = 1 << 30  # an int64 holds the sum of this many digits


def exact_sum(
    make_term: Callable[..., Term],
    operands: Sequence[DataType],
    result: DataType,
    *,
    initial: Expr | None = None,
    mean: bool = False,
) -> Reducer:
    """The sum or `mean` of what `make_term` makes of the operands, rounded once to `result`."""

    def term_of(*values: Expr) -> Term:
        return make_term(*map(Number.of, values))

    def last(total: LongFloat, count: Expr) -> Expr:
        if initial is not None:
            total += long_float([Number.of(initial)])
        return (total.over(count) if mean else total).as_result(result)

    model = term_of(*(ir.Var("x", dtype) for dtype in operands))
    first, *others = multiplied(model)
    if not (others or first.value.dtype.is_float):
        whole = integer_sum(Terms([first.value.dtype]))
        whole = of(lambda *values: multiplied(term_of(*values))[0].value, whole)
        return then(whole, lambda total, count: last(_as_long_float(total), count))
    sure = then(_sum_in_limbs(term_of, model, in_full=initial is not None), last)
    if not result.is_float or not Words.can_hold(model, result):
        return sure

    def settled(words: Words, count: Expr) -> tuple[Expr, Expr]:
        words = words if initial is None else words.plus_number(Number.of(initial))
        return words.rounded(result, count if mean else None)

    return evolve(
        sum_in_words(term_of, model),
        finish=lambda words, count: settled(words, count)[0],
        retry=Retry(lambda words, count: ~settled(words, count)[1], sure),
    )


def _as_long_float(total: Int128) -> LongFloat:
    low, high = ((word & ((1 << DIGIT_BITS) - 1), word >> DIGIT_BITS) for word in total[::-1])
    limbs = [limb.astype(int64) for limb in (*low, *high)]
    return LongFloat.of_limbs(limbs, ir.const(0), ir.const(0.0))


def _sum_in_limbs(term_of: Callable[..., Term], model: Term, *, in_full: bool) -> Reducer:
    """The sum as a LongFloat: `in_full` if more is to be added, and else only enough to round.

    The state is the sum of the shadows, and then the limbs.
    """
    lowest = sum(int(math.log2(number.limits.quantum)) for number in model)
    highest = sum(math.frexp(number.limits.magnitude)[1] for number in model)
    count, unit = math.ceil((highest - lowest) / DIGIT_BITS), ir.const(lowest)

    def lift(*values: Expr) -> State:
        term = long_float(term_of(*values))
        return term.shadow, *term.limbs(unit, count)

    def add(a: State, b: State) -> State:
        return map_state(operator.add, a, b)

    def with_carries(state: State) -> State:
        return state[0], *carried(state[1:])

    def finish(state: State) -> LongFloat:
        every = [*state[1:], ir.const(0)]
        limbs, exponent = (every, unit) if in_full else abridged(every, unit)
        return LongFloat.of_limbs(limbs, exponent, state[0])

    loose = Reducer("sums of digits", identity=(0,) * (count + 1), lift=lift, combine=add)
    whole = Reducer(
        "exact sum",
        identity=(0,) * (count + 2),  # the last limb takes the carries of any count of terms
        lift=lambda *values: (*lift(*values), 0),
        combine=lambda a, b: with_carries(add(a, b)),
        finish=finish,
    )
    return tiled(whole, _CARRY_FREE_RUN, loose, lambda state: (*state, 0))
