"""See, compare and tune the machine code of GPU kernels written in Python.

What `__all__` names here and in `codediff.plugin` is public. Every other module is private.
"""

from typing import Any

from codediff.api.inspection import code_diff, code_for, cuda_stats
from codediff.api.measurement import bench, profile
from codediff.api.programs import apply, capture
from codediff.api.targets import call
from codediff.api.tuning import load, tune
from codediff.model.errors import Error
from codediff.results.applied import Applied
from codediff.results.bench import Bench
from codediff.results.capture import Capture
from codediff.results.diff import Diff
from codediff.results.listing import Listing
from codediff.results.profile import Profile
from codediff.results.program_tuning import ProgramTuning
from codediff.results.stats import Stats, StatsTable
from codediff.results.tuning import Trial, Tuning

__version__ = "0.2.0"
__all__ = [
    "Applied", "Bench", "Capture", "Diff", "Error", "Listing", "Profile", "ProgramTuning", "Stats",
    "StatsTable", "Trial", "Tuning",
    "apply", "bench", "call", "capture", "code_diff", "code_for", "cuda_stats", "load", "profile", "tune",
]  # fmt: skip


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext codediff` calls."""
    from codediff.ui.notebook.magics import register

    register(shell)
