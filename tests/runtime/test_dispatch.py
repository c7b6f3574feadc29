import doctest
import enum
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anyfold import dtypes
from anyfold.runtime import dispatch
from anyfold.runtime.dispatch import Dispatcher


class Device(enum.StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def is_whole(value):
    return type(value) is int


def echo(*keys):
    return lambda *arguments, **keywords: (keys, arguments, keywords)


def test_the_docstring_is_true():
    assert doctest.testmod(dispatch) == (0, 3)


def test_keys_come_first_and_the_rest_is_passed_on():
    dispatcher = Dispatcher("copy", echo, dtypes.FLOATS, Device, is_whole)
    keys, arguments, keywords = dispatcher("FP32", "cuda", 3, "a", self="b")
    assert keys == (dtypes.float32, Device.CUDA, 3)
    assert keys[1] is Device.CUDA
    assert (arguments, keywords) == (("a",), {"self": "b"})


@pytest.mark.parametrize("allowed", [dtypes.FLOATS, [dtypes.float16], {np.float16, "float32"}])
def test_all_spellings_of_a_dtype_share_one_specialisation(allowed):
    dispatcher = Dispatcher("copy", echo, allowed)
    spellings = [dtypes.float16, "half", "FP16", np.float16, np.dtype("f2")]
    assert len({dispatcher.lookup(spelling) for spelling in spellings}) == 1


@pytest.mark.parametrize(
    ("allowed", "key", "message"),
    [
        (dtypes.INTEGERS, "FP32", "float32; it allows integers"),
        (dtypes.INTEGERS, "nonsense", "'nonsense'; it allows integers"),
        ([dtypes.int8, dtypes.bool_], dtypes.string, "string; it allows int8, bool"),
        (Device, "tpu", "'tpu'; it allows Device.CPU, Device.CUDA"),
        ({"b", "a"}, ["a"], "['a']; it allows 'a', 'b'"),
        (is_whole, 1.5, "1.5; it allows values that pass is_whole"),
        ([], 1, "1; it allows nothing"),
    ],
)
def test_a_miss_names_the_value_the_context_and_what_is_allowed(allowed, key, message):
    with pytest.raises(TypeError) as caught:
        Dispatcher("copy", echo, allowed)(key)
    assert str(caught.value) == f"copy does not support {message}"


def test_a_miss_says_which_key():
    dispatcher = Dispatcher("copy", echo, Device, Device)
    with pytest.raises(TypeError, match="'tpu' as key 2"):
        dispatcher("cpu", "tpu")
    with pytest.raises(TypeError, match="takes 2 key"):
        dispatcher("cpu")


def test_an_equal_key_of_another_type_is_checked_afresh():
    dispatcher = Dispatcher("copy", echo, is_whole)
    dispatcher(1)
    with pytest.raises(TypeError, match=r"1\.0"):
        dispatcher(1.0)


@pytest.mark.parametrize("allowed", ["float32", dtypes.float32, 3])
def test_a_single_value_is_not_an_allow_list(allowed):
    with pytest.raises(TypeError, match="expected a collection"):
        Dispatcher("copy", echo, allowed)


def test_the_cache_is_bounded_and_can_be_cleared():
    dispatcher = Dispatcher("copy", echo, is_whole, capacity=2)
    first, second, _ = map(dispatcher.lookup, range(3))
    assert dispatcher.lookup(1) is second
    assert dispatcher.lookup(0) is not first
    kept = dispatcher.lookup(0)
    dispatcher.clear()
    assert dispatcher.lookup(0) is not kept


def test_a_failed_build_is_tried_again():
    builds = iter([lambda: {}["missing"], echo])
    dispatcher = Dispatcher("copy", lambda key: next(builds)(), is_whole)
    with pytest.raises(KeyError, match="missing"):
        dispatcher(1)
    assert dispatcher(1) == ((), (), {})


def test_a_build_may_use_its_own_dispatcher():
    def build(n):
        value = n * factorial(n - 1) if n else 1
        return lambda: value

    factorial = Dispatcher("factorial", build, range(10))
    assert factorial(5) == 120


def test_racing_threads_build_once():
    def build(key):
        threading.Event().wait(0.01)  # lets the others catch up
        return echo(key)

    dispatcher = Dispatcher("copy", build, is_whole)
    with ThreadPoolExecutor(4) as executor:
        assert len(set(executor.map(dispatcher.lookup, [1] * 4))) == 1
