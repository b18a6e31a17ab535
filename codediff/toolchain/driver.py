"""The CUDA driver's calls, raising where they would return a status."""

import functools
from typing import Any

from codediff.model.errors import Error
from codediff.model.geometry import Launch

PLAIN_SHARED_BYTES = 48 * 1024  # static and dynamic together; for more, a kernel must ask the driver


class DriverError(Error):
    @property
    def status(self) -> str:
        return self.cause.rpartition(": ")[2].rstrip(".")


class _Driver:
    """`cu.MemAlloc(size)` is `cuMemAlloc(size)`; `cu.types` holds the bindings' enumerations."""

    @functools.cached_property
    def types(self) -> Any:
        from cuda.bindings import driver

        return driver

    def __getattr__(self, name: str) -> Any:
        function = getattr(self.types, f"cu{name}")

        def checked(*args: Any) -> Any:
            status, *values = function(*args)
            if status:
                raise DriverError(
                    f"The CUDA driver failed in cu{name}: {status.name}.", "Run `codediff doctor`."
                )
            return values[0] if len(values) == 1 else values

        setattr(self, name, checked)
        return checked


cu = _Driver()


def function_attribute(name: str) -> Any:
    return getattr(cu.types.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


def launch_kernel(function: Any, shape: Launch, cooperative: bool, stream: Any, parameters: int) -> None:
    """`parameters` is the address of an array of pointers to their values."""
    arguments = (function, *shape.grid, *shape.block, shape.shared, stream, parameters)
    if cooperative:
        cu.LaunchCooperativeKernel(*arguments)
    else:
        cu.LaunchKernel(*arguments, 0)
