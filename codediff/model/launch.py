"""A launch, described so that a process without the kernel's compiler can make it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from codediff.model.errors import Error
from codediff.model.geometry import Dim3, Launch


@dataclass(frozen=True)
class Scalar:
    """A parameter passed by value."""

    data: bytes  # as the kernel reads it, little-endian
    layout: bool = False  # a shape or stride, which `specialize=True` may fold into the code
    integer: bool = False  # an integer argument, which may be a size
    name: str = field(default="", compare=False)  # the argument's, for messages
    fixed: bool = False  # every launch passes this value, so the edits may rely on it


@dataclass(frozen=True, eq=False)
class Pointer:
    """A parameter that points at the first element of an array, on the host or on the GPU."""

    name: str  # the argument's name, for messages
    array: Any = field(repr=False)  # NumPy, a PyTorch tensor, or anything with __cuda_array_interface__


@dataclass(frozen=True, eq=False)
class Struct:
    """A parameter passed by value that has pointers among its fields."""

    data: bytes  # whatever stands at the pointers' places is overwritten
    pointers: tuple[tuple[int, Pointer], ...]  # each at its offset in bytes


@dataclass(frozen=True)
class ModuleVariable:
    """`__device__` or `__constant__` data that a kernel reaches."""

    name: str
    size: int
    written: bool  # the kernel may write it, or lets its address out of sight
    holds_addresses: bool = False  # perhaps, of its own module's code or data
    address: int | None = None  # in the module that the user's program has loaded

    @property
    def is_global_name(self) -> bool:
        """No host code names a function's own `static`."""
        return not self.name.startswith("_ZZ")


@dataclass(frozen=True, eq=False)
class KernelCall:
    """One launch: an element of `parameters` for each `.param` of the kernel, in order."""

    launch: Launch
    parameters: tuple[Scalar | Pointer | Struct, ...]
    cooperative: bool = False
    carveout: int | None = None  # the percentage of L1 that is asked for as shared memory
    hooks: tuple[
        Callable[[], Any], ...
    ] = ()  # what the compiler runs before a launch; they may write the arrays
    variables: tuple[ModuleVariable, ...] = ()

    @property
    def pointers(self) -> list[Pointer]:
        return [
            pointer
            for parameter in self.parameters
            if not isinstance(parameter, Scalar)
            for _, pointer in (parameter.pointers if isinstance(parameter, Struct) else [(0, parameter)])
        ]


@dataclass(frozen=True)
class Interface:
    """What a front end needs to launch a saved binary again, as plain JSON."""

    frontend: str
    signature: tuple[str, ...]  # the argument types, as that front end prints them
    details: Mapping[str, Any] = field(default_factory=dict)
    live: Any = field(default=None, repr=False, compare=False)  # the compiler's own object; never saved


def cuda_launch(config: Any) -> Launch | None:
    """Read `kernel[grid, block, stream, shared]`, as Numba spells it."""
    if config is None:
        return None
    if not isinstance(config, tuple) or not 2 <= len(config) <= 4:
        raise Error(
            f"The launch configuration [{config!r}] is not a grid and a block.",
            "Write kernel[grid, block](...) or kernel[grid, block, stream, shared_bytes](...).",
        )
    shared = config[3] if len(config) == 4 else 0
    if not hasattr(shared, "__index__") or shared < 0:
        raise Error(f"The dynamic shared memory size is {shared!r}.", "Give a number of bytes, 0 or more.")
    return Launch(dim3(config[0], "grid"), dim3(config[1], "block"), int(shared))


def dim3(value: Any, what: str) -> Dim3:
    """Pad a grid or a block to three dimensions."""
    sizes = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(sizes) <= 3 or not all(hasattr(size, "__index__") and size > 0 for size in sizes):
        raise Error(f"The {what} is {value!r}.", "Give a positive integer, or a tuple of up to three.")
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    return x, y, z
