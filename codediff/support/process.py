"""Runs outside tools: no shell, always a deadline, and nothing left behind."""

import contextlib
import contextvars
import functools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import psutil

from codediff.model.errors import Error
from codediff.support.text import from_utf8

DEFAULT_DEADLINE = 300.0
MORE_MEMORY = "Close other programs, raise the limit (ulimit -v, or the container's), or give a smaller file."
# An interrupt of another cell must not reach a child. Each system ignores the other's setting.
DETACHED: Mapping[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}
# As NumPy is imported, OpenBLAS starts a thread for each core, and each spins for a tenth of a second.
NO_BLAS_THREADS: Mapping[str, str] = {"OPENBLAS_NUM_THREADS": "1"}
_PIPE_BYTES = 2**20
_POLL_SECONDS = 0.05
_NO_MEMORY = re.compile(
    r"Memory allocation failure|bad_alloc|[Cc]annot allocate memory|failed to map segment|LLVM ERROR: out of memory"
)
_COMPLAINT = re.compile(r"(?i)(?<![-\w/.])(?:error|fatal)\b[^:\n]{0,20}:")
_stops: contextvars.ContextVar[tuple[threading.Event, ...]] = contextvars.ContextVar("stops", default=())


class Timeout(Error):
    """A tool ran past its deadline and was killed."""


class Killed(Error):
    """A tool was ended from outside, or crashed."""


class OutOfMemory(Killed):
    """A tool or a library could not get the memory that it needs."""


class Stopped(Exception):
    """The user pressed Stop while this was running."""


@contextlib.contextmanager
def stoppable(event: threading.Event) -> Iterator[None]:
    """Within this block, on this thread, setting `event` kills the running tool and raises Stopped."""
    token = _stops.set((*_stops.get(), event))
    try:
        yield
    finally:
        _stops.reset(token)


def check_stop() -> None:
    if any(event.is_set() for event in _stops.get()):
        raise Stopped


def run(
    command: Sequence[str],
    *,
    folder: Path | None = None,
    deadline: float | None = None,
    environment: Mapping[str, str] | None = None,
    meanwhile: Callable[[], None] = lambda: None,
) -> subprocess.CompletedProcess[str]:
    """Run a tool to its end, whatever its exit status; but one that is killed or lacks memory raises."""
    check_stop()
    seconds = deadline or default_deadline()
    end = time.monotonic() + seconds
    try:
        process = subprocess.Popen(
            [*_die_with_parent(), *command],
            cwd=folder,
            env={**os.environ, **environment} if environment else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **DETACHED,
        )
    except (OSError, ValueError) as error:
        unstarted = Error(f"Could not start {command[0]}: {error}.", "Run `codediff doctor`.")
        raise lack_of_memory(command[0], str(error)) or unstarted from None
    with process:
        try:
            while time.monotonic() < end:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=_POLL_SECONDS)
                    texts = from_utf8(output), from_utf8(errors)
                    return _check_ending(subprocess.CompletedProcess(command, process.returncode, *texts))
                check_stop()
                meanwhile()
        finally:
            kill(process)
    raise Timeout(
        f"{Path(command[0]).name} did not finish in {seconds:g} seconds.",
        "For a very large kernel, raise the deadline with the environment variable CODEDIFF_DEADLINE.",
    )


def kill(process: subprocess.Popen[Any]) -> None:
    """End a process and all its descendants."""
    if process.returncode is None:
        family = []
        with contextlib.suppress(psutil.Error):  # it has just ended
            family = [psutil.Process(process.pid)]
            family[0].suspend()  # or it could start another child after they are listed
            family += family[0].children(recursive=True)
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()
        process.kill()
        process.wait()


def close_pipes(child: subprocess.Popen[bytes]) -> None:
    for pipe in filter(None, (child.stdin, child.stdout)):
        with contextlib.suppress(OSError):  # the rest of a request has nowhere to go
            pipe.close()


def python_module(name: str) -> tuple[str, ...]:
    """The command that runs one of our modules, with `python_path` in its environment."""
    return sys.executable, "-P", "-m", name


def python_path() -> dict[str, str]:
    """The variable by which a child process finds the modules that this one finds, from any working folder."""
    folders = [*(Path(entry).absolute() for entry in sys.path if entry), Path(__file__).parents[2]]
    return {"PYTHONPATH": os.pathsep.join(map(str, folders))}


def with_wide_input(child: subprocess.Popen[bytes]) -> subprocess.Popen[bytes]:
    """Arrays pass a larger pipe sooner. Popen's own `pipesize` would fail to start the child once a user's quota is spent."""
    if sys.platform == "linux" and child.stdin:
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(child.stdin, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return child


def cores() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_deadline() -> float:
    return setting("CODEDIFF_DEADLINE", DEFAULT_DEADLINE)


def setting(variable: str, default: float) -> float:
    """A number from the environment."""
    try:
        return float(os.environ.get(variable) or default)
    except ValueError:
        raise Error(f"{variable} is {os.environ[variable]!r}.", "Set it to a number, or unset it.") from None


@contextlib.contextmanager
def scratch(files: Mapping[str, bytes]) -> Iterator[Path]:
    """A temporary folder that holds a tool's inputs.

    Inputs go by names of our choosing, so a user's path can never be taken for a flag.
    """
    with contextlib.ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="codediff-")))
            for name, content in files.items():
                (folder / name).write_bytes(content)
        except OSError as error:
            raise Error(
                f"Could not write a temporary file: {error.strerror or error}.",
                "Free some space, or point the environment variable TMPDIR at another folder.",
            ) from None
        yield folder


def flags(option: str, value: object) -> tuple[str, ...]:
    """A user's flags for a tool: a list as it is, or a string split as a shell would split it."""
    try:
        words = shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise Error(f"{option} cannot be split into flags: {error}.", "Give a list of strings.") from None
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise Error(f"{option} is {value!r}.", "Give a string of flags, or a list of strings.")
    return tuple(words)


def excerpt(log: str, lines: int = 12) -> str:
    """A tool's complaint, short enough for a message. A long one starts at its first error, past any warnings."""
    kept = [line for line in log.strip().splitlines() if line.strip()]
    first = next((n for n, line in enumerate(kept) if _COMPLAINT.search(line)), 0) if len(kept) > lines else 0
    shown = [line[:300] for line in kept[first : first + lines]]
    return "\n".join(
        [*shown, f"... and {len(kept) - len(shown)} more lines"] if len(shown) < len(kept) else shown
    )


def lack_of_memory(name: str, log: str) -> OutOfMemory | None:
    if not _NO_MEMORY.search(log):
        return None
    return OutOfMemory(f"{name} ran out of memory.", MORE_MEMORY)


def _check_ending(done: subprocess.CompletedProcess[str]) -> subprocess.CompletedProcess[str]:
    """Raise where the failure is the machine's, so that no caller blames the user's code for it."""
    name = Path(done.args[0]).name
    if done.returncode and (lack := lack_of_memory(name, done.stderr)):
        raise lack
    if done.returncode >= 0:
        return done
    cause = {int(known): known.name for known in signal.Signals}.get(-done.returncode, str(-done.returncode))
    if cause in ("SIGSEGV", "SIGABRT", "SIGILL", "SIGBUS", "SIGFPE"):
        raise Killed(
            f"{name} crashed with signal {cause}.\n{excerpt(done.stderr)}".strip(),
            "Try another release of it, or leave out any ACF and options. Too little memory can cause this too.",
        )
    raise Killed(
        f"{name} was killed by signal {cause}.",
        f"If nobody stopped it, it was probably over a limit on memory or time. {MORE_MEMORY}",
    )


@functools.cache
def _die_with_parent() -> tuple[str, ...]:
    """A prefix that has Linux kill the tool if this process is killed first."""
    setpriv = shutil.which("setpriv")
    if setpriv:
        prefix = (setpriv, "--pdeathsig", "KILL", "--")
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            subprocess.run([*prefix, "true"], capture_output=True, timeout=10, check=True)
            return prefix
    return ()


def result_of(future: "Future[Any]", deadline: float) -> Any:
    """Wait for a future, as `run` waits for a tool."""
    end = time.monotonic() + deadline
    try:
        while not wait([future], _POLL_SECONDS).done:
            check_stop()
            if time.monotonic() > end:
                raise Timeout(
                    f"A task did not finish in {deadline:g} seconds.", "Check that its executor has workers."
                )
    finally:
        future.cancel()
    return future.result()


def in_parallel(*tasks: Callable[[], Any]) -> list[Any]:
    """Each task's result. The first runs on this thread; if it fails or is interrupted, the others stop."""
    stop = threading.Event()

    def run_task(task: Callable[[], Any]) -> Any:
        with stoppable(stop):
            return task()

    with ThreadPoolExecutor(max(1, len(tasks) - 1)) as pool:
        try:
            futures = [pool.submit(contextvars.copy_context().run, run_task, task) for task in tasks[1:]]
            return [*(task() for task in tasks[:1]), *(future.result() for future in futures)]
        finally:
            stop.set()
