"""A stand-in for the GPU, with which Numba's host code reaches its launches on a machine that has none.

Device memory is host memory, and copies are real. Kernels are compiled, and never run.
"""

import contextlib
import ctypes
import functools
import itertools
import mmap
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from numba.cuda import codegen, dispatcher
from numba.cuda.cudadrv import devicearray, devices, driver

from codediff.frontends.common.forall import largest_block
from codediff.frontends.interception import swapped
from codediff.model.errors import Error
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.device import DEFAULT_ARCH, capability

_MEMORY = 8 * 2**30  # a program that sizes its arrays by this must still fit the host
_ATTRIBUTES = {  # an H100's, which is the default architecture's
    "MULTIPROCESSOR_COUNT": 132,
    "WARP_SIZE": 32,
    "MAX_THREADS_PER_BLOCK": 1024,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": 32,
    "MAX_BLOCK_DIM_X": 1024,
    "MAX_BLOCK_DIM_Y": 1024,
    "MAX_BLOCK_DIM_Z": 64,
    "MAX_GRID_DIM_X": 2**31 - 1,
    "MAX_GRID_DIM_Y": 65535,
    "MAX_GRID_DIM_Z": 65535,
    "MAX_REGISTERS_PER_BLOCK": 65536,
    "MAX_REGISTERS_PER_MULTIPROCESSOR": 65536,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 * 1024,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 * 1024,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 228 * 1024,
    "TOTAL_CONSTANT_MEMORY": 65536,
    "L2_CACHE_SIZE": 50 * 2**20,
    "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 2,
    "CAN_MAP_HOST_MEMORY": 1,
    "MANAGED_MEMORY": 1,
    "COOPERATIVE_LAUNCH": 1,
    "CONCURRENT_KERNELS": 1,
}
_OUTSIDE = (
    "codediff stands in for a GPU only inside a capture. To see this code's kernels, start its cell with "
    "%%cuda_capture, or run it under `with codediff.capture():`."
)
_pinned: "weakref.WeakSet[_HostMemory]" = weakref.WeakSet()


@contextlib.contextmanager
def standing_in() -> Iterator[None]:
    replacements: list[tuple[Any, str, Any]] = [
        (devicearray, "_to_strided_memory_view", _on_device),
        (codegen.CUDACodeLibrary, "get_cufunc", lambda library: _Function(library)),
        (dispatcher, "LaunchConfig", dict),  # that of a cooperative launch asks the GPU
        (dispatcher, "launch", _nothing),
        # The cache on disk is for kernels that were loaded on a real GPU.
        (dispatcher.CUDACache, "load_overload", _nothing),
        (dispatcher.CUDACache, "save_overload", _nothing),
    ]
    if _OUTSIDE not in driver.DRIVER_NOT_FOUND_MSG:  # for later cells, which would only be asked for a driver
        driver.DRIVER_NOT_FOUND_MSG += _OUTSIDE
        driver.driver.initialization_error = f"{driver.driver.initialization_error}\n{_OUTSIDE}"
    with for_host_code(driver, devices), _swapping(replacements):
        yield


def for_host_code(driver: Any, devices: Any) -> contextlib.AbstractContextManager[None]:
    """Devices, memory and streams. It takes these two modules of Numba's, or numba-cuda-mlir's copies of them."""
    context = _Context(driver)
    return _swapping(
        [
            (driver.driver, "initialization_error", None),
            (driver.Driver, "_cuda_python_wrap_fn", lambda _, name: _driver_function(name)),
            (driver.Driver, "get_device", lambda _, number=0: [context.device][number]),
            (driver.Stream, "add_callback", lambda stream, callback, arg=None: callback(stream, 0, arg)),
            (devices._DeviceList, "lst", [devices._DeviceContextManager(context.device)]),
            (devices._Runtime, "get_or_create_context", lambda _, number: [context][int(number or 0)]),
            (devices._Runtime, "reset", _nothing),
        ]
    )


@contextlib.contextmanager
def _swapping(replacements: list[tuple[Any, str, Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, name, value in replacements:
            stack.enter_context(swapped(owner, name, value))
        yield


def is_pinned(address: int) -> bool:
    return any(0 <= address - memory._bufptr_ < memory._buflen_ for memory in list(_pinned))


def _nothing(*_: Any) -> None:
    return None


def _copy(destination: Any, source: Any, size: int, stream: Any = None) -> None:
    ctypes.memmove(int(destination or 0), int(source or 0), size)


def _fill(destination: Any, byte: int, size: int, stream: Any = None) -> None:
    ctypes.memset(int(destination), byte, size)


_ANSWERS = {
    "cuCtxGetCurrent": 1,
    "cuCtxGetDevice": 0,
    "cuDeviceGetCount": 1,
    "cuDriverGetVersion": 13000,
    "cuEventElapsedTime": float("nan"),  # nothing ran, and 0 would be divided by
}
_WITHOUT_EFFECT = ("cuCtxSynchronize", "cuCtxPush", "cuStream", "cuEvent", "cuProfiler")


def _driver_function(name: str) -> Callable[..., Any]:
    if name in _ANSWERS:
        return lambda *_: _ANSWERS[name]
    if name.startswith(("cuMemcpyHtoD", "cuMemcpyDtoH", "cuMemcpyDtoD")):
        return _copy
    if name.startswith("cuMemsetD8"):
        return _fill
    if name.startswith(_WITHOUT_EFFECT):
        return _nothing
    if not name.startswith("cu"):
        raise AttributeError(name)
    raise Error(f"The program calls {name}, which needs a real GPU.", "Capture it on a machine with one.")


def _on_device(
    value: Any, stream: Any = 0, copy: bool = True, user_explicit: bool = False
) -> tuple[Any, bool]:
    """A kernel's array argument, and whether it had to be copied."""
    array, is_new = devicearray.auto_device(value, stream, copy, user_explicit)
    view = array._strided_memory_view_shim
    fields = {name: getattr(view, name) for name in view.__slots__}
    return types.SimpleNamespace(**fields | {"ptr": view.ptr or 0}, owner=array), is_new


def _allocate(size: int) -> Any:
    """Pages of zeros, which cost nothing until they are written."""
    pages = mmap.mmap(-1, max(size, 1))
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    return driver.MemoryPointer(None, driver.binding.CUdeviceptr(address), size, owner=pages)


class _HostMemory(driver.mviewbuf.MemAlloc):  # type: ignore[misc]
    """Pinned, mapped or managed: a buffer to NumPy, and device memory to Numba."""

    def __init__(self, pointer: Any) -> None:
        self._pointer, self._bufptr_, self._buflen_ = pointer, int(pointer.device_pointer), pointer.size
        _pinned.add(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pointer, name)


class _Device(driver.Device):  # type: ignore[misc]
    def __init__(self, context: "_Context") -> None:
        self.id, self.name, self.uuid = 0, "No GPU (codediff's stand-in)", "GPU-none"
        self.compute_capability, self.primary_context = capability(DEFAULT_ARCH), context

    def __getattr__(self, name: str) -> int:
        getattr(driver.binding.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")  # or it is no attribute
        return _ATTRIBUTES.get(name, 0)

    reset = _nothing


class _Context(driver.Context):  # type: ignore[misc]
    """Nothing that it makes has a finaliser, since arrays and streams outlive the stand-in."""

    def __init__(self, module: Any) -> None:
        self._module = module  # whose streams and events it makes
        self.device, self.handle, self.extras = _Device(self), 1, dict[Any, Any]()
        self.deallocations = driver._PendingDeallocs()
        self.memory_manager = types.SimpleNamespace(defer_cleanup=contextlib.nullcontext)
        self._handles = itertools.count(0x1000)

    reset = prepare_for_use = push = pop = _nothing

    def get_memory_info(self) -> Any:
        return driver.MemoryInfo(_MEMORY, _MEMORY)

    def get_active_blocks_per_multiprocessor(self, function: Any, threads: int, *_: Any) -> int:
        return int(function.attrs.maxthreads // threads)  # at least so many fit

    def memalloc(self, size: int) -> Any:
        return _allocate(size)

    def memhostalloc(self, size: int, *_: Any, **__: Any) -> Any:
        return _HostMemory(_allocate(size))

    memallocmanaged = memhostalloc

    def mempin(self, owner: Any, address: int, size: int, mapped: bool = False) -> Any:
        return _HostMemory(driver.MemoryPointer(None, driver.binding.CUdeviceptr(address), size, owner=owner))

    def create_stream(self) -> Any:
        return self._module.Stream(driver.binding.CUstream(next(self._handles)))

    def create_event(self, timing: bool = True) -> Any:
        return self._module.Event(driver.binding.CUevent(next(self._handles)))


class _Function:
    """A kernel that is never loaded. It is linked only if the program asks for its resources."""

    set_shared_memory_carveout = cache_config = _nothing

    def __init__(self, library: Any) -> None:
        self._library, self.name = library, library._entry_name
        self.module = self.kernel = self.attributes = self  # Numba asks each for a little
        self.initialized = True

    def get_global_symbol(self, name: str) -> tuple[Any, int]:
        """A debug kernel's error code."""
        return _allocate(4), 4

    @property
    def max_threads_per_block(self) -> int:
        return int(self.attrs.maxthreads)

    @property
    def attrs(self) -> Any:
        return _resources(self._library.get_cubin().code, self.name)


@functools.lru_cache(64)
def _resources(code: bytes, entry: str) -> Any:
    cubin = Cubin(code)
    used = cubin.resources(entry)
    return driver.FuncAttr(
        regs=used.registers,
        const=used.constant,
        local=used.stack,
        shared=used.shared,
        maxthreads=largest_block(cubin, entry),
    )
