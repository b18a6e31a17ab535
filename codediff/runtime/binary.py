"""An artifact on one GPU of this process."""

import ctypes
import functools
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from codediff.model.artifact import Artifact
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.driver import PLAIN_SHARED_BYTES, cu, function_attribute, launch_kernel

_WORD = 8


class LoadedBinary:
    """It is loaded as a library, which belongs to no context, and so outlives a context's reset."""

    def __init__(self, artifact: Artifact, device: int, cooperative: bool, carveout: int | None) -> None:
        cubin = Cubin(artifact.cubin)
        self.entry, self._device, self._cooperative = artifact.entry, device, cooperative
        self._library = cu.LibraryLoadData(artifact.cubin, [], [], 0, [], [], 0)
        self._kernel = cu.LibraryGetKernel(self._library, artifact.entry.encode())
        self._function = cu.types.CUfunction(int(self._kernel))
        self._sizes = cubin.parameter_sizes(artifact.entry)
        self._wide = {index: size for index, size in enumerate(self._sizes) if size > _WORD}
        self._slots_for = functools.cache(_Slots)
        # The driver reads only the low bytes of a word.
        self._slots = _Slots([f"{size}s" if size > _WORD else "q" for size in self._sizes])
        self._shared_allowed = PLAIN_SHARED_BYTES - (cubin.resources(artifact.entry).shared or 0)
        self._lock = threading.Lock()
        weakref.finalize(self, cu.types.cuLibraryUnload, self._library).atexit = False
        if carveout is not None:
            self._set("PREFERRED_SHARED_MEMORY_CARVEOUT", carveout)

    def address_of(self, variable: str, size: int) -> int:
        address, own_size = cu.LibraryGetGlobal(self._library, variable.encode())
        if own_size != size:
            raise Error(
                f"The variable {variable} has {own_size} bytes in the tuned binary, and {size} in the kernel."
            )
        return int(address)

    def launch(self, launch: Launch, values: Sequence[Any], stream: int) -> None:
        if launch.shared > self._shared_allowed:
            with self._lock:  # the limit only grows, or one thread could lower it under another's launch
                if launch.shared > self._shared_allowed:
                    self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", launch.shared)
                    self._shared_allowed = launch.shared
        try:
            if self._wide:
                values = list(values)
                for index, size in self._wide.items():
                    values[index] = values[index].to_bytes(size, "little", signed=True)
            self._slots.fill(*values)
        except (struct.error, IndexError, OverflowError) as error:
            raise Error(
                f"The arguments do not fit the binary's {len(self._sizes)} parameters: {error}.",
                "Tune the kernel again.",
            ) from None
        launch_kernel(self._function, launch, self._cooperative, stream, self._slots.address)

    def repeater(
        self, launch: Launch, formats: Sequence[str], more_values: Sequence[int], stream: int
    ) -> Callable[[Sequence[Any]], bool]:
        """What makes a launch again with other numbers, each in its format. It says whether the driver took it."""
        slots = self._slots_for((*formats, *("q" for _ in more_values)))
        head = self._function, *launch.grid, *launch.block, launch.shared, cu.types.CUstream(stream)
        call = functools.partial(
            cu.types.cuLaunchCooperativeKernel if self._cooperative else cu.types.cuLaunchKernel, *head
        )
        tail = () if self._cooperative else (0,)

        def repeat(values: Sequence[Any]) -> bool:
            slots.fill(*values, *more_values)
            return not call(slots.address, *tail)[0]

        return repeat

    def _set(self, attribute: str, value: int) -> None:
        cu.KernelSetAttribute(function_attribute(attribute), value, self._kernel, self._device)


class _Slots(threading.local):
    """Each thread's room for the parameters, and the array of pointers to it that the driver reads."""

    def __init__(self, formats: Sequence[str]) -> None:
        padded = [f"{form}{-struct.calcsize('<' + form) % _WORD}x" for form in formats]
        layout = struct.Struct("<" + "".join(padded))
        self._room = ctypes.create_string_buffer(layout.size)
        offsets = (struct.calcsize("<" + "".join(padded[:index])) for index in range(len(padded)))
        self._pointers = (ctypes.c_void_p * len(padded))(
            *(ctypes.addressof(self._room) + at for at in offsets)
        )
        self.fill = functools.partial(layout.pack_into, self._room, 0)
        self.address = ctypes.addressof(self._pointers)
