"""A format is replaced while another thread is in the middle of working with its old meaning."""

import contextlib
import sys
import threading

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype, ir

CODES = np.uint8([1, 2, 3])


def define(name, step):
    datatype.register(name, 2, replace=True)
    datatype.lowering(f"llvm.Cast.float32.{name}")(lambda code: code.astype("float32") * step)


@contextlib.contextmanager
def paused(work, function_name):
    """Run `work` in another thread, and hold it as it first leaves a function of that name."""
    reached, resume = threading.Event(), threading.Event()

    def watch(frame, event, result):
        if event == "return" and frame.f_code.co_name == function_name:
            sys.setprofile(None)
            reached.set()
            resume.wait(60)

    def run():
        sys.setprofile(watch)
        work()

    (thread := threading.Thread(target=run)).start()
    assert reached.wait(60)
    try:
        yield
    finally:
        resume.set()
        thread.join()


def limits(x):
    return x.dtype.max


def lowered(x):
    return float(datatype.evaluate(ir.reinterpret(ir.const(3, "uint8"), x.dtype).astype("float32")))


def largest(x):
    return af.max(x, dtype="float32")


@pytest.mark.parametrize(
    ("use", "place"),
    [
        (limits, "decode_all"),
        (limits, "measure_limits"),
        (lowered, "_make_template"),
        *((largest, place) for place in ("_make_template", "_variant", "_runner", "prepare")),
        (af.jit(largest), "_runner"),
    ],
)
def test_later_uses_have_the_new_meaning(name, use, place):
    define(name, 1.0)
    x = af.from_bits(CODES, name)
    with paused(lambda: use(x), place):
        define(name, 5.0)
    assert use(x) == use(x) == 15


def test_a_call_between_the_clearing_of_two_caches_leaves_nothing_stale(name, monkeypatch):
    define(name, 1.0)
    x = af.from_bits(CODES, name)
    assert largest(x) == 3
    listeners = datatype.revisions._listeners
    mixed = [each for clear in reversed(listeners) for each in (clear, lambda: largest(x))]
    monkeypatch.setattr(datatype.revisions, "_listeners", mixed)
    datatype.lowering(f"llvm.Cast.float32.{name}", replace=True)(
        lambda code: code.astype("float32") * 5
    )
    assert largest(x) == 15
