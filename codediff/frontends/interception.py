"""How a front end shows its compiler's launches to `capture` and `apply`. See docs/extending.md."""

import contextlib
import functools
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from codediff.frontends.launching import reason_for
from codediff.frontends.routes import Route
from codediff.model.job import Call
from codediff.model.launch import Interface
from codediff.toolchain.driver import DriverError, cu

Direction = Literal["host_to_device", "device_to_host"]
T = TypeVar("T")
# Prepares a call that costs the host what some launch does, and does nothing on the GPU.
Rehearsal = Callable[[], Callable[[], object]]


class Launched(NamedTuple):
    """One launch in full. Few launches are asked for it, so it need not be cheap."""

    name: str  # as its author knows it
    signature: str  # the argument types and constants, for people to read
    # A target that compiles to the code that runs, with the live arguments.
    # Where that is known only after the launch, a function that gives it later, without arguments.
    call: Call | Callable[[], Call]
    stream: int = 0  # the driver's handle
    identity: Hashable = None  # keys with an equal identity count as one kernel; by default the key itself
    # Its arrays are replaced by copies on the host: PyTorch tensors for tensors, else NumPy arrays.
    # This mends a call whose copies the compiler would type differently. It too may give a function.
    retype: Callable[[Call], Call | Callable[[], Call]] | None = None
    # For `apply`. Without `binary` and `fits`, the call is compiled once more to see that it is unchanged.
    compiled: Any = None  # the compiler's own object for this kernel and signature, which its Launcher gets
    binary: Callable[[], tuple[bytes, str]] | None = None  # the cubin that runs, and its entry
    fits: Callable[[Interface], bool] | None = None  # whether a saved result has these argument types
    cost: float = 0.0  # seconds that serving it adds on the host; a winner must save more
    # Options with which its call would compile to a saved result's code, and that leave its results as they are.
    options_for: Callable[[Interface], Mapping[str, Any]] | None = None
    rehearsal: Rehearsal | None = None  # where `apply` has a quicker way to launch it


class Copy(NamedTuple):
    """One copy between host and device."""

    direction: Direction
    size: int  # in bytes
    pinned: bool
    stream: int = 0
    hidden: bool = False  # a launch makes it, for an array that is on the host


class Watcher(Protocol):
    """What an interceptor reports to. Its methods may be called from any thread, and after the end."""

    @property
    def captures(self) -> bool:
        """False under `apply` alone, which needs no transfers, and must never pretend to have a GPU."""

    @property
    def routes(self) -> Mapping[Hashable, Route]:
        """A short cut past `launch`: if a launch's key is here, its route may serve and count it."""

    def route_of(self, key: Hashable) -> Route:
        """For quick launches, once `launch` has been told of this key under `apply` alone."""

    def launch(
        self,
        key: Hashable,
        size: int,
        describe: Callable[[], Launched],
        run: Callable[[], T],
        attempt: Callable[[Any], str | None] | None = None,
    ) -> T | None:
        """Make one launch, which `run` does. Launches made inside `run` are not counted again.

        `key` is equal for launches of one binary, and quick to hash. `size` grows with the work, as the number
        of blocks does. `attempt(tuned)` makes the launch with a tuned kernel in place of `run`, or says why not.
        """

    def dispatched(self, started: float, rehearse: Callable[[], Rehearsal] | None) -> None:
        """The compiler's host code around a launch has run from that `time.perf_counter` until now."""

    def transfer(self, copy: Copy, run: Callable[[], T]) -> T:
        """Make one copy, which `run` does."""

    def compiling(self) -> AbstractContextManager[None]:
        """Around compiling and autotuning, whose time and launches are not the program's."""


# Entered once its module is imported, and left when the last capture or apply ends.
Interceptor = Callable[[Watcher], AbstractContextManager[None]]


class Seen(NamedTuple):
    """The arguments of `Watcher.launch`."""

    key: Hashable
    size: int
    describe: Callable[[], Launched]
    run: Callable[[], Any]
    attempt: Callable[[Any], str | None] | None = None


def watched(
    watcher: Watcher, real: Callable[..., Any], read: Callable[..., Seen | None]
) -> Callable[..., Any]:
    """A compiler's launch, shown to the watcher. A call that `read` declines, or fails on, is made as it stands."""

    @functools.wraps(real)
    def launch(*args: Any, **kwargs: Any) -> Any:
        try:
            seen = read(*args, **kwargs)
        except Exception as error:  # the compiler raises its own error, if the call has one
            reason_for(error)
            seen = None
        return real(*args, **kwargs) if seen is None else watcher.launch(*seen)

    return launch


@contextlib.contextmanager
def swapped(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Sets an attribute for all threads, and puts back what the owner itself had."""
    missing = object()
    original = vars(owner).get(name, missing)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if original is missing:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


def is_pinned(host_address: int) -> bool:
    try:
        cu.MemHostGetFlags(host_address)
    except DriverError:
        return False
    return True


def while_compiling(watcher: Watcher, owner: Any, name: str) -> AbstractContextManager[None]:
    """Marks a compiler's method as one that compiles or autotunes."""
    real = getattr(owner, name)

    @functools.wraps(real)
    def marked(*args: Any, **kwargs: Any) -> Any:
        with watcher.compiling():
            return real(*args, **kwargs)

    return swapped(owner, name, marked)


def while_dispatching(
    watcher: Watcher, owner: Any, name: str, rehearse: Callable[[Any], Rehearsal] | None = None
) -> AbstractContextManager[None]:
    """Marks a compiler's function as one that prepares a launch. `rehearse` gets its first argument."""
    real = getattr(owner, name)

    @functools.wraps(real)
    def marked(*args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        result = real(*args, **kwargs)
        watcher.dispatched(started, functools.partial(rehearse, args[0]) if rehearse and args else None)
        return result

    return swapped(owner, name, marked)
