"""A kernel that is built for a debugger, and so is not optimised."""

from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding
from codediff.analysis.findings.remedies import in_language, with_steps
from codediff.analysis.rewrites.expressions import with_options

_OPTIMISED = "Build it without its debug options."
_TAKE_THE_OPTION = ("numba_cuda", "cuda_cpp", "warp")


def find(execution: Execution) -> Iterator[Finding]:
    if not execution.is_debug:
        return
    stack = execution.evidence.resources.stack
    frame = f", with {stack:,} bytes of stack" if stack else ""
    by_hand = in_language(
        execution,
        _OPTIMISED,
        numba="Take `debug=True` and `opt=False` out of the `@cuda.jit(...)`, and unset NUMBA_CUDA_DEBUGINFO.",
        cpp="Compile without `-G`. For source lines in a profiler, `-lineinfo` is enough.",
    )
    yield Finding(
        "debug_build",
        f"This is a debug build{frame}. It is made to be stepped through, and mostly runs several times slower. Its "
        "other figures say little about the optimised kernel.",
        execution.first_source,
        {"debug_2": False} if execution.evidence.frontend in _TAKE_THE_OPTION else None,
        weight=1,
        by_hand=with_steps(_OPTIMISED, with_options(execution, debug=None, opt=None), by_hand),
    )
