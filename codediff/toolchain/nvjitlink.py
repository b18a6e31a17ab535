"""NVIDIA's linker library: it joins objects, and compiles PTX as relocatable code."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from codediff.model.errors import Error
from codediff.support.process import excerpt
from codediff.toolchain.extras import install_cuda, not_loaded
from codediff.toolchain.logs import remedy_for

_INPUT_TYPES = {
    ".cubin": "CUBIN",
    ".ptx": "PTX",
    ".ltoir": "LTOIR",
    ".fatbin": "FATBIN",
    ".o": "OBJECT",
    ".a": "LIBRARY",
}


def version() -> tuple[int, ...]:
    return tuple(_bindings().version())


def name() -> str:
    return f"nvJitLink {'.'.join(map(str, version()))}"


def link(inputs: Sequence[tuple[str, bytes]], options: Sequence[str]) -> tuple[bytes, str]:
    """The cubin (the PTX, with `-ptx`) and the log. Each input's kind is the suffix of its name."""
    api = _bindings()
    options = [*options, "-verbose", "-no-cache"]  # a link from the cache has no log
    try:
        handle = api.create(len(options), list(options))
    except api.nvJitLinkError as error:
        raise Error(
            f"{name()} refuses {' '.join(options)}: {error}.", "Check arch= and ptxas_options."
        ) from None
    try:
        for file, content in inputs:
            kind = getattr(api.InputType, _INPUT_TYPES.get(PurePath(file).suffix, "ANY"))
            data = content + b"\0" if file.endswith(".ptx") else content
            api.add_data(handle, kind, data, len(data), file)
        api.complete(handle)
        output = _fetch(api, handle, "linked_ptx" if "-ptx" in options else "linked_cubin")
        return output, _log(api, handle, "info_log")
    except api.nvJitLinkError as error:
        log = _log(api, handle, "error_log")
        is_too_old = "newer version of nvJitLink" in log
        raise Error(
            f"{name()} failed:\n{excerpt(log) or error}",
            install_cuda() if is_too_old else remedy_for(log) or "Correct what the log names.",
        ) from None
    finally:
        api.destroy(handle)


def _log(api: Any, handle: int, which: str) -> str:
    return _fetch(api, handle, which).rstrip(b"\0").decode(errors="replace")


def _fetch(api: Any, handle: int, what: str) -> bytes:
    buffer = bytearray(getattr(api, f"get_{what}_size")(handle))
    if buffer:
        getattr(api, f"get_{what}")(handle, buffer)
    return bytes(buffer)


def _bindings() -> Any:
    try:
        from cuda.bindings import nvjitlink

        nvjitlink.version()
    except (ImportError, OSError, RuntimeError) as error:
        raise not_loaded("nvJitLink", error) from None
    return nvjitlink
