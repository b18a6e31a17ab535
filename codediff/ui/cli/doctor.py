"""`codediff doctor`: which tools were found, which of them work, and the command that fixes the rest."""

import importlib.metadata
import importlib.util
import os
import platform
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from codediff.api.inspection import cuda_stats
from codediff.api.targets import call
from codediff.gpu import ncu
from codediff.model.errors import Error, install_extra
from codediff.render.blocks import Block, Note, Table, Title
from codediff.results.base import Result, plain
from codediff.support import cache
from codediff.toolchain import compatibility, extras, nvjitlink, nvrtc, tools
from codediff.tuning import compileiq

# (what it gives, module, distribution, extra)
_BACK_ENDS = (
    ("Triton", "triton", "triton", "triton"),
    ("Helion", "helion", "helion", "helion"),
    ("numba-cuda-mlir", "numba_cuda_mlir", "numba-cuda-mlir", "mlir"),
    ("Warp", "warp", "warp-lang", "warp"),
    ("CuTe DSL", "cutlass", "nvidia-cutlass-dsl", "cute"),
    ("cuTile", "cuda.tile", "cuda-tile", "cutile"),
    ("Slang", "slangpy", "slangpy", "slang"),
)


class Check(NamedTuple):
    name: str
    works: bool
    found: str
    fix: str = ""
    status: str = "ok"  # or "missing", or "unfit" for what is there and does not work with the rest


class Report(Result):
    def __init__(self) -> None:
        major = extras.cuda_major()
        probes: dict[str, Callable[[], str]] = {
            "ptxas": lambda: _copies("ptxas"),
            "nvdisasm": lambda: _copies("nvdisasm"),
            "nvJitLink": nvjitlink.name,
            "NVRTC": nvrtc.name,
            "Numba CUDA to SASS": _numba,
            "ACF search": _acf_search,
            "Driver": compatibility.check_driver,
            "GPU timing": compatibility.check_gpus,
            "Counters": lambda: str(ncu.find()),
            "CuPy kernels": _package("cupy", f"cupy-cuda{major}x", "cupy-cu12" if major == 12 else "cupy"),
            **{name: _package(*details) for name, *details in _BACK_ENDS},
            "OpenCL C": lambda: _copies("clang"),
            "SPIR-V": lambda: _copies("spirv-dis"),
        }
        self.checks = [_check(name, probe) for name, probe in probes.items()]

    def to_dict(self) -> dict[str, Any]:
        return {"checks": plain(self.checks)}

    def _blocks(self) -> Iterable[Block]:
        yield Title("codediff doctor", f"Python {platform.python_version()} · cache in {cache.folder()}")
        yield Table(("", "", "Found"), [(c.name, c.status, c.found) for c in self.checks], "l")
        yield from (Note(f"{check.name}: {check.fix}", "command") for check in self.checks if check.fix)


def _check(name: str, probe: Callable[[], str]) -> Check:
    try:
        return Check(name, True, probe())
    except Error as error:
        status = "unfit" if isinstance(error, compatibility.Incompatible) else "missing"
        return Check(name, False, " ".join(error.cause.split())[:200], error.fix, status)


def _copies(name: str) -> str:
    return "; ".join(f"{tool} at {tool.path}" for tool in tools.installed(name) or [tools.find(name)])


def _package(module: str, distribution: str, extra: str) -> Callable[[], str]:
    def probe() -> str:
        parent = module.partition(".")[0]  # asking for a module of a missing package raises
        if importlib.util.find_spec(parent) is None or importlib.util.find_spec(module) is None:
            raise Error("Not installed.", install_extra(extra))
        try:
            return f"{distribution} {importlib.metadata.version(distribution)}"
        except importlib.metadata.PackageNotFoundError:
            return module

    return probe


def _numba() -> str:
    def probe(x: Any) -> None:
        x[0] += 1

    try:
        stats = cuda_stats(call(probe)(np.zeros(1, np.float32)))
    except (Error, ImportError) as error:
        raise Error(getattr(error, "cause", str(error)), extras.install_cuda(with_numba=True)) from None
    return f"numba-cuda {importlib.metadata.version('numba-cuda')} compiles for {stats.arch}"


def _acf_search() -> str:
    fix = install_extra("acf" if extras.wants_numba() else "compileiq")
    if not compileiq.is_installed():
        raise Error("CompileIQ is not installed; edits and flags are still searched.", fix)
    if not any(tool.version[:2] in compileiq.releases() for tool in tools.installed("ptxas")):
        raise Error(f"{compileiq.what_it_fits()}, which was not found.", fix)
    version = f"CompileIQ {importlib.metadata.version('compileiq')}"
    if not (mirror := os.environ.get("CIQ_SEARCH_SPACES_DIR")):
        return f"{version}; its search space downloads from GitHub on first use (not tried)"
    with compileiq.AcfSource(seed=0) as source:
        source.ask()
    return f"{version}, with the search spaces in {mirror}"
