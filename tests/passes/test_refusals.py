"""Large programs either go through in linear time, or are refused: they never exhaust the stack."""

import pytest

from anyfold import ir
from anyfold.ir import limits
from anyfold.ir.scopes import ScopedFunctor
from tests.passes.front import lower, size


def operations(x, length):
    for _ in range(length):
        x = x * x
    return x


def lets(x, length):
    names = [ir.Var("v") for _ in range(length)]
    body = sum(names, x)  # every name is live to the end
    for name, earlier in zip(names[::-1], [x, *names][-2::-1], strict=True):
        body = ir.Let(name, earlier + 1, body)
    return body


def closures(x, length):
    for _ in range(length):
        x = ir.function(lambda v, captured=x: v + captured, None)(x)
    return x


def writes(x, length):
    def body(cell):
        step = ir.if_else(ir.read(cell) > 0, ir.write(cell, ir.read(cell) - 1), ())
        return ir.sequence(*[step] * length, ir.read(cell))

    return ir.ref(x, body)


@pytest.mark.parametrize("build", [operations, lets, closures, writes])
def test_work_grows_linearly(build, monkeypatch):
    calls, original = [], ScopedFunctor.__call__
    monkeypatch.setattr(ScopedFunctor, "__call__", lambda *a: calls.append(0) or original(*a))

    def work(length):
        calls.clear()
        return size(lower(ir.function(lambda x: build(x, length)), 1.0)) + len(calls)

    assert work(600) < 11 * work(60)


def test_a_deep_program_is_refused():
    with pytest.raises(ir.LimitError, match="nests more than 10,000"):
        lower(ir.function(lambda x: operations(x, limits.MAX_DEPTH)), 1.0)


def test_exponential_inlining_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SIZE", 5000)
    function = ir.function(lambda v: v + 1)
    for _ in range(60):
        function = ir.function(lambda v, inner=function: inner(inner(v)), None)
    with pytest.raises(ir.LimitError, match="nodes once its calls are inlined"):
        lower(function, 1)


def test_endless_recursion_through_a_reference_is_refused():
    def body(cell):
        again = ir.function(lambda v: ir.read(cell)(v), "int64")
        return ir.sequence(ir.write(cell, again), again(1))

    with pytest.raises(ir.LimitError):
        lower(ir.function(lambda x: ir.ref(ir.function(lambda v: v, "int64"), body)), 1)


def test_endless_specialisation_is_refused():
    apply_to_itself = ir.function(lambda f: f(f))
    with pytest.raises((ir.LimitError, ir.IRTypeError)):
        lower(ir.function(lambda x: apply_to_itself(apply_to_itself)), 1)


def test_an_exponential_type_is_refused():
    pair = ir.function(lambda v: (v, v))
    with pytest.raises(ir.LimitError, match="a type may have at most"):
        value = ir.const(1)
        for _ in range(60):
            value = pair(value)
