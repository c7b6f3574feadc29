"""On a real GPU, through PyTorch and CuPy: pytest tests/cuda/test_hardware.py"""

import shutil

import numpy as np
import pytest

import anyfold as af
from tests.cuda import cases
from tests.cuda.cases import CASES

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no NVIDIA driver")


@pytest.fixture(params=["torch", "cupy"])
def library(request):
    pytest.importorskip("cuda.bindings")
    module = pytest.importorskip(request.param)
    if not module.cuda.is_available():
        pytest.skip(f"{request.param} sees no GPU")
    return module


@pytest.fixture
def upload(library):
    if library.__name__ == "cupy":
        return library.asarray
    return lambda x: library.from_numpy(np.array(x)).cuda()


@pytest.mark.parametrize("name", CASES)
def test_results_agree_with_the_cpu(name, upload):
    cases.check(CASES[name], upload)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_the_conversion_instructions_round_as_the_cpu_does(dtype, upload):
    cases.check_conversions(dtype, upload)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact(dtype, upload):
    cases.check_remainders(dtype, upload)


def test_over_wide_shifts_are_defined(upload):
    cases.check_shifts(upload)


@pytest.mark.parametrize("across", [False, True])
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", ["sum", "norm2", "var", "logsumexp"])
def test_the_error_bounds_hold(name, dtype, across, upload):
    cases.check_bounds(name, dtype, 4100, upload, across=across)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("name", ["sum", "argmax", "var"])
def test_large_arrays_give_the_same_bits_in_every_run(name, axis, upload):
    x = cases.make("float32", (4099, 8200))
    on_gpu = upload(x)
    first, *others = (af.reduce(name, on_gpu, axis) for _ in range(5))
    cases.assert_agree(first, af.reduce(name, x, axis), 2 * cases.ULP)
    assert all(bool((first == other).all()) for other in others)


def test_counts_go_past_32_bits(library, upload):
    ones = library.broadcast_to(upload(np.ones(1, np.float32)), (2**32 + 8,))
    assert float(af.sum(ones, dtype="float64")) == 2**32 + 8


def test_failures_are_raised_and_retries_are_run(upload):
    with pytest.raises(OverflowError):
        af.sum(upload(np.int64([2**62, 2**62])))
    assert float(af.norm2(upload(np.float64([3, 4]) * 2.0**600))) == 5 * 2.0**600


def test_work_is_queued_behind_the_callers(library, upload):
    x, is_cupy = upload(np.zeros(1 << 26, np.float32)), library.__name__ == "cupy"
    af.max(x)  # compiled now, so that the call below does not give the stream time to drain
    library.cuda.Device().synchronize() if is_cupy else library.cuda.synchronize()
    with library.cuda.Stream(non_blocking=True) if is_cupy else library.cuda.Stream():
        for _ in range(100):
            x += 1
        assert float(af.max(x)) == 100
