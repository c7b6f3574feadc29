"""Kernels for other processors and systems compile, and call nothing that a process may lack."""

import re

import ml_dtypes
import numpy as np
import pytest

import anyfold as af
from anyfold import ir
from anyfold.backend.machine import emit
from anyfold.runtime import launcher, recall, scheduler
from anyfold.runtime.routine import module_text
from tests.processors import PLATFORMS

# Every C library has these, and every Windows process has __chkstk. The helpers for float16 and
# int128 are in the compiler's own library instead.
C_LIBRARY = re.compile(r"mem(cpy|set|move)|bzero|_chkstk|(floor|ceil|trunc|rint|fma|fmod)f?")
CALL = re.compile(r"^\s+(?:callq?|jmp|bl?)\s+_?([A-Za-z_][\w.$]*)", re.MULTILINE)


def conversions(x):
    wide = x.astype("float64")
    formats = ("float16", "bfloat16", "float8_e4m3fn", "uint64", "posit16")
    return (*(wide.astype(each) for each in formats), x * x, x.astype("uint64").astype("float32"))


def arithmetic(x):
    whole = x.astype("int64")
    roundings = ir.floor(x) + ir.ceil(x) + ir.trunc(x) + ir.rint(x)
    return ir.fma(x, x, roundings) % x, ir.exp(x) + ir.log(x), whole // (whole + 3), ir.clz(whole)


PROGRAMS = [
    (conversions, "float16"),
    (arithmetic, "float32"),
    (lambda x: af.reduce(("mean", "prod"), x, 1), "int64"),
    (lambda x: af.reduce(("argmax", "norm2"), x, 0), ml_dtypes.float4_e2m1fn),
]


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize(("function", "dtype"), PROGRAMS)
def test_kernels_need_no_helper(platform, function, dtype):
    kernel = af.jit(function, target=PLATFORMS[platform]).specialize(np.ones((30, 30), dtype))
    called = {name for name in CALL.findall(kernel.assembly) if not name.startswith("LBB")}
    assert {name for name in called if not C_LIBRARY.fullmatch(name)} == set()


@pytest.mark.parametrize("target", PLATFORMS.values(), ids=PLATFORMS)
def test_the_runtime_compiles_and_sets_the_float_mode(target):
    routines = [*launcher.write_launcher(target), *recall.write_recall(target)]
    routines += scheduler.Scheduler(target).routines()
    assembly = emit(module_text(*routines), target, assembly=True, optimize=False).lower()
    assert (b"fpcr" if target.is_arm else b"ldmxcsr") in assembly
