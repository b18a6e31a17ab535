"""Starts a worker, waits for it no longer than a deadline, and replaces it when it dies."""

import contextlib
import os
import pickle
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, Self

from codediff.gpu.messages import GREETING, Fault
from codediff.model.errors import Error
from codediff.support import process
from codediff.support.text import from_utf8

COMMAND = process.python_module("codediff.gpu.worker")
_ahead: dict[tuple[str, ...], Future["Worker"]] = {}  # by their command


def environment() -> dict[str, str]:
    """With its cache off, the driver compiles afresh, and so writes a log. A launch that blocks cannot be timed."""
    return {
        **process.python_path(),
        **process.NO_BLAS_THREADS,
        "CUDA_CACHE_DISABLE": "1",
        "CUDA_LAUNCH_BLOCKING": "0",
        "CUDA_FORCE_PTX_JIT": "0",
    }


class Worker:
    """One process at a time, started by the first request."""

    def __init__(self, command: Sequence[str] = COMMAND) -> None:
        self._command = command
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None
        self._is_new = True  # its greeting is still to be read

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def start(self) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        """The process, and the file of its errors."""
        if self._running is None:
            self._running, self._is_new = self._spawn(), True
        return self._running

    def request(self, name: str, *arguments: Any, deadline: float | None = None) -> Any:
        """The worker's answer. A Fault, Stop or an interrupt leaves no process behind."""
        seconds = deadline or process.default_deadline()
        try:
            process.check_stop()
            child, errors = self.start()
            is_new, self._is_new = self._is_new, False
            pending: Future[Any] = Future()
            pending.set_running_or_notify_cancel()
            threading.Thread(
                target=_exchange, args=(child, (name, arguments), is_new, pending), daemon=True
            ).start()
            try:
                answer = process.result_of(pending, seconds)
            except process.Timeout:
                raise Fault(f"the worker gave no answer in {seconds:.3g} seconds") from None
            except (EOFError, OSError, pickle.UnpicklingError):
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
            child, errors = running
            process.kill(child)
            process.close_pipes(child)
            errors.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spawn(self) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        try:
            errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
            child = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env={**os.environ, **environment()},
                **process.DETACHED,
            )
        except OSError as error:
            raise Error(f"The measuring process did not start: {error}.", "Run `codediff doctor`.") from None
        return process.with_wide_input(child), errors


def start_ahead(device: Callable[[], int], command: Sequence[str] = COMMAND) -> None:
    """Starts the next `new_worker` now. It makes its context, which takes a second, as soon as `device` returns."""

    def started() -> Worker:
        worker = Worker(command)
        with contextlib.suppress(Fault, Error):  # its next request starts it again, and says what is wrong
            worker.start()
            worker.request("enter", device())
        return worker

    _ahead[tuple(command)] = ThreadPoolExecutor(1).submit(started)


def new_worker(command: Sequence[str] = COMMAND) -> Worker:
    started = _ahead.pop(tuple(command), None)
    return started.result() if started else Worker(command)


def _exchange(child: Any, message: Any, is_new: bool, pending: "Future[Any]") -> None:
    """Pipes block, so this has a thread of its own, which the worker's end sets free."""
    try:
        while is_new and (line := child.stdout.readline()) and not line.endswith(GREETING):
            pass
        pickle.dump(message, child.stdin, 5)
        child.stdin.flush()
        pending.set_result(pickle.load(child.stdout))  # the other end is our own process
    except Exception as error:  # it is raised again on the thread that waits
        pending.set_exception(error)


def _cause_of_death(child: subprocess.Popen[bytes], errors: IO[bytes]) -> str:
    try:
        status = child.wait(2)
    except subprocess.TimeoutExpired:
        return "the worker closed its connection"
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - 2000))
    last = from_utf8(errors.read()).strip().rpartition("\n")[2]
    return f"the worker died ({f'signal {-status}' if status < 0 else f'status {status}'}{f': {last}' if last else ''})"
