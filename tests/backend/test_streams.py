from anyfold import dtypes, ir
from anyfold.backend.streams import streams_of
from anyfold.interpreter import Interpreter
from anyfold.ir.writer import Writer, pointer

X = pointer("x", dtypes.float32)
ROW, STRIDE = (ir.Var(name, dtypes.int64) for name in ("row", "stride"))


def loop_that_loads(offset, active=lambda k: None):
    code = Writer()
    with code.loop("k", 0, 100) as k:
        code.load(dtypes.float32, X, offset(k), 16, active(k))
    return code.statements[0]


def value_of(index, values):
    closed = ir.bind(ir.as_expr(index), {var: ir.const(n) for var, n in values.items()})
    return int(Interpreter({}, {}).run(closed))


def test_the_parts_of_an_offset_add_up_to_it():
    loop = loop_that_loads(lambda k: (ROW + k + 3) * STRIDE + (k * 32 + 16 + ROW // 2) * 4)
    ((load, parts),) = streams_of(loop, {X}).items()
    values = {loop.var: 7, ROW: 11, STRIDE: -13}
    assert sum(value_of(part, values) for part in parts) == value_of(load.offset, values)
    assert parts.constant == 64
    assert ir.free_variables(parts.fixed) & values.keys() == {ROW, STRIDE}
    assert ir.free_variables(parts.moving) & values.keys() == {loop.var, STRIDE}


def test_only_a_mask_that_changes_makes_a_tail():
    assert streams_of(loop_that_loads(lambda k: k * 4, lambda k: ROW), {X})
    assert not streams_of(loop_that_loads(lambda k: k * 4, lambda k: ROW - k), {X})


def test_outer_loops_and_loops_over_the_stack_are_not_streams():
    inner = loop_that_loads(lambda k: k * 4)
    assert not streams_of(inner, set())
    assert not streams_of(ir.For(ROW, ir.const(0), STRIDE, 1, ir.Block([inner])), {X})
