"""What CuPy compiles for a RawKernel or a RawModule, read without asking it to compile."""

import sys
from typing import Any

from codediff.model.errors import Error

NVRTC_ONLY = "--device-as-default-execution-space"
# A RawModule hides some of its fields, but pickles them all, in this order.
_MODULE_FIELDS = (
    "backend", "code", "enable_cooperative_groups", "file_path", "jitify", "log_stream", "name_expressions",
    "options", "translate_cucomplex",
)  # fmt: skip


def is_raw(target: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return hasattr(cupy, "RawModule") and isinstance(target, cupy.RawKernel | cupy.RawModule)  # type: ignore[union-attr]


class RawSource:
    def __init__(self, target: Any) -> None:
        import cupy

        self._target, self._is_module = target, isinstance(target, cupy.RawModule)
        if self._is_module:
            _, arguments, *state = target.__reduce__()
            self._fields = dict(zip(_MODULE_FIELDS, state[0] if state else arguments[-1], strict=False))
        else:
            self._fields = target.__getstate__()
        if target.code is None:
            raise Error(f"This kernel was loaded from {target.file_path}.", "Give the path of that file.")
        self.name: str | None = self._fields.get("name")
        self.instances: tuple[str, ...] = self._fields["name_expressions"] or ()  # of templates

    def program(self) -> tuple[str, tuple[str, ...]]:
        """The text and the flags. CuPy adds its headers and flushes denormals to zero, which changes the code."""
        from cupy._core import core

        from codediff.frontends.cupy.planning import program_of

        _, text, flags = program_of(
            lambda: core.compile_with_cache(
                self._target.code,
                tuple(self._target.options),
                prepend_cupy_headers=False,
                translate_cucomplex=self._fields["translate_cucomplex"],
            )
        )
        return text, (*flags, "-ftz=true", NVRTC_ONLY)

    def kernel(self, symbol: str) -> Any:
        """What `get_function` gives on a GPU. It shares the module's binary, and so its variables."""
        if not self._is_module:
            return self._target
        kernel = sys.modules["cupy"].RawKernel("", symbol)
        kernel.__setstate__({**kernel.__getstate__(), **self._fields, "name": symbol})
        return kernel
