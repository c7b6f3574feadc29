"""GPU kernels against the CPU: as IR in the reference interpreter, and as PTX."""

import numpy as np
import pytest

import anyfold as af
from tests.cuda import cases
from tests.cuda.cases import CASES
from tests.programs.generator import LARGE_LENGTHS, generate


@pytest.mark.parametrize("name", CASES)
def test_the_ir_agrees_with_the_cpu(name, cupy):
    cases.check(CASES[name], cupy.asarray)


@pytest.mark.parametrize(
    "name",
    ["blocks a row", "outer axis in chunks", "bools", "fp8", "elementwise", "a table", "pairwise"],
)
def test_the_ptx_agrees_with_the_cpu(name, cupy, driver):
    driver.runs_ptx = True
    cases.check(CASES[name], cupy.asarray)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_agree_with_the_cpu(seed, cupy):
    function, args = generate(seed, lengths=LARGE_LENGTHS)
    program = af.compile(function)
    native = [x.astype(x.dtype.newbyteorder("=")) if isinstance(x, np.ndarray) else x for x in args]
    exact, inexact = program(*(cases.to_gpu(x, cupy.asarray) for x in native))
    expected = program(*args)
    cases.assert_agree(exact, expected[0])
    cases.assert_agree(inexact, expected[1], 1e-5)


def test_the_ptx_reports_a_failure_in_any_thread(cupy, driver):
    driver.runs_ptx = True
    x = np.ones(3000, np.float32)
    x[2077] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        af.cast(cupy.asarray(x), "float4_e2m1fn")


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_the_conversion_instructions_round_as_the_cpu_does(dtype, cupy, driver):
    driver.runs_ptx = True
    cases.check_conversions(dtype, cupy.asarray)


def test_the_ptx_has_exact_remainders_and_defined_shifts(cupy, driver):
    driver.runs_ptx = True
    cases.check_shifts(cupy.asarray)
    cases.check_remainders(np.float32, cupy.asarray)


@pytest.mark.parametrize(
    ("name", "dtype", "across"),
    [("sum", "bfloat16", False), ("mean", "float64", True), ("var", "float32", False)],
)
def test_the_error_bounds_hold(name, dtype, across, cupy):
    cases.check_bounds(name, dtype, 276, cupy.asarray, across=across)


@pytest.mark.parametrize(
    ("name", "team", "chunks"),
    [
        ("a thread a row", 1, 1),
        ("part of a warp a row", 4, 1),
        ("a warp a row", 32, 1),
        ("a block a row", 256, 1),
        ("blocks a row", 256, 4),
        ("sequential", 1, 1),
    ],
)
def test_the_shape_chooses_the_schedule(name, team, chunks, cupy, driver):
    cases.check(CASES[name], cupy.asarray)
    arguments = driver.launches[0].arguments
    assert (1 << arguments["team_bits"], arguments["chunks"]) == (team, chunks)
    assert driver.launches[-1].arguments["stage"] == (chunks > 1)


def test_the_bits_depend_on_neither_the_address_nor_the_gpu(cupy, driver):
    x = np.random.default_rng(0).normal(size=9000) * 2.0 ** np.resize(np.arange(-30, 30), 9000)
    shifted = cupy.asarray(np.r_[0, x])[1:]
    with cupy.cuda.Device(1):
        elsewhere = cupy.asarray(x)
    assert len({af.sum(each).get().item() for each in (cupy.asarray(x), shifted, elsewhere)}) == 1
    assert len({launch.ptx for launch in driver.launches}) == 3
