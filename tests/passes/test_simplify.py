import pytest

import anyfold as af
from anyfold import ir
from anyfold.passes.simplify import simplify
from tests.passes.front import tensor


def simplified(body, *types):
    return simplify(ir.function(body, *types)).body


def test_constants_fold_and_equal_subexpressions_are_shared():
    result = simplified(lambda x: (x * 1 + (ir.const(2) + 3)) * ((x << 0) + 5), "int64")
    assert str(result) == "%1 = (x + 5)\n(%1 * %1)"


@pytest.mark.parametrize("dtype", ["float32", "posit8"])
@pytest.mark.parametrize(
    "body",
    [
        lambda x: x + 0,
        lambda x: x * 0,
        lambda x: x - x,
        lambda x: x + 1 + 2,
        lambda x: x.astype("float16").astype(x.dtype),
        lambda x: (x + 0.0, x + -0.0),
    ],
)
def test_nothing_that_could_change_a_rounded_result_is_touched(body, dtype):
    program = ir.function(body, dtype)
    assert simplify(program) is program


def test_a_folded_constant_is_rounded_at_each_step():
    assert simplified(lambda: ir.const(2048, "float16") + 1 + 1).value == 2048


def test_a_reduction_that_is_written_twice_is_run_once():
    total, top, again = simplified(lambda x: (af.sum(x), af.max(x), af.sum(x)), tensor("n"))
    assert total is again is not top
