"""Compiles CUDA C++ to PTX with NVRTC, through bindings that need no driver."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from codediff.model.errors import Error
from codediff.support.process import excerpt
from codediff.support.text import from_utf8
from codediff.toolchain.extras import not_loaded

_HOST_CODE = re.compile(r"cannot open source file|not allowed in JIT mode")


class HasHostCode(Error):
    """The source needs a host's headers or has a host's functions, which only nvcc takes."""


class NvrtcOutput(NamedTuple):
    ptx: str
    cubin: bytes  # empty for a virtual architecture
    log: str
    symbol: str | None  # of the template instance that was asked for


def name() -> str:
    _, major, minor = _bindings().nvrtcVersion()
    return f"NVRTC {major}.{minor}"


def include_folders() -> list[str]:
    """Where the CUDA runtime's and CCCL's headers are."""
    from cuda import pathfinder

    found = (pathfinder.find_nvidia_header_directory(library) for library in ("cudart", "cccl"))
    return [folder for folder in found if folder]


def compile(
    source: str, file: str, options: Sequence[str], expression: str | None = None, others: Sequence[str] = ()
) -> NvrtcOutput:
    """Compiles a source to PTX and a cubin.

    `expression` names an instance of a template, which would otherwise not be compiled; so do `others`.
    """
    api = _bindings()
    _, program = api.nvrtcCreateProgram(source.encode(), file.encode(), 0, [], [])
    try:
        for instance in filter(None, (*others, expression)):
            api.nvrtcAddNameExpression(program, instance.encode())
        failed = api.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])[0]
        log = from_utf8(_fetch(api, program, "ProgramLog"))
        if failed:
            raise (HasHostCode if _HOST_CODE.search(log) else Error)(
                f"{name()} could not compile it:\n{excerpt(log)}", "Correct the source or its options."
            )
        symbol = api.nvrtcGetLoweredName(program, expression.encode())[1].decode() if expression else None
        return NvrtcOutput(from_utf8(_fetch(api, program, "PTX")), _fetch(api, program, "CUBIN"), log, symbol)
    finally:
        api.nvrtcDestroyProgram(program)


def _fetch(api: Any, program: Any, what: str) -> bytes:
    buffer = bytearray(getattr(api, f"nvrtcGet{what}Size")(program)[1])
    if buffer:
        getattr(api, f"nvrtcGet{what}")(program, buffer)
    return bytes(buffer)


def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise not_loaded("NVRTC", error) from None
    return nvrtc
