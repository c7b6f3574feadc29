import numpy as np
import pytest

from anyfold import ir
from tests.passes.front import lower, run, size


def bump(cell, amount=1):
    return ir.write(cell, ir.read(cell) + amount)


def with_cell(body):
    return ir.function(lambda x: ir.ref(x, body))


def test_a_read_sees_the_writes_before_it():
    def body(cell):
        now = ir.read(cell)
        return ir.let(now, lambda before: ir.sequence(bump(cell), (before, now)))

    assert run(with_cell(body), 5) == (5, 6)


def test_a_shared_effect_happens_each_time_it_is_reached():
    assert run(with_cell(lambda cell: ir.sequence(*[bump(cell)] * 3, ir.read(cell))), 5) == 8


def test_each_call_makes_its_own_cells():
    def counter(cell):
        return ir.Function([], ir.sequence(bump(cell), ir.read(cell)))

    new = ir.Function([], ir.ref(0, counter))()

    def body(a, b):
        return ir.sequence(a(), a(), ir.let(a(), lambda n: ir.let(b(), lambda m: (n, m))))

    program = ir.function(lambda x: ir.let(new, lambda a: ir.let(new, lambda b: body(a, b))))
    assert run(program, 0) == (3, 1)


@pytest.mark.parametrize(("start", "expected"), [(1, 11), (-1, -1), (-5, 0)])
def test_only_the_taken_arm_writes(start, expected):
    def body(cell):
        reset = ir.if_else(ir.read(cell) < -2, ir.write(cell, 0), ())
        return ir.sequence(ir.if_else(ir.read(cell) > 0, bump(cell, 10), reset), ir.read(cell))

    assert run(with_cell(body), start) == expected


@pytest.mark.parametrize(("start", "expected"), [(1, (11, 0, 11)), (-1, (-1, 10, 10))])
def test_a_reference_may_be_chosen_at_run_time(start, expected):
    def body(a, b):
        chosen = ir.if_else(ir.read(a) > 0, a, b)
        return ir.let(chosen, lambda c: ir.sequence(bump(c, 10), tuple(map(ir.read, (a, b, c)))))

    assert run(with_cell(lambda a: ir.ref(0, lambda b: body(a, b))), start) == expected


def test_a_function_may_write_to_its_argument():
    add_to = ir.function(bump)
    program = with_cell(lambda cell: ir.sequence(add_to(cell, ir.read(cell)), ir.read(cell)))
    assert run(program, np.arange(3.0)).tolist() == [0, 2, 4]


def test_an_operand_may_write_only_its_own_cells():
    own = with_cell(lambda cell: ir.sequence(bump(cell), ir.read(cell)))
    assert run(ir.function(lambda x: own(x) * own(x)), 2) == 9
    with pytest.raises(ir.IRTypeError, match=r"name its value with ir\.let"):
        lower(with_cell(lambda cell: ir.sequence(bump(cell), 1) + ir.read(cell)), 2)


def test_shared_reads_stay_shared():
    def body(cell):
        value = ir.read(cell)
        for _ in range(100):
            value = value * value
        return value

    assert size(lower(with_cell(body), 1.0)) < 110


def test_a_shared_value_that_reads_a_cell_is_computed_once_between_writes():
    def body(cell):
        value = ir.read(cell)
        for _ in range(100):
            value = ir.maximum(value, value)
        return ir.sequence(ir.write(cell, value + 1), value)

    assert run(ir.function(lambda x: ir.ref(x, body)), 1) == 2
