import numpy as np
import pytest

from anyfold import ir
from anyfold.ir import Option
from anyfold.ops.reductions import reduce
from anyfold.reducers import Reducer, Tile
from tests.passes.front import lower, run

Shape = ir.data_type("Shape", point=(), square=("float64",), box=("float64", "float64"))


def positive(x):
    return ir.if_else(x > 0, Option.some(x), Option.none())


def or_else(option, default):
    return ir.match(option, {Option.some: lambda value: value, Option.none: lambda: default})


def merged(a, b, both=ir.minimum):
    return ir.match(
        (a, b),
        {
            (Option.some, Option.some): lambda x, y: Option.some(both(x, y)),
            (Option.none, ...): lambda other: other,
            (..., "_"): lambda other: other,
        },
    )


@pytest.mark.parametrize(("side", "area"), [(0.0, 0), (3.0, 9), (-3.0, -6)])
def test_each_constructor_takes_its_arm(side, area):
    def body(x):
        shape = ir.if_else(
            x > 0, Shape.square(x), ir.if_else(x < 0, Shape.box(x, 2), Shape.point())
        )
        arms = {Shape.box: lambda w, h: w * h, Shape.square: lambda w: w * w, "_": lambda: 0}
        return ir.match(shape, arms)

    assert run(ir.function(body), side) == area


@pytest.mark.parametrize(("a", "b", "expected"), [(2, 3, 2), (0, 3, 3), (2, 0, 2), (0, 0, -1)])
def test_the_first_clause_that_matches_wins(a, b, expected):
    program = ir.function(lambda x, y: or_else(merged(positive(x), positive(y)), -1))
    assert run(program, a, b) == expected


@pytest.mark.parametrize(("x", "expected"), [(5, 5), (0, -1), (-9, -2)])
def test_data_types_nest(x, expected):
    arms = {Option.some.of(Option.some): lambda v: v, Option.none: lambda: -2, "_": lambda: -1}
    program = ir.function(
        lambda x: ir.match(ir.if_else(x < -5, Option.none(), Option.some(positive(x))), arms)
    )
    assert run(program, x) == expected


@pytest.mark.parametrize(("wanted", "expected"), [(True, [3, 12]), (False, [0, 0])])
def test_a_field_may_be_a_tensor(wanted, expected):
    def body(c, x):
        option = ir.if_else(c, Option.some(x), Option.none())
        return ir.match(option, {Option.some: lambda v: reduce("sum", v, 1), "_": lambda: 0})

    assert run(ir.function(body), wanted, np.arange(6).reshape(2, 3)).tolist() == expected


def test_an_optional_reference_is_refused():
    arms = {Option.some: ir.read, Option.none: lambda: 0}
    program = ir.function(
        lambda x: ir.ref(
            x, lambda r: ir.match(ir.if_else(x > 0, Option.some(r), Option.none()), arms)
        )
    )
    with pytest.raises(ir.IRTypeError, match=r"may or may not hold a Ref"):
        lower(program, 1)


LEAST_POSITIVE = Reducer(
    "least_positive",
    identity=Option.none(),
    lift=positive,
    combine=merged,
    finish=lambda state: or_else(state, -1),
)
ROWS = np.array([[3, -1, 2], [0, -4, 0], [-2, 7, 9]], np.float32)


def test_a_reducers_state_may_be_a_data_type():
    assert run(ir.function(lambda x: reduce(LEAST_POSITIVE, x, 1)), ROWS).tolist() == [2, -1, 7]


def test_such_a_reducer_takes_options_and_company():
    program = ir.function(lambda x: reduce((LEAST_POSITIVE, "max"), x, 0, where=x != 2))
    assert [each.tolist() for each in run(program, ROWS)] == [[3, 7, 9], [3, 7, 9]]


def test_a_data_type_may_be_part_of_a_tiled_state():
    def summarise(run):
        least = run.reduce(LEAST_POSITIVE)
        return positive(least), run.count

    reducer = Reducer(
        "least_and_count",
        identity=(Option.none(), 0),
        lift=lambda v: (positive(v), 1),
        combine=lambda a, b: (merged(a[0], b[0]), a[1] + b[1]),
        finish=lambda state: (or_else(state[0], 0), state[1]),
        tile=Tile(2, summarise),
    )
    results = run(ir.function(lambda x: reduce(reducer, x, 1)), ROWS)
    assert [each.tolist() for each in results] == [[2, 0, 7], [3, 3, 3]]


def test_a_reducer_must_finish_with_numbers():
    unfinished = Reducer("least", identity=Option.none(), lift=positive, combine=merged)
    with pytest.raises(ir.IRTypeError, match="finish must match its state"):
        lower(ir.function(lambda x: reduce(unfinished, x)), ROWS)
