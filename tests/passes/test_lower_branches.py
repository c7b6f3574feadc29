import numpy as np
import pytest

from anyfold import formats, ir  # noqa: F401 (formats registers the fixed-point names)
from anyfold.interpreter import interpret
from anyfold.ops.reductions import reduce
from anyfold.reducers import Reducer, Tile
from tests.passes.front import lower, run, size


def nonzero(x):
    return ir.check(x != 0, ZeroDivisionError, "zero", x)


def assert_fails(program, *args, error=ZeroDivisionError):
    with pytest.raises(error):
        interpret(lower(program, *args), *args)


def test_a_check_fires_only_in_the_taken_arm():
    program = ir.function(lambda a, b, x: ir.if_else(a, ir.if_else(b, 1, nonzero(x)), 2))
    assert [run(program, a, b, 0) for a, b in [(True, True), (False, True), (False, False)]] == [
        1,
        2,
        2,
    ]
    assert_fails(program, True, False, 0)


def test_a_shared_check_fires_if_any_of_its_users_is_taken():
    def body(a, b, x):
        checked = nonzero(x)
        return ir.if_else(a, checked, 1) + ir.if_else(b, checked + 1, 1)

    program = ir.function(body)
    assert run(program, False, False, 0) == 2
    assert_fails(program, True, False, 0)
    assert_fails(program, False, True, 0)


def test_a_check_may_decide_the_branch_that_it_is_in():
    def body(a, x):
        checked = nonzero(x)
        return ir.if_else(a, ir.if_else(checked > 1, checked, 1), 2)

    assert run(ir.function(body), False, 0) == 2
    assert_fails(ir.function(body), True, 0)


def test_a_check_in_an_untaken_clause_does_not_fire():
    def body(x):
        option = ir.if_else(x > 0, ir.Option.some(x), ir.Option.none())
        return ir.match(option, {ir.Option.some: nonzero, "_": lambda: 9})

    assert run(ir.function(body), 0) == 9


def test_an_untaken_reduction_may_be_empty():
    program = ir.function(lambda x: ir.if_else(reduce("sum", x) > 0, reduce("max", x), -1))
    assert run(program, np.zeros(0)) == -1


TOTAL = Reducer("total", identity=0, lift=nonzero, combine=lambda a, b: a + b)


@pytest.mark.parametrize(
    "reducer",
    [
        TOTAL,
        Reducer("pairs", identity=0, combine=lambda a, b: a + nonzero(b), order="pairwise"),
        Reducer("tiled", identity=0, combine=TOTAL.combine, tile=Tile(2, lambda r: r.state(TOTAL))),
    ],
)
def test_a_check_inside_an_untaken_reduction_does_not_fire(reducer):
    program = ir.function(lambda c, x: ir.if_else(c, reduce(reducer, x), -1))
    assert run(program, False, np.arange(5)) == -1
    assert run(program, True, np.arange(1, 5)) == 10
    assert_fails(program, True, np.arange(5))


def test_an_untaken_cast_may_meet_a_nan():
    def body(c, x):
        return ir.if_else(c, x.astype("fixed_i4f4").astype("float64"), 0)

    assert run(ir.function(body), False, np.nan) == 0
    assert run(ir.function(body), True, 1.3) == 1.3125
    assert_fails(ir.function(body), True, np.nan, error=ValueError)


def test_chained_branches_stay_linear():
    def body(x):
        value = nonzero(x)
        for step in range(200):
            value = ir.if_else(value > step, value - 1, nonzero(value + 2))
        return value

    assert size(lower(ir.function(body), 1)) < 200 * 30
