"""The process that optimizes one kernel. In the program's own, its Python would hold up every launch for the GIL."""

import contextlib
import gc
import os
import pickle
import sys
import threading

import psutil

from codediff.gpu import supervisor
from codediff.gpu.messages import GREETING


def main(device: int) -> None:
    """It reads a `Request`, and writes each `Outcome`; or, as text, why it cannot go on."""
    gc.set_threshold(200_000)  # the usual collections take a tenth of a compile's time, and free little
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # the kernel's modules may print as they are imported
    answers.write(GREETING)
    supervisor.start_ahead(device)  # during these imports and the first compile
    from codediff.frontends.launching import reason_for
    from codediff.optimizer.contest import outcomes_for
    from codediff.optimizer.request import receive

    try:
        request = receive(os.fdopen(0, "rb", closefd=False))
        threading.Thread(target=_end_with_the_program, daemon=True).start()
        for outcome in outcomes_for(request):
            answers.write(pickle.dumps(outcome))
    except Exception as error:
        answers.write(pickle.dumps(reason_for(error)))


def _end_with_the_program() -> None:
    """Ends this process when the program's pipe closes, as it does even if the program is killed."""
    os.read(0, 1)
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
