"""From a library's array to the driver's calls and back, on the simulated machine."""

import contextlib
import ctypes
import gc
import importlib
import pickle
import sys
import types

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype
from anyfold.api.gpu import kernels as gpu_kernels
from anyfold.runtime.cuda import dlpack
from anyfold.runtime.cuda.driver import CudaError, bindings
from tests.cuda import simulated

STREAM = 0x7F00DEAD0000
VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)


def test_arrays_are_read_in_place_and_results_are_the_librarys(cupy, driver):
    x = cupy.asarray(VALUES)
    result = af.sum(x, axis=1)
    (launch,) = driver.launches
    assert type(result) is cupy.ndarray
    assert launch.arguments["array0"] == x.data.ctypes.data
    assert launch.arguments["array1"] == result.data.ctypes.data
    assert result.get().tolist() == [15, 51, 87, 123]


def test_a_call_runs_on_the_arrays_gpu_and_the_callers_stream(cupy, driver, monkeypatch):
    monkeypatch.setitem(cupy.state.streams, 1, STREAM)
    with cupy.cuda.Device(1):
        x = cupy.asarray(VALUES)
    result = af.sum(x, axis=1)
    (launch,) = driver.launches
    assert (launch.ordinal, launch.stream, result.ordinal) == (1, STREAM, 1)
    assert ".target sm_80" in launch.ptx
    assert cupy.state.ordinal == 0


def test_only_a_kernel_that_can_fail_is_waited_for(cupy, driver, monkeypatch):
    monkeypatch.setitem(cupy.state.streams, 0, STREAM)
    af.sum(cupy.asarray(VALUES), axis=1)
    af.max(cupy.asarray(VALUES), axis=1)  # an empty axis is caught before the launch
    assert driver.waits == []
    assert int(af.sum(cupy.asarray(np.int64([2**62, 2**62, -(2**62)])))) == 2**62
    assert driver.waits == [STREAM]
    with pytest.raises(OverflowError):
        af.sum(cupy.asarray(np.int64([2**62, 2**62, 0])))


def test_a_retry_runs_the_careful_kernels(cupy, driver):
    assert af.norm2(cupy.asarray(np.float64([3, 4]))).get() == 5
    assert len(driver.launches) == 1
    assert af.norm2(cupy.asarray(np.float64([3, 4]) * 2.0**600)).get() == 5 * 2.0**600
    assert len(driver.launches) == 3


def test_the_workspace_is_given_back(cupy, driver):
    x = cupy.asarray(np.ones(70_000, np.float32))
    result = af.sum(x)
    assert [launch.arguments["stage"] for launch in driver.launches] == [0, 1]
    gc.collect()
    alive = [base for base, (_, memory, *_) in driver.allocations.items() if memory() is not None]
    assert sorted(alive) == sorted(array.data.ctypes.data for array in (x, result))
    assert result.get() == 70_000


def test_a_new_shape_loads_no_kernel(cupy, driver):
    af.sum(cupy.asarray(np.ones((3, 40), np.float32)), axis=1)
    loaded = gpu_kernels.load.cache_info().misses
    for shape in (300, 8), (2, 2_000), (2, 40_000):
        assert (af.sum(cupy.asarray(np.ones(shape, np.float32)), axis=1).get() == shape[1]).all()
    assert gpu_kernels.load.cache_info().misses == loaded


def test_numbers_on_the_host_are_copied_over_and_out_is_filled(cupy):
    x, out = cupy.asarray(VALUES), cupy.asarray(np.ones(8, np.float32))
    view = out[::2]
    assert af.reduce("max", x, axis=1, alpha=2, beta=0.5, out=view) is view
    assert out.get().tolist() == [10.5, 1, 22.5, 1, 34.5, 1, 46.5, 1]


def test_results_keep_their_nesting_and_the_operands_order_in_memory(cupy):
    program = af.jit(lambda x, k: (x * k, (af.min(x), af.max(x))))
    scaled, ends = program(cupy.asarray(VALUES).T, 2)
    assert scaled.data.flags.f_contiguous
    np.testing.assert_array_equal(scaled.get(), 2 * VALUES.T)
    assert [end.get() for end in ends] == [0, 23]


def test_empty_arrays(cupy, driver):
    empty = cupy.asarray(np.zeros((0, 3), np.float32))
    assert af.sum(empty, axis=1).shape == (0,)
    assert not driver.launches
    assert af.sum(empty, axis=0).get().tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="empty"):
        af.max(empty, axis=0)


def test_a_format_that_the_library_lacks_is_a_tensor_on_the_gpu(cupy):
    posits, expected = af.cast(cupy.asarray(VALUES), "posit16"), af.cast(VALUES, "posit16")
    codes = af.bits(posits)
    assert [af.device_of(af.max(x, 0)) for x in (expected, posits, expected)] == [
        "cpu",
        "cuda",
        "cpu",
    ]
    assert (type(posits), type(codes), af.device_of(posits)) == (af.Tensor, cupy.ndarray, "cuda")
    np.testing.assert_array_equal(codes.get(), af.bits(expected))
    assert repr(af.from_bits(codes, "posit16").T[1:, 2]) == repr(expected.T[1:, 2])
    assert float(af.max(posits.reshape(-1).copy())) == 23
    assert repr(pickle.loads(pickle.dumps(posits))) == repr(expected)
    with pytest.raises(ValueError, match="64 codes"):
        af.from_bits(cupy.asarray(np.uint8([1, 64])), "float6_e2m3fn")


def test_a_checkpoints_blocks_stay_on_the_gpu(cupy, driver):
    host = af.cast(np.linspace(-9, 9, 256, dtype=np.float32).reshape(4, 64), "mxfp4")
    codes, scales = cupy.asarray(host.codes), cupy.asarray(af.bits(host.scales))
    weights = af.from_bits(codes, "mxfp4", scales=scales, shape=host.shape)
    np.testing.assert_array_equal(af.absmax(weights[1:], 1).get(), af.absmax(host[1:], 1))
    assert any(codes[1:].data.ctypes.data in x.arguments.values() for x in driver.launches)


def test_operands_on_different_devices_are_refused(cupy, driver):
    x = cupy.asarray(VALUES)
    with cupy.cuda.Device(1):
        elsewhere = cupy.asarray(VALUES)
    with pytest.raises(ValueError, match=r"different devices \(cpu, cuda:0\); move them"):
        af.dot(x, VALUES)
    with pytest.raises(ValueError, match=r"different devices \(cuda:0, cuda:1\); move them"):
        af.dot(x, elsewhere)
    assert not driver.launches
    for operand, out in (x, np.zeros(4, np.float32)), (x, elsewhere[:, 0]), (VALUES, x[:, 0]):
        with pytest.raises(ValueError, match="different devices"):
            af.sum(operand, axis=1, out=out)


def test_a_target_must_suit_the_arrays(cupy):
    def total(target):
        return af.jit(lambda x: af.sum(x, axis=1), target=target)

    with cupy.cuda.Device(1):
        x = cupy.asarray(VALUES)
    for target in "cuda", af.gpu_target("sm_75"):
        assert total(target)(x).get().tolist() == [15, 51, 87, 123]
    for target in af.gpu_target("sm_90"), af.host_target():
        with pytest.raises(ValueError, match="cannot run on cuda:1"):
            total(target)(x)
    with pytest.raises(ValueError, match="arrays are on the CPU; move them"):
        total("cuda")(VALUES)


def test_a_dispatcher_routes_by_device(cupy):
    name = af.Dispatcher("name", lambda device: lambda x: f"{device} {x.shape}", af.Device)
    for x, expected in (VALUES, "cpu (4, 6)"), (cupy.asarray(VALUES), "cuda (4, 6)"):
        assert name(af.device_of(x), x) == expected


def test_a_misaligned_element_is_refused(cupy):
    odd = cupy.asarray(np.zeros(17, np.uint8))[1:].view(np.float32)
    with pytest.raises(ValueError, match="cannot read float32 at the address"):
        af.sum(odd)


class NoLibrary:
    def cuInit(self, flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")


@pytest.mark.parametrize(
    ("module", "error", "advice"),
    [
        (None, ImportError, r"pip install 'anyfold\[cuda\]'"),
        (NoLibrary(), CudaError, "driver is not installed. Install it"),
        (simulated.Driver([]), CudaError, "check nvidia-smi"),
    ],
)
def test_what_is_missing_is_named(module, error, advice, monkeypatch, request):
    monkeypatch.setattr("anyfold.runtime.cuda.driver.import_module", importlib.import_module)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", module)
    bindings.cache_clear()
    request.addfinalizer(bindings.cache_clear)
    with pytest.raises(error, match=advice):
        af.jit(lambda x: x + 1, target="cuda")(VALUES)


def test_ptx_that_the_driver_refuses_is_reported(cupy, driver, monkeypatch):
    status = simulated.Status.CUDA_ERROR_UNSUPPORTED_PTX_VERSION
    monkeypatch.setattr(driver, "cuModuleLoadData", lambda image: (status, None))
    with pytest.raises(CudaError, match=r"cuModuleLoadData failed .* update NVIDIA's driver"):
        af.jit(lambda x: x - 41)(cupy.asarray(VALUES))


def test_a_lowering_that_calls_c_is_refused_until_it_has_a_cuda_twin(cupy):
    widen = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_uint32)(float)
    datatype.register("counted_in_c", bits=32, replace=True)
    datatype.lowering("llvm.Cast.float32.counted_in_c")(datatype.extern(widen))
    x = af.from_bits(cupy.asarray(np.uint32([1, 2, 3])), "counted_in_c")
    with pytest.raises(TypeError, match=r"C function .* a GPU cannot .* 'cuda\.'"):
        af.sum(x)
    datatype.lowering("cuda.Cast.float32.counted_in_c")(lambda code: code.astype("float32"))
    assert af.sum(x).get() == 6


@pytest.mark.parametrize("versioned", [True, False])
def test_dlpack_capsules_of_both_kinds_are_read_and_then_released(versioned):
    array = np.arange(60, dtype=np.int16).reshape(3, 4, 5)[1:, ::-2].transpose(2, 0, 1)
    older = types.SimpleNamespace(__dlpack__=lambda stream: array.__dlpack__())
    references = sys.getrefcount(array)
    borrowed = dlpack.borrow(array if versioned else older, None)
    assert borrowed[:4] == (array.ctypes.data, "int16", array.shape, array.strides)
    assert sys.getrefcount(array) == references + 1
    del borrowed
    assert sys.getrefcount(array) == references


def test_dlpack_types_are_named_as_pytorch_names_them():
    torch = pytest.importorskip("torch")
    floats = "float16 bfloat16 float64 float8_e4m3fn float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
    for name in ("bool", "int8", "uint32", *floats.split()):
        assert dlpack.borrow(torch.empty(2, dtype=getattr(torch, name)), -1).format == name


@pytest.fixture
def torch(cupy, monkeypatch):
    """PyTorch's own tensors and capsules, over simulated memory. `on_gpu` makes them."""
    torch = pytest.importorskip("torch")

    class OnGpu(torch.Tensor):
        is_cuda, is_cpu = True, False

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, *, stream, max_version):
            return self.as_subclass(torch.Tensor).__dlpack__(max_version=max_version)

    def empty_strided(shape, strides, *, dtype, device):
        assert device == "cuda"
        memory = cupy.cuda.alloc(max(int(np.prod(shape)), 1) * dtype.itemsize).memory
        return torch.from_numpy(memory).view(dtype).as_strided(shape, strides).as_subclass(OnGpu)

    def on_gpu(tensor):
        made = empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")
        return made.copy_(tensor)

    stream = types.SimpleNamespace(cuda_stream=STREAM)
    monkeypatch.setattr(torch.cuda, "device", lambda ordinal: contextlib.nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(torch, "empty_strided", empty_strided)
    monkeypatch.setattr(torch, "on_gpu", on_gpu, raising=False)
    return torch


def test_pytorch_tensors_keep_their_formats(torch, driver):
    x = torch.on_gpu(torch.from_numpy(VALUES).to(torch.bfloat16))
    values, indices = af.reduce("max", x.T, axis=0, indices=True)
    assert (values.dtype, values.is_cuda, indices.dtype) == (torch.bfloat16, True, torch.int64)
    assert (values.tolist(), indices.tolist()) == ([5, 11, 17, 23], [5] * 4)
    assert driver.launches[0].stream == STREAM
    assert x.data_ptr() in driver.launches[0].arguments.values()
    narrow = af.cast(x, "float8_e4m3fn")
    assert narrow.is_cuda and narrow.float().equal(x.to(torch.float8_e4m3fn).float())
    assert af.bits(narrow).dtype is torch.uint8
    np.testing.assert_array_equal(af.cast(x, "posit16").T[2], VALUES.T[2])


def test_the_first_librarys_stream_waits_for_the_other(torch, cupy, driver):
    result = af.sum(torch.on_gpu(torch.from_numpy(VALUES)), where=cupy.asarray(VALUES > 21))
    assert result.item() == 45
    assert cupy.state.exports[-1] == driver.launches[-1].stream == STREAM
    af.sum(cupy.asarray(VALUES), where=torch.on_gpu(torch.from_numpy(VALUES > 21)))
    assert driver.launches[-1].stream == simulated.DEFAULT_STREAM
