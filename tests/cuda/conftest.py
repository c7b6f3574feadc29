"""The simulated machine: `driver` records what is asked of it, and `cupy` has its arrays."""

import sys

import pytest

from anyfold import datatype
from anyfold.api.gpu import kernels as gpu_kernels
from anyfold.runtime.cuda import driver as real_driver
from tests.cuda import simulated


def forget_gpus():
    datatype.revisions.announce_change()  # which drops every plan
    gpu_kernels.load.cache_clear()
    real_driver.get_gpu.cache_clear()
    real_driver.bindings.cache_clear()


@pytest.fixture(scope="module")
def driver():
    """An H100 and an A100."""
    fake = simulated.Driver([90, 80])
    to_llvm, emit, latest = gpu_kernels._to_llvm, gpu_kernels.emit, []

    def noting_ir(*args):
        latest[:] = procedure, module = to_llvm(*args)
        return procedure, module

    def noting_ptx(*args, **options):
        ptx = emit(*args, **options)
        fake.sources[ptx.decode()] = latest[0], latest[1].failures
        return ptx

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(real_driver, "import_module", {"cuda.bindings.driver": fake}.get)
        patch.setitem(sys.modules, "cupy", simulated.make_cupy(fake))
        patch.setattr(gpu_kernels, "_to_llvm", noting_ir)
        patch.setattr(gpu_kernels, "emit", noting_ptx)
        patch.setattr(gpu_kernels, "fingerprint", lambda *args, **options: None)  # no disk cache
        forget_gpus()
        yield fake
        forget_gpus()


@pytest.fixture
def cupy(driver):
    driver.launches.clear()
    driver.waits.clear()
    driver.runs_ptx = False
    yield sys.modules["cupy"]
    assert not driver.contexts, "a context was left current"
