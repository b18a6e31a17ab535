"""Stands in for the CUDA driver: it has GPUs, memory and contexts, and writes launches down."""

import ctypes
import functools
import inspect
import itertools
import sys
import threading
from typing import NamedTuple

import numpy as np
from cuda.bindings import driver as bindings
from numba.cuda.cudadrv.devicearray import DeviceNDArray
from numba.cuda.cudadrv.driver import MemoryPointer

from codediff.frontends.numba.gpu.launch import transfers
from codediff.runtime import dispatch
from codediff.toolchain import device
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.driver import cu
from codediff.toolchain.loaded_binary import LoadedBinary

OK, FAILED = bindings.CUresult.CUDA_SUCCESS, bindings.CUresult.CUDA_ERROR_INVALID_VALUE
_GPU_BYTES = 1 << 40


class Launched(NamedTuple):
    cubin: bytes
    device: int
    grid: tuple
    block: tuple
    shared: int
    stream: int
    parameters: list  # of bytes


class Array:
    """Only the CUDA array interface."""

    def __init__(self, address, shape, dtype, **more):
        self.dtype = np.dtype(dtype)
        interface = {"data": (address, False), "shape": shape, "typestr": self.dtype.str, "version": 3}
        self.__cuda_array_interface__ = interface | more


class StandInDriver:
    def __init__(self, monkeypatch, gpus=((9, 0),), version=13000, compute_mode=0):
        self.gpus, self.version, self.compute_mode = gpus, version, compute_mode
        self.launches, self.copies, self.synchronised, self.attributes, self.variables = [], [], [], {}, {}
        self._libraries, self._kernels, self._thread = [], [None], threading.local()
        self.pooled = {}
        self.capturing = set()  # the streams that record a graph
        self._free = itertools.count(1 << 24, 1 << 24)
        monkeypatch.setattr(cu, "__dict__", {"types": self})
        monkeypatch.setattr(device, "gpu_count", inspect.unwrap(device.gpu_count))
        monkeypatch.setattr(dispatch, "_shared_binary", functools.cache(LoadedBinary))
        monkeypatch.setattr(transfers, "_pool", functools.cache(transfers._pool.__wrapped__))
        if "cupy" in sys.modules:  # it would ask the real driver
            monkeypatch.setattr("cupy.cuda.get_current_stream", lambda: 0)
        for module in ("frontends.numba.gpu.launch.launcher", "pipeline.launching"):
            monkeypatch.setattr(f"codediff.{module}.gpu_count", device.gpu_count)

    def __getattr__(self, name):
        if name.startswith("cu"):
            raise NotImplementedError(f"the stand-in driver has no {name}")
        return getattr(bindings, name)

    def allocate(self, gpu=0):
        return (gpu + 1) * _GPU_BYTES + next(self._free)

    def array(self, size=256, dtype="f4", gpu=0, **more):
        return Array(self.allocate(gpu), (size,), dtype, **more)

    def numba_array(self, size=256, dtype="f4", address=None, step=1):
        dtype = np.dtype(dtype)
        memory = MemoryPointer(
            None, bindings.CUdeviceptr(address or self.allocate()), size * step * dtype.itemsize
        )
        return DeviceNDArray((size,), (step * dtype.itemsize,), dtype, gpu_data=memory)

    @property
    def _contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    def cuInit(self, flags):
        return (OK if self.gpus else bindings.CUresult.CUDA_ERROR_NO_DEVICE,)

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDeviceGetCount(self):
        return OK, len(self.gpus)

    def cuDeviceGetName(self, length, gpu):
        return OK, b"Stand-in\0 "

    def cuDeviceGetPCIBusId(self, length, gpu):
        return OK, b"0000:%02d:00.0\0" % gpu

    def cuDeviceGetAttribute(self, attribute, gpu):
        major, minor = self.gpus[gpu]
        return OK, {"MAJOR": major, "MINOR": minor, "MODE": self.compute_mode}[
            attribute.name.rpartition("_")[2]
        ]

    def cuDevicePrimaryCtxRetain(self, gpu):
        return OK, gpu

    def cuDevicePrimaryCtxRelease(self, gpu):
        return (OK,)

    def cuCtxSetCurrent(self, context):
        self._contexts[-1:] = [context]
        return (OK,)

    def cuCtxPushCurrent(self, context):
        self._contexts.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self._contexts.pop()

    def cuCtxGetCurrent(self):
        return OK, self._contexts[-1] + 1 if self._contexts else 0

    def cuStreamIsCapturing(self, stream):
        return OK, stream in self.capturing

    def cuCtxGetDevice(self):
        return (OK, self._contexts[-1]) if self._contexts else (FAILED, None)

    def cuPointerGetAttribute(self, attribute, address):
        if not 1 <= address // _GPU_BYTES <= len(self.gpus):
            return FAILED, None
        is_type = attribute.name.endswith("MEMORY_TYPE")
        return OK, bindings.CUmemorytype.CU_MEMORYTYPE_DEVICE if is_type else address // _GPU_BYTES - 1

    def cuStreamSynchronize(self, stream):
        self.synchronised.append(stream)
        return (OK,)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self.copies.append((target, source, size, stream))
        return (OK,)

    def cuMemPoolCreate(self, properties):
        return OK, "pool"

    def cuDeviceTotalMem(self, gpu):
        return OK, _GPU_BYTES

    def cuMemAllocFromPoolAsync(self, size, pool, stream):
        """Host memory, so that copies are real."""
        memory = np.full(size, 0xCD, np.uint8)
        self.pooled[memory.ctypes.data] = memory
        return OK, memory.ctypes.data

    def cuMemFreeAsync(self, address, stream):
        del self.pooled[address]

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self.copies.append((target, source, size, stream))
        ctypes.memmove(target, source, size)
        return (OK,)

    cuMemcpyDtoHAsync = cuMemcpyHtoDAsync
    cuMemPoolSetAttribute = cuMemHostRegister = lambda *_: (OK,)
    cuEventCreate = cuEventRecord = cuEventSynchronize = cuEventDestroy = cuMemHostRegister
    cuuint64_t = int

    def cuLibraryLoadData(self, cubin, *options):
        self._libraries.append(cubin[:-1])  # less the zero that ends PTX
        return OK, len(self._libraries) - 1

    def cuLibraryUnload(self, library):
        return (OK,)

    def cuLibraryGetKernel(self, library, entry):
        cubin = self._libraries[library]
        self._kernels.append((cubin, Cubin(cubin).parameter_sizes(entry.decode())))
        return OK, len(self._kernels) - 1

    def cuLibraryGetGlobal(self, library, name):
        return OK, *self.variables[name.decode()]

    def cuKernelSetAttribute(self, attribute, value, kernel, gpu):
        self.attributes[attribute.name.removeprefix("CU_FUNC_ATTRIBUTE_")] = value
        return (OK,)

    def cuLaunchKernel(self, function, *arguments):
        *shape, shared, stream, address, _ = arguments
        stream = int(stream)
        cubin, sizes = self._kernels[int(function)]
        pointers = (ctypes.c_void_p * len(sizes)).from_address(address)
        parameters = list(map(ctypes.string_at, pointers, sizes))
        self.launches.append(
            Launched(
                cubin, self._contexts[-1], tuple(shape[:3]), tuple(shape[3:]), shared, stream, parameters
            )
        )
        return (OK,)
