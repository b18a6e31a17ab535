"""Lets both of Numba's GPU compilers build their linked CUDA C++ with no driver."""

from typing import Any

from codediff.toolchain import nvrtc


class DriverlessProgram:
    """cuda.core's Program asks for the driver's version before it makes PTX; NVRTC itself does not."""

    def __init__(self, real: Any, source: str, language: str, options: Any) -> None:
        self._program = real(source, language, options=options)
        self._source, self._options = source, options

    def compile(self, kind: str, logs: Any) -> Any:
        from cuda.core import ObjectCode

        if kind != "ptx":
            return self._program.compile(kind, logs=logs)
        flags = [flag.decode() for flag in self._options.as_bytes("nvrtc")]
        text = nvrtc.compile(self._source, self._options.name, flags).ptx
        return ObjectCode.from_ptx(text.encode(), name=self._options.name)
