"""The one way in which codediff loads a binary on a GPU, and launches a kernel."""

import copy
import ctypes
import functools
import itertools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.toolchain.driver import DriverError, cu, function_attribute

WORD = 8
_SPARE_WORDS = 16  # for the parameters that an edit adds

# A launch with all but its parameters. It takes `Parameters.address` and 0, and returns the driver's (status,).
BoundLaunch = Callable[[int, int], tuple[Any]]


class Parameters(threading.local):
    """Each thread's buffer for a kernel's parameters, each in whole words, and the pointers that the driver reads.

    `fill` takes a value for each of the `struct` formats. One format may cover several parameters.
    """

    def __init__(self, sizes: Sequence[int], formats: Sequence[str] | None = None) -> None:
        layout = struct.Struct("<" + "".join(map(padded, formats or [f"{size}s" for size in sizes])))
        self.end = layout.size
        self.buffer = bytearray(layout.size + _SPARE_WORDS * WORD)
        steps = [size + -size % WORD for size in sizes] + [WORD] * _SPARE_WORDS
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.buffer))
        self._pointers = (ctypes.c_void_p * len(steps))(*itertools.accumulate(steps[:-1], initial=start))
        self.address = ctypes.addressof(self._pointers)
        self.fill = functools.partial(layout.pack_into, self.buffer, 0)


def padded(form: str) -> str:
    """A `struct` format, lengthened to whole words."""
    return f"{form}{-struct.calcsize('<' + form) % WORD}x"


def bind_launch(function: Any, launch: Launch, cooperative: bool, stream: Any) -> BoundLaunch:
    head = function, *launch.grid, *launch.block, launch.shared, cu.types.CUstream(int(stream))
    if cooperative:
        return lambda address, _: cu.types.cuLaunchCooperativeKernel(*head, address)
    return functools.partial(cu.types.cuLaunchKernel, *head)


class LoadedBinary:
    """A cubin or PTX, loaded as a library, which belongs to no context and so outlives a context's reset.

    It is not unloaded when it is collected, since a CUDA graph may hold its kernel for as long as the process runs.
    """

    def __init__(
        self,
        image: bytes,
        entry: str,
        device: int,
        cooperative: bool = False,
        carveout: int | None = None,
        max_registers: int | None = None,
    ) -> None:
        self._device, self._cooperative = device, cooperative
        options = {cu.types.CUjit_option.CU_JIT_MAX_REGISTERS: max_registers} if max_registers else {}
        self._library = cu.LibraryLoadData(
            image + b"\0", [*options], [*options.values()], len(options), [], [], 0
        )
        self._choose(entry)
        if carveout is not None:
            self._set("PREFERRED_SHARED_MEMORY_CARVEOUT", carveout)

    def _choose(self, entry: str) -> None:
        self.entry, self._kernel = entry, cu.LibraryGetKernel(self._library, entry.encode())
        self._function = cu.types.CUfunction(int(self._kernel))
        self._shared_allowed, self._lock = 0, threading.Lock()

    def with_entry(self, entry: str) -> "LoadedBinary":
        """Another kernel of the same library."""
        other = copy.copy(self)
        other._choose(entry)
        return other

    def in_context(self) -> Any:
        """The kernel as a function of the current context, into which this loads it now."""
        return cu.KernelGetFunction(self._kernel)

    def unload(self) -> None:
        cu.LibraryUnload(self._library)

    def variable(self, name: str) -> tuple[int, int]:
        """A variable's address and size; zeros if this build has no use for it."""
        failed, address, size = cu.types.cuLibraryGetGlobal(self._library, name.encode())
        return (0, 0) if failed else (int(address), size)

    def address_of(self, variable: str, size: int) -> int:
        address, own_size = self.variable(variable)
        if own_size != size:
            raise Error(
                f"The variable {variable} has {own_size} bytes in the tuned binary, and {size} in the kernel."
            )
        return address

    def bind(self, launch: Launch, stream: Any) -> BoundLaunch:
        """It also asks the driver for the launch's dynamic shared memory, which past 48 KB in all must be done."""
        with self._lock:  # the limit only grows, or one thread could lower it under another's launch
            if launch.shared > self._shared_allowed:
                self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", launch.shared)
                self._shared_allowed = launch.shared
        return bind_launch(self._function, launch, self._cooperative, stream)

    def launch(self, launch: Launch, parameters: Parameters, stream: Any) -> None:
        (status,) = self.bind(launch, stream)(parameters.address, 0)
        if status:
            raise DriverError.of("LaunchKernel", status)

    def _set(self, attribute: str, value: int) -> None:
        cu.KernelSetAttribute(function_attribute(attribute), value, self._kernel, self._device)
