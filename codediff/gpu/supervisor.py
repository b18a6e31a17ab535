"""Starts a worker, waits for it no longer than a deadline, and replaces it when it dies."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from typing import IO, Any, Self

from codediff.gpu import messages
from codediff.gpu.messages import Fault
from codediff.model.errors import Error
from codediff.support import process

COMMAND = process.python_module("codediff.gpu.worker")


def environment() -> dict[str, str]:
    """With its cache off, the driver compiles afresh, and so writes a log."""
    return {**process.python_path(), "CUDA_CACHE_DISABLE": "1"}


class Worker:
    """One process at a time, started by the first request."""

    def __init__(self, command: Sequence[str] = COMMAND) -> None:
        self._command = command
        self._running: tuple[subprocess.Popen[bytes], socket.socket, IO[bytes]] | None = None

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def request(self, name: str, *arguments: Any, deadline: float | None = None) -> Any:
        """The worker's answer. A Fault, Stop or an interrupt leaves no process behind."""
        seconds = deadline or process.default_deadline()
        end = time.monotonic() + seconds

        def check() -> None:
            process.check_stop()
            if time.monotonic() > end:
                raise Fault(f"the worker gave no answer in {seconds:.3g} seconds")

        try:
            child, connection, errors = self._running = self._running or self._start()
            try:
                messages.send(connection, (name, arguments), check)
                answer = messages.receive(connection, check)
            except (EOFError, ConnectionError):
                raise Fault(_cause_of_death(child, errors)) from None
            if isinstance(answer, Fault | Error):
                raise answer
        except BaseException:
            self.close()
            raise
        return answer

    def close(self) -> None:
        running, self._running = self._running, None
        if running:
            process.kill(running[0])
            running[1].close()
            running[2].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket, IO[bytes]]:
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
                child = subprocess.Popen(
                    self._command,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    env={**os.environ, **environment()},
                    start_new_session=True,  # an interrupt of another cell must not reach it
                )
        except OSError as error:
            ours.close()
            raise Error(f"The measuring process did not start: {error}.", "Run `codediff doctor`.") from None
        ours.settimeout(0.05)
        return child, ours, errors


def _cause_of_death(child: subprocess.Popen[bytes], errors: IO[bytes]) -> str:
    try:
        status = child.wait(2)
    except subprocess.TimeoutExpired:
        return "the worker closed its connection"
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - 2000))
    last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    return f"the worker died ({f'signal {-status}' if status < 0 else f'status {status}'}{f': {last}' if last else ''})"
