"""`codediff demo`: statistics, a search for fewer spills, a diff, and a search for time."""

from codediff.api.inspection import code_diff, cuda_stats
from codediff.api.tuning import tune
from codediff.frontends.numba.gpu.frontend import numba_cuda_version
from codediff.render import terminal
from codediff.results.diff import Diff
from codediff.toolchain.device import gpu_arch

_DIFF_CHARACTERS = 3500


def run() -> None:
    numba_cuda_version()  # its error names the extra that the demo's kernels need
    from codediff.ui.cli.demo_kernels import LOOPING, SPILLING

    print("1. A kernel that spills under its register cap:  cuda_stats(job)\n")
    cuda_stats(SPILLING).show()
    print("\n2. A search for a build that spills less, checked and timed if there is a GPU:  tune(job)\n")
    tuning = tune(SPILLING, budget=48, progress=True)
    tuning.show()
    print("\n3. What the best build changed:  code_diff(job, tuning.best)\n")
    _show_start_of(code_diff(SPILLING, tuning.best, context=1))
    print("\n4. A convolution in plain loops, and why it is slow:  cuda_stats(job)\n")
    cuda_stats(LOOPING).show()
    if gpu_arch():
        print('\n5. A search for its fastest build:  tune(job, objective="time")\n')
        tune(LOOPING, "time", budget=32, progress=True).show()
    else:
        print('\n5. What the exact edits change; a GPU would time them:  code_diff(job, edits="exact")\n')
        _show_start_of(code_diff(LOOPING, edits="exact", context=1))
    print("\nIn a notebook, start with:  %load_ext codediff")


def _show_start_of(diff: Diff) -> None:
    print(terminal.text(diff._blocks(), terminal.wants_colour(), limit=_DIFF_CHARACTERS))
