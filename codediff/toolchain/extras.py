"""Which of the extras for CUDA suits this machine, for messages about a missing part of CUDA."""

import importlib.metadata
import re
import sys

from codediff.model.errors import Error, install_extra
from codediff.support import process

# These pin NVIDIA's libraries. pip keeps to an installed package's pins only if the command names it.
_FRAMEWORKS = ("torch", "cudf-cu12", "cudf-cu13")


def cuda_major() -> int:
    """The major release of CUDA to install: 12 where its packages are installed or the driver is too old for 13."""
    if any(re.search(r"-(cu12|cuda12x)$", name) for name in _installed() if "cutlass" not in name):
        return 12
    return 12 if 0 < _driver_major() < 13 else 13


def install_cuda(with_numba: bool = False) -> str:
    """The fix for a missing or mismatched NVIDIA tool or library, or for a missing numba-cuda."""
    if sys.platform == "darwin":
        return (
            "NVIDIA has no compilers for macOS. Text files, saved results and CPU code work here; "
            "for the rest, use Linux, Windows or Colab."
        )
    extra = f"{'cu' if with_numba or wants_numba() else 'toolkit'}{cuda_major()}"
    return " ".join(
        [install_extra(extra), *sorted(_installed().intersection(_FRAMEWORKS), key=_FRAMEWORKS.index)]
    )


def wants_numba() -> bool:
    """False for a user of other compilers alone, whose NumPy the extras with Numba would hold back."""
    installed = _installed()
    return "numba-cuda" in installed or installed.isdisjoint(("numba-cuda-mlir", "triton"))


def not_loaded(library: str, error: Exception) -> Error:
    return process.lack_of_memory(library, str(error)) or Error(
        f"{library} did not load: {error}", install_cuda()
    )


def _installed() -> set[str]:
    return {(package.name or "").lower().replace("_", "-") for package in importlib.metadata.distributions()}


def _driver_major() -> int:
    """The major release of CUDA that the driver knows; 0 without one. Asking does not initialise CUDA."""
    try:
        from cuda.bindings import driver

        return int(driver.cuDriverGetVersion()[1] or 0) // 1000
    except (ImportError, RuntimeError):  # the bindings raise this, or a subclass, for a missing library
        return 0
