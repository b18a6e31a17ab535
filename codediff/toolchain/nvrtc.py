"""Compiles CUDA C++ to PTX with NVRTC, through bindings that need no driver."""

from collections.abc import Sequence
from typing import Any

from codediff.model.errors import Error
from codediff.toolchain.process import excerpt


def name() -> str:
    _, major, minor = _bindings().nvrtcVersion()
    return f"NVRTC {major}.{minor}"


def include_folders() -> list[str]:
    """Where the CUDA runtime's and CCCL's headers are."""
    from cuda import pathfinder

    found = (pathfinder.find_nvidia_header_directory(library) for library in ("cudart", "cccl"))
    return [folder for folder in found if folder]


def compile_ptx(
    source: str, file: str, options: Sequence[str], expression: str | None = None
) -> tuple[str, str | None]:
    """The PTX and, if `expression` names a template instance, that instance's symbol."""
    api = _bindings()
    _, program = api.nvrtcCreateProgram(source.encode(), file.encode(), 0, [], [])
    try:
        if expression:
            api.nvrtcAddNameExpression(program, expression.encode())
        if api.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])[0]:
            log = _fetch(api, program, "ProgramLog")
            raise Error(
                f"{name()} could not compile it:\n{excerpt(log)}", "Correct the source or its options."
            )
        symbol = api.nvrtcGetLoweredName(program, expression.encode())[1].decode() if expression else None
        return _fetch(api, program, "PTX"), symbol
    finally:
        api.nvrtcDestroyProgram(program)


def _fetch(api: Any, program: Any, what: str) -> str:
    buffer = bytearray(getattr(api, f"nvrtcGet{what}Size")(program)[1])
    getattr(api, f"nvrtcGet{what}")(program, buffer)
    return buffer.rstrip(b"\0").decode(errors="replace")


def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except Exception as error:  # the bindings report a missing library with several types
        raise Error(f"NVRTC did not load: {error}", "Install it: pip install nvidia-cuda-nvrtc") from None
    return nvrtc
