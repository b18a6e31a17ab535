"""Finds every installed copy of a tool, and chooses among them."""

import contextlib
import functools
import logging
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from codediff.model.errors import Error
from codediff.support import process
from codediff.toolchain.extras import cuda_major, install_cuda

INSTALL = {  # CUDA's own tools come with an extra
    "ncu": "conda install -c conda-forge nsight-compute",
    "clang": "conda install -c conda-forge clang rocm-device-libs",
    "spirv-dis": "conda install -c conda-forge spirv-tools",
}
_SUFFIXES = ("", ".exe")
_DROPPED = ((35, "10.2"), (50, "11.8"), (75, "12.9"))  # the oldest target of the release that follows
_VERSION = re.compile(r"(?:, V|[Vv]ersion |SPIRV-Tools v?)(\d+(?:\.\d+)+)")


@dataclass(frozen=True)
class Tool:
    name: str
    path: str
    version: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name} {'.'.join(map(str, self.version))}"


def installed(name: str) -> list[Tool]:
    """Every working copy of a tool, the preferred first.

    NVIDIA's wheels lead, because they match the wheels that Numba compiles with. Triton's own copies
    come last. Within each group the newest leads.
    """
    found: dict[str, Tool] = {}
    for folders in (_wheel_folders(), _system_folders(), _triton_folders()):
        # Triton has a second ptxas, which it uses for newer GPUs.
        paths = (folder / file for folder in folders for file in (name, f"{name}-blackwell"))
        tools = [tool for path in paths if (tool := _probe(name, path))]
        for tool in sorted(tools, key=lambda tool: tool.version, reverse=True):
            found.setdefault(os.path.realpath(tool.path), tool)
    return list(found.values())


def find(name: str, choice: str | None = None) -> Tool:
    """A tool's preferred copy, or the one that `choice` names by path or by version."""
    if choice is not None and not re.fullmatch(r"\d+(\.\d+)*", choice):
        path = Path(choice).expanduser().absolute()
        tool = _probe(name, path / name if os.path.isdir(path) else path)  # noqa: PTH112 - never raises
        if tool is None:
            raise Error(f"{choice} is not a working {name}.", _alternatives(name))
        return tool
    wanted = tuple(map(int, choice.split("."))) if choice else ()
    for tool in installed(name):
        if tool.version[: len(wanted)] == wanted:
            return tool
    raise Error(f"{name} {choice + ' ' if choice else ''}was not found.", _alternatives(name))


def last_release_for(arch: str) -> str | None:
    """The last CUDA release that knows an architecture, if later ones have dropped it."""
    number = int(arch.removeprefix("sm_").rstrip("af"))
    return next((release for oldest, release in _DROPPED if number < oldest), None)


def _alternatives(name: str) -> str:
    if tools := installed(name):
        return f"Give a path, or one of the versions found: {', '.join(map(str, tools))}."
    if name in INSTALL:
        return f"Install it: {INSTALL[name]}"
    if sys.platform == "darwin":
        return install_cuda()
    compiler = "nvidia-cuda-nvcc-cu12" if cuda_major() == 12 else "'nvidia-cuda-nvcc>=13,<14'"
    wheel = compiler if name in ("ptxas", "nvcc") else f"nvidia-cuda-{name}"
    return f"{install_cuda()}\nOr for this tool alone: pip install {wheel}"


def _wheel_folders() -> Iterator[Path]:
    for entry in sys.path:
        yield Path(entry, "nvidia/cu13/bin").absolute()
        yield Path(entry, "nvidia/cuda_nvcc/bin").absolute()


def _triton_folders() -> Iterator[Path]:
    return (Path(entry, "triton/backends/nvidia/bin").absolute() for entry in sys.path)


def _system_folders() -> Iterator[Path]:
    yield from (Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute())
    for variable in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"):
        if os.environ.get(variable):
            yield Path(os.environ[variable], "bin")
    yield from (Path(sys.prefix, "bin"), Path(sys.prefix, "Library/bin"))  # conda's, on Windows
    yield from Path("/usr/local").glob("cuda*/bin")
    yield from Path("/opt/nvidia/nsight-compute").glob("*")
    if programs := os.environ.get("PROGRAMFILES"):
        yield from Path(programs).glob("NVIDIA GPU Computing Toolkit/CUDA/v*/bin")
        yield from Path(programs).glob("NVIDIA Corporation/Nsight Compute*/target/windows-desktop-*")


def _probe(name: str, path: Path) -> Tool | None:
    for file in (Path(f"{path}{suffix}") for suffix in _SUFFIXES):
        with contextlib.suppress(
            OSError, ValueError
        ):  # a folder that cannot be read; a name that none can have
            if os.access(file, os.X_OK) and file.is_file():
                return _ask_version(name, str(file), file.stat().st_mtime_ns)
    return None


@functools.lru_cache(maxsize=64)
def _ask_version(name: str, path: str, modified: int) -> Tool | None:
    try:
        answer = process.run([path, "--version"], deadline=30)
    except process.OutOfMemory:
        raise
    except Error as error:
        logging.getLogger("codediff").debug("%s does not tell its version: %s", path, error)
        return None
    match = _VERSION.search(answer.stdout + answer.stderr)
    return Tool(name, path, tuple(map(int, match[1].split(".")))) if match else None
