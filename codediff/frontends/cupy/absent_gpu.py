"""A stand-in for the GPU, with which CuPy's host code reaches its launches on a machine that has none.

Device memory is host memory. NumPy does CuPy's own operations, and the user's kernels are never run.
"""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np
from cupy._core import _reduction

from codediff.frontends.cupy import launcher, planning
from codediff.frontends.cupy.extension_types import calls_through
from codediff.frontends.interception import swapped
from codediff.model.errors import Error
from codediff.toolchain.device import DEFAULT_ARCH

# CuPy's compiled code would ask the driver in these, so NumPy's of the same name take their places.
_METHODS = (
    "fill", "copy", "astype", "flatten", "ravel", "reshape", "take", "repeat", "dot", "cumsum", "sort", "argsort",
    "sum", "prod", "min", "max", "argmin", "argmax", "mean", "std", "var", "any", "all", "nonzero",
    "__getitem__", "__setitem__", "__matmul__",
)  # fmt: skip
_FUNCTIONS = ("arange", "linspace", "copyto", "copy", "concatenate", "stack", "vstack", "hstack", "where")
_CONVERSIONS = ("ascontiguousarray", "asfortranarray")
_RANDOM = (
    "seed",
    "rand",
    "randn",
    "random",
    "uniform",
    "normal",
    "standard_normal",
    "randint",
    "permutation",
)
_ALIGNMENT = 512  # that of CuPy's memory pool
_generator = np.random.RandomState()  # NumPy's own state is the program's


@contextlib.contextmanager
def standing_in() -> Iterator[None]:
    runtime, stream = cupy.cuda.runtime, cupy.cuda.stream
    replacements: list[tuple[Any, str, Any]] = [
        *((cupy.ndarray, name, _by_numpy(getattr(np.ndarray, name))) for name in _METHODS),
        *((cupy, name, _by_numpy(getattr(np, name))) for name in _FUNCTIONS),
        *((cupy._core, name, _by_numpy(getattr(np, name))) for name in _CONVERSIONS),
        (cupy._core, "array", _array),
        (cupy.ndarray, "get", _get),
        (cupy.ndarray, "set", lambda array, arr, stream=None: np.copyto(_host_view(array), arr, "no")),
        (cupy.ndarray, "__cuda_array_interface__", property(_interface)),
        (cupy.ndarray, "__dlpack__", None),  # it asks the driver, so readers take the interface above
        *((cupy.random, name, _random(name)) for name in _RANDOM),
        (cupy, "get_default_memory_pool", _MemoryPool),
        (cupy.cuda, "Stream", _Stream),
        (cupy.cuda, "Event", _Stream),
        (cupy.cuda, "get_elapsed_time", lambda start, end: float("nan")),  # 0 would be divided by
        (cupy, "is_available", lambda: True),
        (cupy.cuda, "is_available", lambda: True),
        (cupy.cuda, "Device", _Device),
        (cupy.cuda, "get_current_stream", lambda device_id=-1: stream.Stream.null),
        (runtime, "getDeviceCount", lambda: 1),
        (runtime, "getDevice", lambda: 0),
        (runtime, "setDevice", _nothing),
        (runtime, "deviceSynchronize", _nothing),
        (stream._BaseStream, "synchronize", _nothing),
    ]
    methods: list[tuple[type, str, Any]] = [
        (cupy.ufunc, "__call__", _built_in),
        (_reduction._SimpleReductionKernel, "__call__", _built_in),
        (cupy.ElementwiseKernel, "__call__", _outputs),
        (cupy.ReductionKernel, "__call__", _outputs),
        (cupy.cuda.MemoryPointer, "memset_async", _memset),
    ]
    with contextlib.ExitStack() as stack:
        stack.callback(cupy.cuda.set_allocator, cupy.cuda.get_allocator())
        cupy.cuda.set_allocator(_allocate)
        for owner, name, value in replacements:
            stack.enter_context(swapped(owner, name, value))
        for kind, name, method in methods:
            stack.enter_context(calls_through(kind, lambda _, method=method: method, name))  # type: ignore[misc]
        yield


def _nothing(*_: Any, **__: Any) -> None:
    return None


class _Device(contextlib.nullcontext["_Device"]):
    id, compute_capability = 0, DEFAULT_ARCH.removeprefix("sm_")

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__(self)

    def use(self) -> "_Device":
        return self

    synchronize = _nothing


class _Stream(_Device):
    """An event too. Nothing is ever queued."""

    ptr, done, null = 0, True, cupy.cuda.Stream.null
    record = wait_event = _nothing


class _MemoryPool:
    free_all_blocks = set_limit = _nothing


def _allocate(size: int) -> Any:
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    address = memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, memory, 0), 0)


def _memset(pointer: Any, value: int, size: int, stream: Any = None) -> None:
    ctypes.memset(pointer.ptr, value, size)


def _interface(array: Any) -> dict[str, Any]:
    return {
        "shape": array.shape,
        "strides": None if array._c_contiguous else array.strides,
        "typestr": array.dtype.str,
        "descr": array.dtype.descr,
        "data": (array.data.ptr, False),
        "version": 3,
    }


class _Exported:
    """The base of a NumPy view, which keeps the device array alive."""

    def __init__(self, array: Any) -> None:
        self.array, self.__array_interface__ = array, array.__cuda_array_interface__


def _host_view(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_host_view, value))
    return np.asarray(_Exported(value)) if hasattr(value, "__cuda_array_interface__") else value


def _on_device(value: Any) -> Any:
    """A result of NumPy's as CuPy's array, on the same memory."""
    if type(value) is tuple:
        return tuple(map(_on_device, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    host = np.asarray(value)
    memory = cupy.cuda.UnownedMemory(host.ctypes.data, 0, host, 0)
    return cupy.ndarray(host.shape, host.dtype, cupy.cuda.MemoryPointer(memory, 0), host.strides)


def _by_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    def done(*args: Any, **kwargs: Any) -> Any:
        with np.errstate(all="ignore"):  # the values that kernels should have written are zeros
            return _on_device(function(*_host_view(args), **{k: _host_view(v) for k, v in kwargs.items()}))

    return done


def _random(name: str) -> Callable[..., Any]:
    def draw(*args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        drawn = getattr(_generator, name)(*args, **kwargs)
        return None if drawn is None else _on_device(np.asarray(drawn, dtype))

    return draw


def _array(
    source: Any,
    dtype: Any = None,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: int = 0,
    blocking: Any = False,
) -> Any:
    if (
        isinstance(source, cupy.ndarray)
        and not (copy or ndmin)
        and dtype in (None, source.dtype)
        and order in (None, "K")
    ):
        return source
    is_copied = copy or not hasattr(source, "__cuda_array_interface__")
    convert = np.array if is_copied else np.asarray
    host = convert(_host_view(source), dtype, order=order or "K")
    return _on_device(host[(None,) * (ndmin - host.ndim)] if ndmin > host.ndim else host)


def _get(array: Any, stream: Any = None, order: Any = "C", out: Any = None, blocking: bool = True) -> Any:
    if out is None:
        return np.array(_host_view(array), order=order)
    np.copyto(out, _host_view(array), "no")
    return out


def _built_in(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    name = kernel.name.removeprefix("cupy_")
    function = _copy if name == "copy" else getattr(np, name, None)
    if function is None:
        raise Error(
            f"The program runs CuPy's {name}, which needs a real GPU.", "Capture it on a machine with one."
        )
    return _by_numpy(function)(*args, **kwargs)


def _copy(source: Any, destination: Any, **_: Any) -> Any:
    np.copyto(destination, source, "unsafe")
    return destination


def _outputs(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    """A call's outputs, which have the right shape and type and are not computed."""
    return launcher.returned(kernel, planning.plan(kernel, args, kwargs, on_gpu=True))
