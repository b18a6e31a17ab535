"""Calls of a Warp kernel. It has one binary for each block size, and for each overload if it is generic."""

from collections.abc import Mapping, Sequence
from typing import Any

import warp
from warp._src import context

from codediff.frontends.common.with_kernel import LauncherWithKernel
from codediff.frontends.launching import Packed, packed, unlike_tuned
from codediff.frontends.warp import arguments
from codediff.model.errors import Error
from codediff.model.job import Call
from codediff.model.launch import Interface


class WarpLauncher(LauncherWithKernel):
    """Its `config` is the launch's `dim`, and its keywords are those of `wp.launch`."""

    def __init__(self, interface: Interface, compiled: Any = None) -> None:
        super().__init__(interface, compiled)
        self._hash = self._own_hash()

    def _own_hash(self) -> Any:
        """It covers the functions and constants that the kernel uses, and Warp renews it when one is redefined."""
        self.original.module.get_module_hash(self.interface.details["block_dim"])
        return self.original.hash

    def divergence(self) -> str | None:
        return None if self._own_hash() == self._hash else "Your kernel has changed since it was tuned."

    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        details = self.interface.details
        if not details["plain"]:
            raise arguments.not_plain()
        if reason := self.divergence():
            raise Error(reason)
        if context.runtime.tape or context.runtime.captures:
            raise Error("A tape or a graph is recording, which only Warp's own launch reaches.")
        try:
            call = arguments.read_call(Call(self.original, config, tuple(args), self._completed(kwargs)))
        except (RuntimeError, TypeError, ValueError) as error:
            raise unlike_tuned(self.interface, f"Warp refuses this call: {error}") from None
        shape = call.shape(details["shared"])
        own = call.block_dim, arguments.signature(call.kernel)
        if shape is None or call.adjoint or own != (details["block_dim"], self.interface.signature):
            raise unlike_tuned(self.interface, "this call has other types, another block_dim or is backward")
        if not (device := arguments.device_of(call)).is_cuda:
            raise Error("The launch is on the CPU.")
        return packed(arguments.bind(call, shape), call.stream or device.stream)

    def run_original(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return warp.launch(self.original, config, args, **self._completed(kwargs))

    def _completed(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {"block_dim": self.interface.details["block_dim"], **kwargs}
