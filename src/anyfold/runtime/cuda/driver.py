"""The few calls of NVIDIA's driver that launching takes, through cuda-bindings.

Work goes into each GPU's primary context, which is the one that PyTorch and CuPy use. Streams and
addresses on a GPU are plain integers.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "update NVIDIA's driver",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "reinstall NVIDIA's driver, or restart after updating it",
}


class CudaError(RuntimeError):
    """The driver is missing, or has refused a call."""


@functools.cache
def bindings() -> Any:
    """The driver's functions, ready for use."""
    try:
        driver = import_module("cuda.bindings.driver")
    except ImportError as error:
        raise ImportError(
            "running on a GPU needs the extra `cuda`: pip install 'anyfold[cuda]'"
        ) from error
    try:
        started = driver.cuInit(0)
    except RuntimeError as error:  # which is how the bindings say that they found no library
        raise CudaError(
            "NVIDIA's driver is not installed. Install it to run on a GPU, or keep the arrays and "
            "the target on the CPU. Compiling, with `specialize`, needs no driver"
        ) from error
    _checked("cuInit", *started)
    return driver


def _checked(name: str, status: Any, result: Any = None) -> Any:
    if status != 0:
        advice = _ADVICE.get(status.name)
        raise CudaError(f"{name} failed with {status.name}" + (f": {advice}" if advice else ""))
    return result


def _call(name: str, *args: Any) -> Any:
    return _checked(name, *getattr(bindings(), name)(*args))


class Gpu:
    """All but `current` need it to be current."""

    def __init__(self, ordinal: int) -> None:
        device, attributes = _call("cuDeviceGet", ordinal), bindings().CUdevice_attribute
        names = (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR"))
        major, minor = (
            _call("cuDeviceGetAttribute", getattr(attributes, n), device) for n in names
        )
        self.capability: int = 10 * major + minor
        self._context = _call("cuDevicePrimaryCtxRetain", device)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")

    def clear(self, stream: int, address: int, words: int) -> None:
        _call("cuMemsetD32Async", address, 0, words, stream)

    def upload(self, stream: int, address: int, data: bytes) -> None:
        """The driver takes a copy of `data` before this returns, as its memory is pageable."""
        _call("cuMemcpyHtoDAsync", address, data, len(data), stream)

    def download(self, stream: int, address: int, size: int) -> bytearray:
        """What is there once the stream has finished its work."""
        data = bytearray(size)
        _call("cuMemcpyDtoHAsync", data, address, size, stream)
        _call("cuStreamSynchronize", stream)
        return data


get_gpu = functools.cache(Gpu)


class Function:
    """A kernel that is loaded on a GPU. Each of its parameters has 64 bits."""

    def __init__(self, gpu: Gpu, ptx: str, name: str) -> None:
        with gpu.current():
            module = _call("cuModuleLoadData", ptx.encode() + b"\0")
            self._handle = _call("cuModuleGetFunction", module, name.encode())
        weakref.finalize(self, _unload, gpu, module).atexit = False

    def launch(self, stream: int, blocks: int, threads: int, words: Sequence[int]) -> None:
        params = tuple(words), (ctypes.c_longlong,) * len(words)
        _call("cuLaunchKernel", self._handle, blocks, 1, 1, threads, 1, 1, 0, stream, params, 0)


def _unload(gpu: Gpu, module: Any) -> None:
    with contextlib.suppress(CudaError), gpu.current():  # after a fault, every call fails
        _call("cuCtxSynchronize")  # its last launch may still be waiting to run
        _call("cuModuleUnload", module)
