"""`codediff demo`: statistics, a search, a diff, and the GPU's verdict."""

from codediff.api.inspection import code_diff, cuda_stats
from codediff.api.targets import call
from codediff.api.tuning import tune
from codediff.render import terminal

_DIFF_CHARACTERS = 5000


def run() -> None:
    from codediff.ui import demo_kernel

    job = call(demo_kernel.kernel)[demo_kernel.launch](*demo_kernel.arguments)
    print("1. A kernel that spills under its register cap:  cuda_stats(job)\n")
    cuda_stats(job).show()
    print("\n2. A search for controls that spill less, checked and timed if there is a GPU:  tune(job)\n")
    tuning = tune(job, budget=48, progress=True)
    tuning.show()
    print("\n3. What the best controls changed:  code_diff(job, tuning.best)\n")
    print(
        terminal.text(
            code_diff(job, tuning.best, context=1)._blocks(), terminal.wants_colour(), limit=_DIFF_CHARACTERS
        )
    )
    print("\nIn a notebook, start with:  %load_ext codediff")
