"""`cuda.as_cuda_array`, made quick: a new view is a copy of an earlier one of its shape, with another address."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from numba.cuda.core import config
from numba.cuda.cudadrv.devicearray import DeviceNDArray
from numba.cuda.cudadrv.driver import MemoryPointer

from codediff.frontends.numba.gpu.launch import packing
from codediff.support.memo import BoundedDict
from codediff.toolchain.driver import cu

_MOST_REMEMBERED = 4096


class _Template(NamedTuple):
    fields: dict[str, Any]
    context: Any
    size: int
    layout: packing.Layout


def quick_from_interface(usual_way: Callable[..., Any]) -> Callable[..., Any]:
    """`usual_way` is Numba's `from_cuda_array_interface`."""
    templates = BoundedDict[Hashable, _Template](_MOST_REMEMBERED)

    def from_cuda_array_interface(desc: Any, owner: Any = None, sync: bool = True) -> Any:
        try:
            layout = desc["shape"], desc.get("strides"), desc["typestr"], desc["version"], desc.get("mask")
            key = layout, desc.get("stream"), int(cu.types.cuCtxGetCurrent()[1])
            template, address = templates.get(key), desc["data"][0]
            is_known = template and template.context.device.primary_context is template.context
        except Exception:  # Numba says what is wrong with it
            return usual_way(desc, owner, sync)
        if not (template and is_known and type(address) is int):
            array = usual_way(desc, owner, sync)
            remember(key, array)
            return array
        array = DeviceNDArray.__new__(DeviceNDArray)
        array.__dict__ = template.fields.copy()
        array.gpu_data = MemoryPointer(template.context, cu.types.CUdeviceptr(address), template.size, owner)
        packing.keep_packed(array, template.layout, address)
        if sync and key[1] is not None and config.CUDA_ARRAY_INTERFACE_SYNC:
            array.stream.synchronize()
        return array

    def remember(key: Hashable, array: Any) -> None:
        fields, memory = {**vars(array), "gpu_data": None}, array.gpu_data
        try:
            layout = packing.layout_of_device_array(array)
        except Exception:  # no kernel takes such an array, though a copy may
            return
        if array.size:
            templates.remember(key, _Template(fields, memory.context, memory.size, layout))

    return from_cuda_array_interface
