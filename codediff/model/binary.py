"""The two ends of the shared tail: a PTX module, and what a route made of it."""

from dataclasses import dataclass, field

from codediff.model.code import Origin
from codediff.model.geometry import LaunchMapping
from codediff.model.guards import Guard


@dataclass(frozen=True)
class CudaSource:
    """The C++ behind a module, so that nvcc can compile it afresh."""

    text: str = field(repr=False)
    file: str
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class PtxModule:
    """All that ptxas needs to rebuild a kernel. It pickles, so that any executor can compile it."""

    text: str = field(repr=False)
    entry: str  # the kernel's symbol, or a device function's
    arch: str  # as ptxas spells it: "sm_90a"
    flags: tuple[str, ...] = ()  # what the front end itself gives ptxas: "-maxrregcount=64", "-g"
    # Files that resolve the module's external symbols, as (name, content): "libcudadevrt.a", "x.ptx".
    links: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    relocatable: bool = False  # the front end itself compiles it separately and links
    ptxas: str | None = None  # the path of the front end's own ptxas, if it has one
    source: CudaSource | None = None
    guards: tuple[Guard, ...] = ()  # what the edits that made it assume
    reshape: LaunchMapping | None = None  # the launch that they need in place of the caller's


@dataclass(frozen=True)
class FunctionResources:
    """One function's block of a ptxas log, in bytes."""

    name: str
    stack: int | None = None
    spill_stores: int | None = None
    spill_loads: int | None = None


@dataclass(frozen=True)
class Resources:
    """What a kernel needs, with all it calls. What the input cannot tell is None."""

    registers: int | None = None
    spill_stores: int | None = None  # negative when ptxas moves spills to shared memory and miscounts
    spill_loads: int | None = None
    stack: int | None = None
    shared: int | None = None  # static
    constant: int | None = None
    functions: tuple[FunctionResources, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def spills(self) -> int | None:
        """Bytes of spill stores and loads together."""
        if self.spill_stores is None or self.spill_loads is None:
            return None
        return max(self.spill_stores, 0) + max(self.spill_loads, 0)


@dataclass(frozen=True)
class Build:
    """A kernel's machine code."""

    cubin: bytes | None = field(repr=False)  # None where the route yields no binary
    entry: str
    origin: Origin
    resources: Resources
    log: str = field(default="", repr=False)
    loaded_ptx: bytes = field(default=b"", repr=False)  # what the driver compiled, where there is no cubin
    guards: tuple[Guard, ...] = ()  # its module's
    reshape: LaunchMapping | None = None
