"""A baseline and its arguments, kept ready in a worker: on this machine, or wherever an executor runs."""

import logging
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Self

from codediff.gpu import supervisor
from codediff.gpu.messages import Agreement, Fault, Outcome, Samples, Setup
from codediff.gpu.tracing import Mode
from codediff.gpu.workload import Binary, Input, Workload
from codediff.model.errors import Error
from codediff.support import process
from codediff.toolchain.device import gpu_arch, require_gpu

_IDLE_SECONDS = 20  # after which an executor's process gives its GPU memory back
_SLACK_SECONDS = 60  # for copying and comparing large arrays on the host


class Session:
    def __init__(
        self, workload: Workload, baseline: Binary, arch: str, command: Sequence[str] = supervisor.COMMAND
    ) -> None:
        self._preparation = workload, baseline, arch
        self._worker = supervisor.new_worker(command)
        self._baseline_time: float | None = None  # known once a worker has been prepared

    @property
    def workload(self) -> Workload:
        return self._preparation[0]

    def setup(self) -> Setup:
        answer: Setup = self._ask("setup")
        return answer

    def measure(self, binary: Binary, bar: float = float("inf")) -> Outcome:
        """A binary that takes the worker down is a fault like any other."""
        try:
            answer: Outcome = self._ask("measure", binary, bar)
        except Fault as fault:
            return Outcome(fault=str(fault))
        return answer

    def compare(
        self, binaries: Sequence[Binary], seconds: float = 2.0, like_baseline: bool = True
    ) -> Samples:
        answer: Samples = self._ask("compare", binaries, seconds, like_baseline)
        return answer

    def trace(self, arguments: Input, traced: Binary, mode: Mode) -> int:
        """A bit for each probe that an instrumented binary reaches; 0 unless it runs cleanly."""
        try:
            answer: int = self._ask("trace", arguments, traced, mode)
        except Fault:
            return 0
        return answer

    def verify(self, arguments: Input, binary: Binary, own: Binary, traced: Binary | None) -> Agreement:
        """Compare a binary with the user's `own`, which runs cleanly on this input, as its `traced` build showed."""
        try:
            answer: Agreement = self._ask("verify", arguments, binary, own, traced)
        except Fault as fault:
            return Agreement(str(fault))
        return answer

    def close(self) -> None:
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, name: str, *arguments: Any) -> Any:
        if self._baseline_time is None or not self._worker.is_running:
            try:
                self._baseline_time = float(self._worker.request("prepare", *self._preparation).time)
            except Fault as fault:
                raise Error(
                    f"The baseline could not be run: {fault}.", "Launch the kernel yourself to see why."
                ) from None
        # The worker notices a hung kernel itself; this deadline is for a worker that has gone silent.
        silence = (
            min(_SLACK_SECONDS, process.default_deadline())
            if name == "measure"
            else process.default_deadline()
        )
        return self._worker.request(name, *arguments, deadline=silence + 500 * self._baseline_time)


class RemoteSession(Session):
    """Each request is one task, and times its candidate and the baseline on whichever GPU takes it."""

    def __init__(self, executor: Executor, workload: Workload, baseline: Binary, arch: str) -> None:
        self._executor = executor
        self._preparation = replace(workload, device=0), baseline, arch

    def close(self) -> None:
        try:
            process.result_of(
                self._executor.submit(_release, self._preparation[0].key, uuid.uuid4().hex), 0.5
            )
        except (
            Exception
        ) as error:  # each executor has errors of its own; a process lets go when it has been idle
            logging.getLogger("codediff").debug("The executor's GPU was not released: %r", error)

    def _ask(self, name: str, *arguments: Any) -> Any:
        key, answer = self._preparation[0].key, None
        for preparation in (
            None,
            self._preparation,
        ):  # the arguments travel only to a process that lacks them
            # The nonce keeps a scheduler from answering with an equal task's result.
            future = self._executor.submit(_ask_here, key, preparation, name, arguments, uuid.uuid4().hex)
            try:
                answer = process.result_of(future, 10 * process.default_deadline())
            except (Error, Fault, process.Stopped):
                raise
            except Exception as error:
                raise Error(
                    f"gpu_executor failed: {error!r}.", "Check that its workers have codediff."
                ) from None
            if answer is not None:
                break
        return answer


def open_session(workload: Workload, baseline: Binary, arch: str, executor: Executor | None) -> Session:
    return (
        RemoteSession(executor, workload, baseline, arch) if executor else Session(workload, baseline, arch)
    )


def measuring_arch(executor: Executor | None, device: int | None = None) -> str | None:
    """The architecture of the GPU that would measure, if there is one."""
    if executor is None:
        return gpu_arch(device)
    arch: str = process.result_of(executor.submit(require_gpu), process.default_deadline())
    return arch


class _Held:
    """The one session that an executor's process keeps between tasks."""

    lock = threading.Lock()
    key: str | None = None
    session: Session | None = None
    timer: threading.Timer | None = None
    stop = threading.Event()


def _ask_here(key: str, preparation: Any, name: str, arguments: tuple[Any, ...], nonce: str) -> Any:
    with _Held.lock:
        if _Held.key != key and preparation is None:
            return None
        if _Held.timer:
            _Held.timer.cancel()
        if _Held.key != key or _Held.session is None:
            if _Held.session:
                _Held.session.close()
            _Held.key, _Held.session, _Held.stop = key, Session(*preparation), threading.Event()
        try:
            with process.stoppable(_Held.stop):
                return _Held.session._ask(name, *arguments)
        finally:
            _Held.timer = threading.Timer(_IDLE_SECONDS, _release, (key, nonce))
            _Held.timer.daemon = True
            _Held.timer.start()


def _release(key: str, nonce: str) -> None:
    if _Held.key == key:
        _Held.stop.set()
    with _Held.lock:
        if _Held.key == key and _Held.session:
            _Held.session.close()
            _Held.key = _Held.session = None
