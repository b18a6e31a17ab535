"""What to compile, and how. A diff is two jobs; a tuning candidate is a job with other controls."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Platform = Literal["cuda", "amd", "spirv", "metal", "cpu"]
Dim3 = tuple[int, int, int]
VECTOR_BYTES = 16  # the widest load, which must be aligned to its size


@dataclass(frozen=True)
class SourceFile:
    """A target given as a path or as a string."""

    language: str  # ptx, sass, cubin, cuda, opencl, slang, python, or another file suffix without its dot
    text: str = field(default="", repr=False)  # decoded, with "\n" line ends; empty for a cubin
    data: bytes = field(default=b"", repr=False)  # a cubin's bytes
    path: str | None = None  # None for a string


@dataclass(frozen=True)
class Launch:
    """A launch shape in three dimensions."""

    grid: Dim3
    block: Dim3
    shared: int = 0  # dynamic shared memory, in bytes

    @property
    def threads(self) -> int:
        return math.prod(self.block)


@dataclass(frozen=True, eq=False)
class Call:
    """`function[config](*args, **kwargs)`, recorded and never made."""

    function: Any
    config: Any = None  # whatever stood between the brackets; each front end reads it its own way
    args: tuple[Any, ...] | None = field(default=None, repr=False)  # None for a bare kernel or file
    kwargs: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Controls:
    """What steers ptxas, beyond the kernel's own options."""

    acf: bytes | None = field(default=None, repr=False)
    nvcc_acf: bytes | None = field(default=None, repr=False)
    ptxas_options: tuple[str, ...] = ()
    max_registers: int | None = None  # .maxnreg
    max_threads: int | None = None  # .maxntid
    min_blocks: int | None = None  # .minnctapersm
    block: Dim3 | None = None  # .reqntid, with the block's size as constants
    prefetch: int | None = None  # bytes that each global load brings into L2
    shared_spills: bool = False  # .pragma "enable_smem_spilling"
    known_signs: bool = False  # no tests of the sign of what cannot be negative
    constants: tuple[tuple[int, int], ...] = ()  # (parameter index, value) pairs folded into the PTX
    aligned: tuple[int, ...] = ()  # pointer parameters that are multiples of VECTOR_BYTES
    # (read, written): two pointer parameters whose arrays do not overlap.
    # The first one's array is then constant while the kernel runs, and is loaded as such.
    apart: tuple[tuple[int, int], ...] = ()

    def __bool__(self) -> bool:
        return self != Controls()

    def __str__(self) -> str:
        parts = [
            f"ACF {hashlib.sha256(self.acf).hexdigest()[:8]}" if self.acf else "",
            f"NVCC ACF {hashlib.sha256(self.nvcc_acf).hexdigest()[:8]}" if self.nvcc_acf else "",
            *self.ptxas_options,
            f".maxnreg {self.max_registers}" if self.max_registers else "",
            f".maxntid {self.max_threads}" if self.max_threads else "",
            f".minnctapersm {self.min_blocks}" if self.min_blocks else "",
            f".reqntid {'×'.join(map(str, self.block))}" if self.block else "",
            f"L2::{self.prefetch}B" if self.prefetch else "",
            "spills to shared memory" if self.shared_spills else "",
            "no needless sign tests" if self.known_signs else "",
            "fixed shapes" if self.constants else "",
            "aligned arrays" if self.aligned else "",
            "inputs apart from outputs" if self.apart else "",
        ]
        return ", ".join(part for part in parts if part) or "default"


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
    controls: Controls = Controls()
    overrides: Mapping[str, Any] = field(default_factory=dict)  # the front end's own options
    threads: int | None = None  # a block's size, for a target that has no launch
    # The front end, where this job must reuse an earlier compile.
    opened: Any = field(default=None, repr=False)
