"""The contract between a compiler and the rest of codediff."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from codediff.frontends.interception import Interceptor
from codediff.frontends.launching import Launcher
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.job import Job, Part
from codediff.model.launch import Interface, KernelCall, cuda_launch
from codediff.model.recipe import Recipe
from codediff.model.wide_values import WideValue
from codediff.support.text import source_line
from codediff.toolchain.cubin import Cubin


class Frontend(ABC):
    """One job, opened by one compiler. Opening is cheap; each stage is made when it is asked for."""

    id: ClassVar[str]  # "numba_cuda"; saved results refer to it
    options: ClassVar[frozenset[str]] = frozenset()  # the keys of `job.overrides` that it takes
    # For `capture` and `apply`: what watches its launches, by the module whose import it waits for.
    interceptors: ClassVar[Mapping[str, Interceptor]] = {}

    name: str  # the kernel as its author knows it
    arch: str | None
    stages: tuple[str, ...]  # in order; the last is the default
    ptx_tool: str | None = None  # what writes its PTX, with the version
    notes: tuple[str, ...] = ()  # for the header: what was chosen on the user's behalf
    has_line_build = (
        False  # whether `lines=True` gives another build, where the real one has no line information
    )

    shows_all_functions = False  # its listings are of the whole module, which has no kernel

    def __init__(self, job: Job) -> None:
        self.job = job

    @classmethod
    @abstractmethod
    def accepts(cls, job: Job) -> bool:
        """Whether the target is this front end's. It must not import the compiler."""

    @classmethod
    def parts(cls, job: Job) -> Sequence[Part]:
        """For a file, each kernel that the job's `entry` and `arch` leave."""
        return ()

    @abstractmethod
    def emit(self, stage: str) -> Code:
        """The code of one of `stages`."""

    def locate(self, file: str, line: int) -> Source | None:
        """The user's line for a compiler's location, or None for one inside a library."""
        return source_line(file, line)

    def launch(self) -> Launch | None:
        """The call's launch shape, if it has one."""
        return cuda_launch(self.job.call.config)

    def module(self, lines: bool = False) -> PtxModule | None:
        """The PTX that becomes the kernel; None if this job does not lead to NVIDIA code.

        With it, the shared tail supplies `sass`, ACFs, routes, statistics and tuning.
        `lines` asks for the same code with line information.
        """
        return None

    def required_module(self) -> PtxModule:
        module = self.module()
        if module is None:
            raise Error(
                f"{self.name} has no PTX here, so it cannot be built again, tuned or steered by options.",
                "Give the kernel or its .ptx file, for an NVIDIA architecture.",
            )
        return module

    def ptx_size(self, limit: float = math.inf) -> int:
        """About how many statements its PTX has. A figure above `limit` may be a forecast.

        For an edited draft it is known before the checks, which parse them all.
        """
        return self.required_module().text.count(";")

    def draft(self) -> Any:
        """The kernel in the form that edits before PTX work on; None if this compiler has no such edits."""
        return None

    def parameter_values(self) -> dict[int, int]:
        """For the edits to a draft: the parameters passed by value, as signed integers. Empty for a call with types."""
        return {}

    def with_draft(self, draft: Any) -> "Frontend":
        """The same job, compiled from an edited draft. Its kernel keeps its symbol and its first parameters."""
        raise NotImplementedError

    def starting_parameters(self) -> Sequence[Mapping[str, Any]]:
        """The kernel's own candidates for its constants, such as an autotuner's configs."""
        return ()

    def with_parameters(self, values: Mapping[str, Any]) -> "Frontend":
        """The same job, with other values for the user's own constants."""
        raise Error(
            f"{self.name} has no constants that codediff can set.",
            "parameters= serves Numba, Triton and CUDA C++ kernels.",
        )

    @property
    def own_route(self) -> str | None:
        """The name of the way this compiler makes its own binary, if that is not plain ptxas."""
        return None

    def own_build(self, lines: bool = False) -> Build:
        """The binary that `own_route` makes: the one that the compiler itself would launch."""
        raise NotImplementedError

    def figures(self) -> dict[str, int | None]:
        """Statistics that the compiler knows better than its assembly says."""
        return {}

    def data_types(self) -> frozenset[str]:
        """The NumPy names of the element types of the array arguments, where they are known."""
        return frozenset()

    def wide_values(self) -> Sequence[WideValue] | None:
        """Its float64 values, where the compiler's own types tell more about them than PTX does."""
        return None

    def kernel_call(self) -> KernelCall:
        """The call as raw parameters, for timing and checking."""
        raise Error(
            f"{self.name} cannot be launched: codediff does not know its arguments.",
            "Give a call with a launch shape and values, such as kernel[grid, block](x, y).",
        )

    def interface(self) -> Interface:
        """What `launcher` will need."""
        return Interface(self.id, ())

    @classmethod
    def launcher(cls, interface: Interface, compiled: Any = None) -> Launcher:
        """How this compiler's kernels are called, so that `Tuning.kernel` can be called in the same way."""
        raise Error(
            "This result has no Python kernel to launch.",
            "Tune a call of a kernel, or rebuild the file with the ptxas command that the result prints.",
        )


def with_spills(cubin: bytes, module: PtxModule, route: str, linked: bool = False) -> Build:
    """A compiler's own binary, which comes with no log. A rebuild lends its log if its code is the same."""
    from codediff.toolchain import ptxas, routes  # late, since a program under `run` would wait for them

    own = Cubin(cubin)
    resources = own.resources(module.entry)
    if resources.stack == 0:  # spills go to the stack
        resources = replace(resources, spill_stores=0, spill_loads=0)
    build = Build(cubin, module.entry, Origin(module.arch, route, own.tool), resources)
    try:
        if linked and module.relocatable:
            again = routes.build(module, Recipe(), "nvjitlink", None)
        else:
            again = ptxas.assemble(module, Recipe(), ptxas.default(module, relocatable=False))
    except Error:
        return build
    if again.cubin is None or Cubin(again.cubin).code_digest() != own.code_digest():
        return build
    return replace(
        build, origin=replace(build.origin, tool=again.origin.tool), resources=again.resources, log=again.log
    )
