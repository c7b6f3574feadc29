"""NVIDIA's own cuda-bindings, in front of a C library that records what reaches it."""

import ctypes
import shutil
import subprocess
import sys
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p

import pytest

from anyfold.runtime.cuda import driver

LIBRARY = """
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
    *function = resolve(name);
    return 0;
}
"""
CONTEXT, MODULE, FUNCTION, STREAM, ADDRESS = (0x7F00_0000_0000 + 0x100 * k for k in range(5))
WORDS = [ADDRESS, -8, 2**40]
OUT_OF_MEMORY = 2

# Each function's parameters, as cuda.h declares them.
SIGNATURES = {
    "cuInit": [c_uint],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxPushCurrent": [c_void_p],
    "cuCtxPopCurrent": [POINTER(c_void_p)],
    "cuCtxSynchronize": [],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuModuleUnload": [c_void_p],
    "cuMemsetD32Async": [c_void_p, c_uint, c_size_t, c_void_p],
    "cuMemcpyHtoDAsync": [c_void_p, c_void_p, c_size_t, c_void_p],
    "cuMemcpyDtoHAsync": [c_void_p, c_void_p, c_size_t, c_void_p],
    "cuStreamSynchronize": [c_void_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(POINTER(c_int64)), c_void_p],
}
RESULTS = {
    "cuDeviceGet": lambda ordinal: ordinal,
    "cuDeviceGetAttribute": lambda attribute, device: {75: 8, 76: 9}[attribute],
    "cuDevicePrimaryCtxRetain": lambda device: CONTEXT,
    "cuCtxPopCurrent": lambda: CONTEXT,
    "cuModuleLoadData": lambda image: MODULE,
    "cuModuleGetFunction": lambda module, name: FUNCTION,
}


def drive(path):
    calls = {}

    def record(name, *args):
        if name in RESULTS:
            result, *args = args
            result[0] = RESULTS[name](*args)
        elif name == "cuLaunchKernel":
            args = *args[:-2], [args[-2][k][0] for k in range(len(WORDS))], args[-1]
        elif name == "cuMemcpyHtoDAsync":
            args = args[0], ctypes.string_at(*args[1:3]), args[3]
        elif name == "cuMemcpyDtoHAsync":
            ctypes.memset(args[0], 7, args[2])
            args = args[1:]
        calls[name] = tuple(args)
        return OUT_OF_MEMORY if args == [b"too large"] else 0

    functions = {
        name.encode(): ctypes.CFUNCTYPE(c_int, *types)(lambda *args, n=name: record(n, *args))
        for name, types in SIGNATURES.items()
    }
    resolve = ctypes.CFUNCTYPE(c_void_p, c_char_p)(
        lambda name: ctypes.cast(functions.get(name), c_void_p).value
    )
    c_void_p.in_dll(ctypes.CDLL(path), "resolve").value = ctypes.cast(resolve, c_void_p).value

    gpu = driver.Gpu(1)
    with pytest.raises(driver.CudaError, match="failed with CUDA_ERROR_OUT_OF_MEMORY"):
        driver.Function(gpu, "too large", "kernel")
    driver.Function(gpu, "some PTX", "kernel").launch(STREAM, 2**31 - 1, 256, WORDS)
    gpu.clear(0, ADDRESS, 3)
    gpu.upload(STREAM, ADDRESS, b"12345678")
    assert gpu.download(STREAM, ADDRESS, 4) == bytes([7] * 4)
    assert gpu.capability == 89
    assert calls == {
        "cuInit": (0,),
        "cuDeviceGet": (1,),
        "cuDeviceGetAttribute": (76, 1),
        "cuDevicePrimaryCtxRetain": (1,),
        "cuCtxPushCurrent": (CONTEXT,),
        "cuCtxPopCurrent": (),
        "cuCtxSynchronize": (),
        "cuModuleLoadData": (b"some PTX",),
        "cuModuleGetFunction": (MODULE, b"kernel"),
        "cuModuleUnload": (MODULE,),
        "cuMemsetD32Async": (ADDRESS, 0, 3, None),
        "cuMemcpyHtoDAsync": (ADDRESS, b"12345678", STREAM),
        "cuMemcpyDtoHAsync": (ADDRESS, 4, STREAM),
        "cuStreamSynchronize": (STREAM,),
        "cuLaunchKernel": (FUNCTION, 2**31 - 1, 1, 1, 256, 1, 1, 0, STREAM, WORDS, None),
    }, calls


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_every_call_reaches_the_driver_as_its_header_declares(tmp_path):
    pytest.importorskip("cuda.bindings")
    library = tmp_path / "libcuda.so.1"
    build = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, "-xc", "-"]
    subprocess.run(build, input=LIBRARY, text=True, check=True)
    # In a process of its own, as the bindings look for their library only once.
    done = subprocess.run([sys.executable, __file__, library], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


if __name__ == "__main__":
    drive(sys.argv[1])
