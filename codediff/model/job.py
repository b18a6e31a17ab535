"""What to compile, and how. A diff is two jobs; a tuning candidate is a job with another recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from codediff.model.errors import Error
from codediff.model.geometry import Dim3
from codediff.model.recipe import Recipe

Platform = Literal["cuda", "amd", "spirv", "metal", "cpu"]


@dataclass(frozen=True)
class SourceFile:
    """A target given as a path or as a string."""

    language: (
        str  # ptx, sass, cubin, fatbin, cuda, opencl, slang, python, or another file suffix without its dot
    )
    text: str = field(default="", repr=False)  # decoded, with "\n" line ends; empty for a cubin
    data: bytes = field(
        default=b"", repr=False
    )  # a cubin's bytes, or those of any binary that holds a fatbin
    path: str | None = None  # None for a string


@dataclass(frozen=True, eq=False)
class Call:
    """`function[config](*args, **kwargs)`, recorded and never made."""

    function: Any
    config: Any = None  # whatever stood between the brackets; each front end reads it its own way
    args: tuple[Any, ...] | None = field(default=None, repr=False)  # None for a bare kernel or file
    kwargs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # Why its arrays have their shapes and not their values, so that it can be compiled and must not be run.
    lacks_values: Error | None = field(default=None, repr=False)
    ran: Any = field(default=None, repr=False)  # for a captured call, the compiler's own compile of it


@dataclass(frozen=True, eq=False)
class Job:
    """One side of an inspection. Copy it with `dataclasses.replace`."""

    call: Call
    arch: str | None = None  # normalised ("sm_90", "gfx942", "spirv", "metal") or a CPU's name
    platform: Platform | None = None  # what the arch, the stage or the magic implies, if anything
    frontend: str | None = None  # by its id; None for the one that the target belongs to
    entry: str | None = None
    route: str | None = None
    ptxas: str | None = None  # a path or a version
    recipe: Recipe = Recipe()  # noqa: RUF009 - it is immutable
    overrides: Mapping[str, Any] = field(default_factory=dict)  # the front end's own options
    threads: int | None = None  # a block's size, for a target that has no launch
    block: Dim3 | None = None  # its shape, where that was given
    device: int | None = None  # the GPU that times it; None for the current one
    # The front end, where this job must reuse an earlier compile.
    opened: Any = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Part:
    """One kernel of a file, for one architecture. It is a target like any other."""

    name: str  # no other part of its file and architecture has it
    arch: str | None
    job: Job = field(repr=False)
    is_spare: bool = False  # a device function that none of the file's kernels calls, though another file may
