from anyfold import ir
from anyfold.passes.sink_views import sink_views
from tests.passes.front import size, tensor

MATRIX, ROW = tensor("n", "m"), tensor("m")


def viewed(function):
    """The classes of what the program's views look at, once they have sunk."""
    nodes = ir.walk(sink_views(function))
    return {type(node.value) for node in nodes if isinstance(node, ir.View)}


def test_views_sink_to_the_arguments():
    program = ir.function(lambda x, y: ir.exp(x * y + 1).T[1:], MATRIX, ROW)
    assert viewed(program) == {ir.Var, ir.Rearrange}


def test_transposes_cancel():
    program = ir.function(lambda x: (x.T + 1).T, MATRIX)
    assert ir.structural_equal(sink_views(program), ir.function(lambda x: x + 1, MATRIX))


def test_a_reshape_stops_at_a_broadcast():
    program = ir.function(lambda x, y: ir.exp(x * y).reshape(-1), MATRIX, ROW)
    assert viewed(program) == {ir.Mul}


def test_a_chain_of_stencils_stays_linear():
    def smooth(x, steps):
        for _ in range(steps):
            x = x[1:] + x[:-1]
        return x

    short, long = (sink_views(ir.function(lambda x, n=n: smooth(x, n), ROW)) for n in (20, 200))
    assert size(long) < 12 * size(short)
