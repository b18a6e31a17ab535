"""The part of a front end's contract that lets a tuned binary stand in for the user's kernel."""

import contextlib
import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from codediff.model.artifact import Artifact
from codediff.model.errors import Error
from codediff.model.guards import LaunchFacts, Span
from codediff.model.launch import Interface, KernelCall
from codediff.support.arrays import allocation_of, describe_array, facts_from
from codediff.toolchain.driver import LEGACY_STREAM, cu, is_capturing
from codediff.toolchain.loaded_binary import Parameters

Run = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]  # (config, args, kwargs)
Sketch = tuple[Hashable, Sequence[Any], Sequence[Any]]
UNDECIDED = "The call must be packed in full."  # a short cut's answer, which is told by its identity


class KernelRaised(Exception):
    """Carries what was raised once a launch had been made, which must then not be made again."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    @classmethod
    @contextlib.contextmanager
    def wrapping(cls) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise cls(error) from None


def reason_for(error: Exception) -> str:
    """Why a launch is left to the user's own kernel. No failure of codediff's may stop a program."""
    if isinstance(error, Error):
        return error.cause
    logging.getLogger("codediff").debug("A launch is left to its own kernel.", exc_info=error)
    return f"codediff failed on it: {error!r}."


class Loaded(Protocol):
    """The binary that is about to run."""

    entry: str

    def address_of(self, variable: str, size: int) -> int: ...


class Packed(NamedTuple):
    """One call, ready for the driver."""

    facts: LaunchFacts
    stream: int = 0
    # Entered only if the call is served, and left after the launch: for hooks, copies back and exceptions.
    around: Callable[[Loaded], AbstractContextManager[None]] | None = None
    kernel_call: Callable[[], KernelCall] | None = None  # for checking a binary at its first use


class Selector(Protocol):
    def launch(self, key: Hashable, pack: Callable[[Any], Packed | None]) -> str | None:
        """Launch a tuned binary on what its parameters hold now; or say why not, which may be UNDECIDED."""


class Tuned(Protocol):
    """The tuned binaries of one kernel and signature: `runtime.dispatch.Dispatcher`."""

    first: Artifact

    def attempt(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None: ...

    def launch(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def selector(self, parameters: Parameters, layout: Collection[int] = ()) -> Selector: ...


class Launcher(ABC):
    """How one compiler's kernels are called. `interface.live` is None for a result that was loaded alone."""

    host_sets_variables = True  # whether a program can reach the `__constant__` data of its own kernel
    default_stream = LEGACY_STREAM  # what its compiler means by stream 0

    def __init__(self, interface: Interface, compiled: Any = None) -> None:
        """`compiled` is the compiler's own binary, where the caller sits below the compiler's dispatch.

        Every call is then known to have that binary's key, and has had its hooks run.
        """
        self.interface, self.compiled = interface, compiled

    @abstractmethod
    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        """The raw form of `kernel[config](*args, **kwargs)`. It runs at every launch, on any thread.

        Raise Error unless the compiler would run the code that was tuned for this call.
        """

    def sketch(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sketch | None:
        """A quick look at a usual call: a key; a number for each parameter; and the argument behind each number.

        Calls with one key must pack alike but for those numbers. The dispatcher then repeats its decision.
        """
        return None

    def formats(self, arguments: Sequence[Any]) -> Sequence[str] | None:
        """The `struct` format of each of a sketch's numbers; None if such calls must be packed in full."""
        return None

    @property
    def has_original(self) -> bool:
        return self.interface.live is not None

    def run_original(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.interface.live[config](*args, **kwargs)

    def divergence(self) -> str | None:
        """Why the user's own kernel is not the code that was tuned, if that is known."""
        return None

    def address_of(self, variable: str) -> int | None:
        """Where the user's own kernel keeps a variable of its module; None if that is not at hand."""
        return None

    def check_large_shared(self, size: int) -> None:
        """Raise Error if the user's kernel could not have this much dynamic shared memory, past 48 KB in all."""
        return

    def kernel(self, run: Run, first: Artifact) -> Any:
        """The object that users launch. `first` is the artifact that it prefers."""
        return TunedKernel(run)

    def kernel_of(self, tuned: Tuned) -> Any:
        return self.kernel(tuned.launch, tuned.first)


class TunedKernel:
    """`kernel[config](*args, **kwargs)`."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def __getitem__(self, config: Any) -> Callable[..., Any]:
        return functools.partial(self.run, config)

    def run(self, config: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(config, args, kwargs)


def packed(call: KernelCall, stream: Any = 0, waits: bool = True) -> Packed:
    """The plain way to `Launcher.pack`, from what `Frontend.kernel_call` builds too.

    With `waits`, the launch follows the work of any other stream that an array names.
    """
    handle = stream_handle(stream)
    facts = facts_from(call, lambda pointer: place_of(pointer.name, pointer.array, handle, waits))
    return Packed(facts, handle, kernel_call=lambda: call)


def place_of(name: str, array: Any, stream: int, waits: bool = True) -> tuple[int, Span]:
    """A device array's address, and the memory that a bare pointer to it may reach."""
    if getattr(array, "is_cuda", False):  # PyTorch, whose tensors name no stream
        return array.data_ptr(), allocation_of(array) or describe_array(array).span
    layout = describe_array(array)
    if not layout.on_device:
        raise Error(f"The argument {name} is on the host.", "Copy it to the GPU first.")
    # Its producer may still be writing it. A graph's kernels run later, and a wait would end its recording.
    if waits and layout.stream not in (None, stream or LEGACY_STREAM) and not is_capturing(stream):
        cu.StreamSynchronize(layout.stream)
    return layout.address, allocation_of(array) or layout.span


def stream_in(config: Any) -> Any:
    """The stream of `kernel[grid, block, stream]`."""
    return config[2] if isinstance(config, tuple) and len(config) > 2 else 0


def stream_handle(stream: Any) -> int:
    """The driver's handle for a stream of any library."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    return int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)) or 0)


def unlike_tuned(interface: Interface, given: str) -> Error:
    """The refusal of a call for which the compiler would build other code."""
    return Error(
        f"{interface.details.get('name', 'The kernel')} was tuned for ({', '.join(interface.signature)}), and {given}.",
        "Pass arguments like those, tune it again for these, or give load() the kernel's call too.",
    )
