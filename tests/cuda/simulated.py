"""A machine with two GPUs, simulated: stand-ins for cuda-bindings and CuPy.

The driver is strict about all that NVIDIA's documentation asks of a caller. With the launch's
own arguments, it runs either a kernel's PTX, or the IR behind that in the reference interpreter.
"""

import contextlib
import ctypes
import enum
import itertools
import re
import types
import weakref
from typing import NamedTuple

import numpy as np

from anyfold import ir
from anyfold.interpreter import run_grid
from anyfold.ir.gpu import BLOCK
from tests.cuda.ptx import Grid

ALIGNMENT = 512
DEFAULT_STREAM = 0


class Status(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_NO_DEVICE = 100
    CUDA_ERROR_INVALID_DEVICE = 101
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222


OK = Status.CUDA_SUCCESS


class Attribute(enum.IntEnum):
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76


class Launch(NamedTuple):
    ordinal: int
    stream: int
    blocks: int
    arguments: dict
    ptx: str


class Driver:
    """Stands for the module `cuda.bindings.driver`."""

    CUdevice_attribute = Attribute

    def __init__(self, capabilities):
        self.capabilities = capabilities
        self.sources = {}  # for each PTX text, its IR and its failures
        self.allocations = {}  # by address: the GPU, and a weak reference to the bytes
        self.contexts, self.modules, self.launches, self.waits = [], {}, [], []
        self.downloads, self.runs_ptx = [], False
        self.handles = itertools.count(1)

    def allocate(self, ordinal, size):
        room = np.full(size + ALIGNMENT, 0xCD, np.uint8)
        start = -room.ctypes.data % ALIGNMENT
        self.allocations[room.ctypes.data + start] = ordinal, weakref.ref(room), start, size
        return room[start : start + size]

    def find(self, address):
        """The live allocation at `address` on the current GPU, and the offset in it."""
        for base, (ordinal, alive, start, size) in list(self.allocations.items()):
            if (room := alive()) is None:
                del self.allocations[base]
            elif base <= address <= base + size:
                assert ordinal == self.contexts[-1], "the memory is on another GPU"
                return base, room[start : start + size], address - base
        return address, np.empty(0, np.uint8), 0  # an empty array's, or else any access will fail

    def bytes_at(self, address, size):
        _, memory, offset = self.find(address)
        assert offset + size <= len(memory)
        return memory[offset : offset + size]

    def cuInit(self, flags):
        assert flags == 0
        return (OK if self.capabilities else Status.CUDA_ERROR_NO_DEVICE,)

    def cuDeviceGet(self, ordinal):
        known = 0 <= ordinal < len(self.capabilities)
        return (OK, ordinal) if known else (Status.CUDA_ERROR_INVALID_DEVICE, None)

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, divmod(self.capabilities[device], 10)[list(Attribute).index(attribute)]

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, ("context", device)

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context[1])
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, ("context", self.contexts.pop())

    def cuCtxSynchronize(self):
        assert self.contexts
        return (OK,)

    def cuModuleLoadData(self, image):
        assert image.endswith(b"\0")
        ptx, module = image[:-1].decode(), next(self.handles)
        assert int(re.search(r"\.target sm_(\d+)", ptx)[1]) <= self.capabilities[self.contexts[-1]]
        self.modules[module] = self.contexts[-1], ptx
        return OK, module

    def cuModuleGetFunction(self, module, name):
        assert f".entry {name.decode()}(" in self.modules[module][1]
        return OK, module

    def cuModuleUnload(self, module):
        self.modules.pop(module, None)
        return (OK,)

    def cuMemsetD32Async(self, address, value, count, stream):
        assert address % 4 == 0
        self.bytes_at(address, 4 * count).view(np.uint32)[:] = value
        return (OK,)

    def cuMemcpyHtoDAsync(self, address, data, size, stream):
        self.bytes_at(address, size)[:] = np.frombuffer(data, np.uint8, size)
        return (OK,)

    def cuMemcpyDtoHAsync(self, data, address, size, stream):
        self.downloads.append((stream, data, self.bytes_at(address, size).tobytes()))
        return (OK,)

    def cuStreamSynchronize(self, stream):
        self.waits.append(stream)
        for queued_on, data, contents in self.downloads:  # which arrive only now
            assert queued_on == stream == self.launches[-1].stream
            data[:] = contents
        self.downloads.clear()
        return (OK,)

    def cuLaunchKernel(self, function, *geometry):
        blocks, *grid, threads, y, z, shared, stream, (values, kinds), extra = geometry
        ordinal, ptx = self.modules[function]
        procedure, failures = self.sources[ptx]
        assert ordinal == self.contexts[-1]
        assert (*grid, y, z, shared, extra) == (1, 1, 1, 1, 0, 0) and 0 < blocks < 2**31
        assert threads == BLOCK
        declared = [int(bits) for bits in re.findall(r"\.param \.[ub](\d+) ", ptx)]
        assert type(values) is type(kinds) is tuple and all(type(v) is int for v in values)
        assert declared == [8 * ctypes.sizeof(kind) for kind in kinds]

        *words, status = values
        params, memories, args = procedure.params[2:], {}, []
        named = {param.name: word for param, word in zip(params, words, strict=True)}
        self.launches.append(Launch(ordinal, stream, blocks, named, ptx))
        if self.runs_ptx:
            Grid(ptx, blocks, threads, values, self.find).run()
            return (OK,)
        for param, word in zip(params, words, strict=True):
            if isinstance(param.type, ir.PointerType):
                base, memory, offset = self.find(word)
                word = memories.setdefault(base, memory), offset
            args.append(word)
        for failure in run_grid(procedure, blocks, args):
            self.bytes_at(status, 4).view(np.uint32)[0] |= 1 << failures.index(failure)
        return (OK,)


def make_cupy(driver):
    """A module with the parts of CuPy 13 that Anyfold and these tests use."""
    state = types.SimpleNamespace(ordinal=0, streams={}, exports=[])

    class ndarray:
        def __init__(self, shape, dtype, memptr, strides):
            self.data = np.ndarray(shape, dtype, memptr.memory, 0, strides)
            self.ordinal = state.ordinal

        def like(self, data):
            result = object.__new__(ndarray)
            result.data, result.ordinal = data, self.ordinal
            if data.size and not np.may_share_memory(data, self.data):
                with device(self.ordinal):
                    return asarray(data)
            return result

        shape = property(lambda self: self.data.shape)
        dtype = property(lambda self: self.data.dtype)
        T = property(lambda self: self.like(self.data.T))

        def __dlpack_device__(self):
            return 2, self.ordinal

        def __dlpack__(self, *, stream=None, max_version=None):
            assert stream != 0, "DLPack forbids the stream 0 on CUDA"
            state.exports.append(stream)
            return self.data.__dlpack__(max_version=max_version)

        def __array__(self, *args, **options):
            raise TypeError("Implicit conversion to a NumPy array is not allowed")

        def __getitem__(self, key):
            parts = key if isinstance(key, tuple) else (key,)
            return self.like(self.data[parts if ... in parts else (*parts, ...)])

        def __setitem__(self, key, value):
            self.data[key] = value.data

        def __mul__(self, factor):
            return self.like(np.asarray(self.data * factor))

        def __int__(self):
            return int(self.data)

        def view(self, dtype):
            return self.like(self.data.view(dtype))

        def reshape(self, shape):
            return self.like(self.data.reshape(shape))

        def transpose(self, axes):
            return self.like(self.data.transpose(axes))

        def get(self):
            return self.data.copy()

    @contextlib.contextmanager
    def device(ordinal):
        outer, state.ordinal = state.ordinal, ordinal
        try:
            yield
        finally:
            state.ordinal = outer

    def alloc(size):
        memory = driver.allocate(state.ordinal, size)
        return types.SimpleNamespace(memory=memory, ptr=memory.ctypes.data if size else 0)

    def asarray(host):
        host = np.asarray(host)
        result = ndarray(host.shape, host.dtype, alloc(host.nbytes), None)
        result.data[...] = host
        return result

    def get_current_stream():
        return types.SimpleNamespace(ptr=state.streams.get(state.ordinal, DEFAULT_STREAM))

    cupy = types.ModuleType("cupy")
    cuda = types.SimpleNamespace(Device=device, alloc=alloc, get_current_stream=get_current_stream)
    vars(cupy).update(__version__="13.6.0", ndarray=ndarray, asarray=asarray, cuda=cuda)
    cupy.state = state
    return cupy
