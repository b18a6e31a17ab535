"""The CUDA driver's calls, raising where they would return a status."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from codediff.model.errors import Error

PLAIN_SHARED_BYTES = 48 * 1024  # static and dynamic together; for more, a kernel must ask the driver
LEGACY_STREAM = 1  # the default stream that all threads share, whatever 0 has been set to mean


class DriverError(Error):
    @classmethod
    def of(cls, function: str, status: Any) -> "DriverError":
        return cls(f"The CUDA driver failed in cu{function}: {status.name}.", "Run `codediff doctor`.")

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
                raise DriverError.of(name, status)
            return values[0] if len(values) == 1 else values

        setattr(self, name, checked)
        return checked


cu = _Driver()


def function_attribute(name: str) -> Any:
    return getattr(cu.types.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


def is_capturing(stream: int) -> bool:
    """Whether work on this stream would go into a CUDA graph, or would break one that is being recorded."""
    failed, status = cu.types.cuStreamIsCapturing(stream)
    return bool(failed or int(status))


@contextlib.contextmanager
def relaxed_capture_mode() -> Iterator[None]:
    """Lets this thread wait and allocate while another stream records a graph, which that would else break."""
    relaxed = cu.types.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    usual = cu.ThreadExchangeStreamCaptureMode(relaxed)
    try:
        yield
    finally:
        cu.ThreadExchangeStreamCaptureMode(usual)
