"""The binaries that the driver really loads, as NVIDIA's profiling library CUPTI sees them, whoever compiled them."""

import contextlib
import ctypes

import pytest
from cuda import pathfinder

RESOURCES, MODULE_LOADED = 3, 6


class Module(ctypes.Structure):
    _fields_ = (("number", ctypes.c_uint32), ("size", ctypes.c_size_t), ("cubin", ctypes.c_void_p))


class Resource(ctypes.Structure):
    _fields_ = (("context", ctypes.c_void_p), ("stream", ctypes.c_void_p), ("module", ctypes.POINTER(Module)))


@contextlib.contextmanager
def loaded_cubins():
    try:
        cupti = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip("needs CUPTI")
    cubins, subscriber = [], ctypes.c_void_p()

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.POINTER(Resource))
    def keep(_data, _domain, _event, resource):
        module = resource.contents.module.contents
        cubins.append(ctypes.string_at(module.cubin, module.size))

    assert cupti.cuptiSubscribe(ctypes.byref(subscriber), keep, None) == 0
    try:
        assert cupti.cuptiEnableCallback(1, subscriber, RESOURCES, MODULE_LOADED) == 0
        yield cubins
    finally:
        cupti.cuptiUnsubscribe(subscriber)
