"""Which of the extras `cu12` and `cu13` suits this machine, for messages about a missing part of CUDA."""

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


def install_cuda() -> str:
    """The fix for a missing or mismatched NVIDIA tool or library."""
    if sys.platform == "darwin":
        return (
            "NVIDIA has no compilers for macOS. Text files, saved results and CPU code work here; "
            "for the rest, use Linux, Windows or Colab."
        )
    installed = _installed()
    return " ".join(
        [install_extra(f"cu{cuda_major()}"), *(name for name in _FRAMEWORKS if name in installed)]
    )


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
