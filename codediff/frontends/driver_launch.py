"""Launches a finished binary in this process, for front ends whose compilers cannot be handed one."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

from codediff.model.artifact import Artifact
from codediff.model.errors import Error
from codediff.model.launch import KernelCall, Pointer
from codediff.support.arrays import describe_array, launch_facts
from codediff.toolchain.device import require_gpu_for
from codediff.toolchain.driver import cu, launch_kernel

_DEFAULT_SHARED_BYTES = 48 * 1024


class DriverKernel:
    """`kernel[config](*args)`. A front end says how those become a launch, and on which stream."""

    def __init__(self, variants: Sequence[Artifact]) -> None:
        self._variants = variants
        self._loaded: dict[tuple[int, int], Any] = {}  # by context and variant

    def __getitem__(self, config: Any) -> Callable[..., None]:
        return functools.partial(self.run, config)

    def run(self, config: Any, /, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError

    def launch(self, call: KernelCall, stream: Any) -> None:
        """The first variant that fits; the last fits every launch."""
        require_gpu_for(self._variants[0].arch)
        values = [_address(p) if isinstance(p, Pointer) else p.data for p in call.parameters]
        facts = launch_facts(call)
        fitting = (index for index, variant in enumerate(self._variants) if not variant.objection(facts))
        function = self._function(next(fitting, len(self._variants) - 1))
        if call.launch.shared > _DEFAULT_SHARED_BYTES // 2:
            limit = cu.types.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            cu.FuncSetAttribute(function, limit, call.launch.shared)
        pointers = (ctypes.c_char_p * len(values))(*values)
        launch_kernel(function, call.launch, call.cooperative, _handle(stream), ctypes.addressof(pointers))

    def _function(self, index: int) -> Any:
        if not int(cu.CtxGetCurrent()):
            cu.CtxSetCurrent(cu.DevicePrimaryCtxRetain(0))
        key, variant = (int(cu.CtxGetCurrent()), index), self._variants[index]
        if key not in self._loaded:
            self._loaded[key] = cu.ModuleGetFunction(cu.ModuleLoadData(variant.cubin), variant.entry.encode())
        return self._loaded[key]


def stream_in(config: Any) -> Any:
    return config[2] if isinstance(config, tuple) and len(config) > 2 else 0


def _address(pointer: Pointer) -> bytes:
    layout = describe_array(pointer.array)
    if not layout.on_device:
        raise Error(f"The argument {pointer.name} is on the host.", "Copy it to the GPU first.")
    return layout.address.to_bytes(8, "little")


def _handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    return int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)) or 0)
