"""The process that optimizes one kernel. In the program's own, its Python would hold up every launch for the GIL."""

import contextlib
import os
import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil

from codediff.gpu import supervisor
from codediff.gpu.messages import GREETING
from codediff.support import collector


@collector.relaxed()
def main(folder: str, is_spare: bool) -> None:
    """It reads a GPU's number and a `Request`, and writes each `Outcome`; or, as text, why it cannot go on.

    `folder` is its own, for temporary files.
    """
    requests, answers = os.fdopen(0, "rb", closefd=False), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # the kernel's modules may print as they are imported
    answers.write(GREETING)
    device = ThreadPoolExecutor(1).submit(pickle.load, requests)
    supervisor.start_ahead(device.result)  # during these imports and the first compile
    from codediff.frontends.launching import reason_for
    from codediff.optimizer.contest import outcomes_for, warm_up
    from codediff.optimizer.request import receive

    try:
        if is_spare and not device.done():
            warm_up()
        if device.exception():  # the pipe has closed
            _end_with_the_program(folder)
        request = receive(requests)
        threading.Thread(target=_end_with_the_program, args=(folder,), daemon=True).start()
        for outcome in outcomes_for(request):
            answers.write(pickle.dumps(outcome))
    except Exception as error:
        answers.write(pickle.dumps(reason_for(error)))


def _end_with_the_program(folder: str) -> None:
    """Ends this process when the program's pipe closes, as it does even if the program is killed."""
    os.read(0, 1)
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], "--spare" in sys.argv)
