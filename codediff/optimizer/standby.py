"""Starts the processes that optimize kernels. They may start before they are needed, since imports take seconds."""

import atexit
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import psutil

from codediff.model.errors import Error
from codediff.optimizer.switch import VARIABLE
from codediff.support import process
from codediff.support.imports import when_imported

MOST_AT_ONCE = min(3, process.cores() // 4)  # that leave the program its cores
_FREE_BYTES_A_SPARE = 2**32  # about ten times what one takes
_SECONDS_TO_WAIT = 30.0  # after which a spare gives its memory back


class SearchProcess(subprocess.Popen[bytes]):
    """It is mostly ended by a kill, so its temporary files have a folder that is removed for it."""

    def __init__(self, *options: str) -> None:
        self.setting, self._folder = _setting(), tempfile.mkdtemp(prefix="codediff-")
        try:
            super().__init__(
                (*process.python_module("codediff.optimizer.worker"), self._folder, *options),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**self.setting[0], **process.NO_BLAS_THREADS, "TMPDIR": self._folder},
                **process.DETACHED,
            )
        except BaseException:
            shutil.rmtree(self._folder)
            raise
        process.with_wide_input(self)

    def stop(self) -> None:
        process.kill(self)
        shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        self.stop()
        process.close_pipes(self)


_spares: list[SearchProcess] = []
if hasattr(os, "register_at_fork"):  # a forked child must not take its parent's
    os.register_at_fork(after_in_child=_spares.clear)


def stand_by() -> Callable[[], None]:
    """Has spares start once the program imports Numba's CUDA target. The result ends that, and the spares."""
    cancel = when_imported("numba.cuda", _start_spares)

    def stand_down() -> None:
        cancel()
        _dismiss()

    return stand_down


def check_interpreter() -> None:
    """In a bundled application or a host that embeds Python, `sys.executable` would start the program itself again."""
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
        raise Error("The program has no Python interpreter of its own in which another process could search.")


def new_process() -> SearchProcess:
    if spare := _taken():
        if spare.setting == _setting() and spare.poll() is None:
            return spare
        spare.close()
    return SearchProcess()


def _start_spares() -> None:
    count = min(MOST_AT_ONCE, psutil.virtual_memory().available // _FREE_BYTES_A_SPARE)
    if _spares or not count:
        return
    with contextlib.suppress(Error, OSError, RuntimeError):  # a search would report it
        check_interpreter()
        _spares.extend(SearchProcess("--spare") for _ in range(count))
        timer = threading.Timer(_SECONDS_TO_WAIT, _dismiss)
        timer.daemon = True
        timer.start()


def _taken() -> SearchProcess | None:
    with contextlib.suppress(IndexError):  # one step, since threads may race for it
        return _spares.pop(0)
    return None


@atexit.register
def _dismiss() -> None:
    """A spare's own children end with it. Looking for them would add to the time of a short script."""
    spares = list(iter(_taken, None))
    for spare in spares:
        spare.kill()
    for spare in spares:
        spare.wait()
        spare.close()


def _setting() -> tuple[dict[str, str], Path]:
    """What chooses the GPU, Numba's options and the files to link. A spare serves only while that is as it was."""
    return {**os.environ, **process.python_path(), VARIABLE: "off"}, Path.cwd()
