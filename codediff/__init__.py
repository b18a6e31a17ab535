"""See, compare and tune the machine code of GPU kernels written in Python.

What `__all__` names here and in `codediff.plugin` is public. Every other module is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from codediff.model.version import __version__ as __version__

if TYPE_CHECKING:
    from codediff.api.applying import apply
    from codediff.api.inspection import code_diff, code_for, cuda_stats
    from codediff.api.measurement import bench, profile
    from codediff.api.optimizing import optimize, optimized
    from codediff.api.programs import capture
    from codediff.api.targets import call
    from codediff.api.tuning import load, tune
    from codediff.model.errors import Error
    from codediff.results.applied import Applied, Optimized
    from codediff.results.bench import Bench
    from codediff.results.capture import Capture
    from codediff.results.diff import Diff
    from codediff.results.listing import Listing
    from codediff.results.profile import Profile
    from codediff.results.program_tuning import ProgramTuning
    from codediff.results.stats import Stats, StatsTable
    from codediff.results.tuning import Trial, Tuning

__all__ = [
    "Applied", "Bench", "Capture", "Diff", "Error", "Listing", "Optimized", "Profile", "ProgramTuning",
    "Stats", "StatsTable", "Trial", "Tuning",
    "apply", "bench", "call", "capture", "code_diff", "code_for", "cuda_stats", "load", "optimize",
    "optimized", "profile", "tune",
]  # fmt: skip
# Each is imported when it is first used, so that a library with the decorator, or a worker, starts quickly.
_MODULES = {
    "api.applying": "apply",
    "api.inspection": "code_diff code_for cuda_stats",
    "api.measurement": "bench profile",
    "api.optimizing": "optimize optimized",
    "api.programs": "capture",
    "api.targets": "call",
    "api.tuning": "load tune",
    "model.errors": "Error",
    "results.applied": "Applied Optimized",
    "results.bench": "Bench",
    "results.capture": "Capture",
    "results.diff": "Diff",
    "results.listing": "Listing",
    "results.profile": "Profile",
    "results.program_tuning": "ProgramTuning",
    "results.stats": "Stats StatsTable",
    "results.tuning": "Trial Tuning",
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            globals()[name] = getattr(importlib.import_module(f"codediff.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'codediff' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext codediff` calls."""
    from codediff.ui.notebook.magics import register

    register(shell)
