"""Starts the processes that optimize kernels. They may start before they are needed, since imports take seconds."""

import atexit
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from codediff.model.errors import Error
from codediff.optimizer.switch import VARIABLE
from codediff.support import process
from codediff.support.imports import when_imported

MOST_AT_ONCE = min(3, process.cores() // 4)  # that leave the program its cores
_SECONDS_TO_WAIT = 30.0  # after which a spare gives its memory back


class _Spare(NamedTuple):
    child: subprocess.Popen[bytes]
    environment: dict[str, str]


_spares: list[_Spare] = []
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


def new_process() -> subprocess.Popen[bytes]:
    """A spare serves only while the environment is as it was, since that chooses the GPU and Numba's settings."""
    environment, spare = _environment(), _taken()
    if spare and spare.environment == environment and spare.child.poll() is None:
        return spare.child
    if spare:
        end(spare.child)
    return _start(environment)


def end(child: subprocess.Popen[bytes]) -> None:
    process.kill(child)
    for pipe in filter(None, (child.stdin, child.stdout)):
        with contextlib.suppress(OSError):  # the rest of a request has nowhere to go
            pipe.close()


def _start_spares() -> None:
    if _spares or not MOST_AT_ONCE:
        return
    with contextlib.suppress(Error, OSError, RuntimeError):  # a search would report it
        environment = _environment()
        _spares.extend(_Spare(_start(environment, "--spare"), environment) for _ in range(MOST_AT_ONCE))
        timer = threading.Timer(_SECONDS_TO_WAIT, _dismiss)
        timer.daemon = True
        timer.start()


def _taken() -> _Spare | None:
    with contextlib.suppress(IndexError):  # one step, since threads may race for it
        return _spares.pop(0)
    return None


@atexit.register
def _dismiss() -> None:
    """A spare's own children end with it. Looking for them would add to the time of a short script."""
    children = [spare.child for spare in iter(_taken, None)]
    for child in children:
        child.kill()
    for child in children:
        child.wait()
        end(child)


def _environment() -> dict[str, str]:
    return {**os.environ, **process.python_path(), VARIABLE: "off"}


def _start(environment: dict[str, str], *options: str) -> subprocess.Popen[bytes]:
    check_interpreter()
    child = subprocess.Popen(
        (*process.python_module("codediff.optimizer.worker"), *options),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
        **process.DETACHED,
    )
    return process.with_wide_input(child)
