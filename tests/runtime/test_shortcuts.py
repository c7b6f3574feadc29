import gc
import itertools
import pickle
import sys
import weakref
from collections import namedtuple

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype
from anyfold.runtime import shortcuts
from anyfold.runtime.launcher import Runner, Step, pack
from anyfold.runtime.shortcuts import Call, Shortcuts
from tests.runtime.kernels import kernel

Pair = namedtuple("Pair", "first second")
HUGE = 2**64, 2**65


class Holder:
    __slots__ = ("content",)

    def __init__(self, content):
        self.content = content


def arrays_in(value):
    if isinstance(value, Holder):
        value = (value.content,)
    if isinstance(value, tuple):
        return [array for part in value for array in arrays_in(part)]
    return [value] if isinstance(value, np.ndarray) else []


def numbering(find=arrays_in):
    """Shortcuts whose calls give the number of the miss that planned them."""
    misses = iter(range(10**6))

    def prepare(*args, **keywords):
        number = next(misses)
        return Call(Runner(pack([]), None, lambda: number), find((*args, *keywords.values())))

    return Shortcuts(prepare, Holder, ["content"])


def distinct_arguments():
    grid = np.zeros((4, 4))
    arrays = [grid, grid.T, grid[:3], grid[None], grid[::-1], grid.view("int64"), np.zeros(())]
    numbers = [0, 1, True, 1.0, -1, -2, int("1000"), *HUGE, None, "a", "b"]
    nests = [(), (1,), ((1,),), (1, 2), Pair(1, 2), ((1,), 2)]
    held = [Holder(grid), Holder(grid.T), (grid,), np.zeros((1,) * 64)]
    return [*((x,) for x in (*arrays, *numbers, *nests, *held)), (), (1, 2), (grid, grid)]


def test_calls_share_a_plan_if_and_only_if_they_are_alike():
    call, expected = numbering().builtin, list(range(len(distinct_arguments())))
    for _ in range(2):
        assert [call(*args) for args in distinct_arguments()] == expected


def test_keywords_are_told_apart_by_name_value_and_order():
    call = numbering().builtin
    for _ in range(2):
        numbers = call(a=1), call(b=1), call(a=2), call("a", 1), call(a=1, b=1), call(b=1, a=1)
        assert numbers == (0, 1, 2, 3, 4, 5)


def test_one_array_under_two_keywords_does_not_fix_their_order():
    a, b = np.arange(4.0).reshape(2, 2), np.eye(2)[::-1].copy()
    for first, second in ((a, a), (a, b), (b, a)):
        np.testing.assert_array_equal(af.matmul(b=second, a=first), first @ second)


def test_calls_that_share_a_bucket_are_all_remembered():
    call, numbers = numbering().builtin, list(range(shortcuts.CAPACITY))
    assert list(map(call, numbers)) == list(map(call, numbers)) == numbers


def test_the_first_call_leaves_a_builtin_its_hash():
    call = Shortcuts(lambda: 1, Holder, ["content"], name="unused").builtin
    known = {call}
    assert call() == call.__call__() == 1 and call in known


def test_a_subclass_of_compiled_can_wrap_its_call():
    class Doubled(af.Compiled):
        def __call__(self, x):
            return 2 * super().__call__(x)

    assert Doubled(lambda x: x + 1)(np.array(3)) == 8


@pytest.mark.parametrize("seed", [np.int64(2), 2**64 + 2])
def test_a_seed_is_not_taken_for_an_equal_scale(seed):
    x = np.linspace(1, 2, 256, dtype="float32")
    for scale in (2, 3):
        got = af.cast(x, "nvfp4", "stochastic", seed=seed, tensor_scale=scale)
        expected = af.cast(x, "nvfp4", "stochastic", seed=np.array(2), tensor_scale=scale)
        np.testing.assert_array_equal(np.asarray(got), np.asarray(expected))


def test_another_librarys_array_may_be_a_keyword():
    torch = pytest.importorskip("torch")
    assert af.sum(np.ones((2, 3)), axis=torch.tensor(1)).tolist() == [3, 3]
    weights = torch.ones(3)
    is_original = af.jit(lambda x, w: x + (w is weights), static="w")
    assert is_original(np.zeros(1), w=weights) == 1


def test_an_array_function_looks_like_any_other():
    assert af.sum.__qualname__ == "sum" and af.sum.__doc__.startswith("The sum.")
    assert all(pickle.loads(pickle.dumps(each)) is each for each in (af.sum, af.cast))
    with pytest.raises(TypeError, match=r"sum\(\) missing"):
        af.sum()


def test_a_hit_runs_on_its_own_arrays():
    def prepare(_, into):
        runner = Runner(pack([Step(kernel("count"), [0, 0], 2, 1)]), None, lambda: None)
        return Call(runner, arrays_in(into))

    table = Shortcuts(prepare, Holder, ["content"])
    counts = np.zeros((3, 2), np.int64)
    for row in (0, 1, 1, 2, 2, 2):
        table.builtin("count", into=Holder(counts[row]))
    assert len(table) == 1 and counts.tolist() == [[1, 1], [2, 2], [3, 3]]


def test_a_hit_may_reorder_its_arrays_and_add_numbers():
    def prepare(a, number, b):
        return Call(lambda *arrays: list(map(float, arrays)), [b, np.array(number), a, b])

    table = Shortcuts(prepare, Holder, ["content"])
    for a, number, b in [(1, 7, 2), (3, 7, 4), (5, 8, 6)]:
        assert table.builtin(np.array(a), number, np.array(b)) == [b, number, a, b]
    assert len(table) == 2


def test_one_entry_serves_every_value_of_a_number_that_is_passed_on():
    def prepare(setting, number):
        return Call(lambda given: (setting, given), [number])

    table = Shortcuts(prepare, Holder, ["content"])
    numbers = [0.5, -0.0, 2, -1, 2**63 - 1, np.float32(3), np.float32(4)]
    for setting, number in itertools.product((1000, 7), numbers):
        assert table.builtin(int(str(setting)), number) == (setting, number)
    assert len(table) == 6


def test_a_number_that_is_both_a_setting_and_an_operand_is_not_generalised():
    x = np.arange(6).reshape(2, 3)
    for axis, initial in ((1, 1), (1, 0), (0, 0), (0, 1), (1, 5), (0, 5)):
        np.testing.assert_array_equal(af.sum(x, axis, initial=initial), x.sum(axis) + initial)


def test_numbers_that_change_from_call_to_call():
    x, out, scale = np.arange(3.0), np.zeros(()), af.jit(lambda x, a, b: x * a + b)
    for a, b in ((2.0, 3.0), (0.0, -1.0), (2, 3), (3, 3), (-1, 2**40), (np.float32(0.5), 1.0)):
        np.testing.assert_array_equal(scale(x, a, b), x * a + b)
        np.testing.assert_array_equal(scale(x, b=b, a=a), x * a + b)
    with pytest.raises(OverflowError):
        scale(x, 2, 2**63)
    for alpha, beta in ((2.0, 1.0), (3.0, 1.0), (4.0, 0.0), (5.0, 2.0)):
        out[...] = 10 if beta else np.nan
        assert af.sum(x, alpha=alpha, beta=beta, out=out) == 3 * alpha + 10 * beta
    for initial in (1, 2, 2**63 + 1):
        assert af.sum(np.ones(2, "uint64"), initial=initial) == initial + 2


@pytest.mark.parametrize("format", ["bfloat16", "mxfp4"])
def test_each_seed_gives_its_own_bits(format):
    x = np.linspace(1, 2, 256, dtype="float32")
    seeds = 1, 2, -1, 2**64 - 1, np.uint64(2**64 - 1), 2**64 + 1, np.int8(2)
    results = [np.asarray(af.cast(x, format, "stochastic", seed=seed)).tolist() for seed in seeds]
    assert list(map(results.index, results)) == [0, 1, 2, 2, 2, 0, 1]


def test_repeated_calls_with_out_see_its_state():
    x, out = np.arange(9.0).reshape(3, 3), np.ones(3)
    for expected in ([7, 25, 43], [13, 49, 85]):
        assert af.sum(x, 1, alpha=2, beta=1, out=out) is out and out.tolist() == expected
    af.sum(x, 1, alpha=2, beta=1, out=x[2])
    assert x[2].tolist() == [12, 31, 50]
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        af.sum(x, 1, alpha=2, beta=1, out=out)


def test_settings_given_as_arrays_are_read_at_every_call():
    x = np.arange(9.0).reshape(3, 3)
    for k in (0, 1, 0):
        np.testing.assert_array_equal(af.sum(x, axis=np.array([k])), x.sum(k))
        assert af.var(x, ddof=np.array(k)) == pytest.approx(x.var(ddof=k))


class Viewer:
    def __array__(self, dtype=None, copy=None):
        return np.array(1.0)


X = np.zeros(3)


@pytest.mark.parametrize(
    ("args", "find"),
    [
        (([1],), arrays_in),
        ((np.ma.zeros(3),), arrays_in),
        ((tuple(range(1000)),), arrays_in),
        ((X, X, 2), lambda args: [X, np.array(2)]),
        ((X,), lambda args: [X.copy()]),
        ((X, np.array(1)), lambda args: [X]),
        ((np.array(1),), lambda args: [args[0].copy()]),
        ((Viewer(),), lambda args: [np.asarray(args[0])]),
        (({"a": X},), arrays_in),
    ],
)
def test_calls_that_the_key_does_not_decide_are_not_remembered(args, find):
    table = numbering(find)
    assert [table.builtin(*args), table.builtin(*args), len(table)] == [0, 1, 0]


def test_other_values_and_errors_pass_through():
    call = Shortcuts(lambda x: 1 / x, Holder, ["content"]).builtin
    assert call(4) == 0.25
    with pytest.raises(ZeroDivisionError):
        call(0)
    with pytest.raises(TypeError, match="Holder"):
        call(Holder.__new__(Holder))


def test_the_table_is_bounded_and_follows_the_registry(monkeypatch):
    monkeypatch.setattr(shortcuts, "CAPACITY", 10)
    table = numbering()
    for number in range(25):
        table.builtin(number)
    assert 0 < len(table) <= 10
    datatype.revisions.announce_change()
    assert len(table) == 0


def test_operands_are_not_kept_and_no_reference_leaks():
    x, name = np.ones(5, "float32"), "".join(["om", "it"])
    tensor = af.cast(x, "posit16")
    watched = x, x.dtype, name, tensor, tensor.arrays, tensor.argument

    def count_references_after(calls):
        for _ in range(calls):
            af.sum(x, nan=name), af.max(tensor), af.sum(x, [0])
        return list(map(sys.getrefcount, watched))

    assert count_references_after(2) == count_references_after(50)
    operand = weakref.ref(x)
    x = watched = None
    gc.collect()
    assert operand() is None


def test_a_call_that_hits_still_retries_and_raises():
    for scale in (1.0, 1.0, 2.0**600):
        assert af.norm2(np.array([3.0, 4.0]) * scale) == 5 * scale
    assert af.sum(np.array([1, 2])) == af.sum(np.array([2, 1])) == 3
    with pytest.raises(OverflowError):
        af.sum(np.array([2**62, 2**62]))
