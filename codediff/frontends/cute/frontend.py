"""CuTe DSL: a `@cute.jit` function that launches kernels, or a `@cute.kernel` with a grid and a block."""

import functools
import inspect
import re
import sys
from typing import TYPE_CHECKING, Any

from codediff.frontends.base import Frontend, with_spills
from codediff.frontends.common.several import choose_kernel
from codediff.frontends.cute import interception
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.job import Job
from codediff.model.launch import KernelCall
from codediff.support import process
from codediff.toolchain.device import capability, cuda_arch

if TYPE_CHECKING:
    from codediff.frontends.cute.compiling import CuteCompile
    from codediff.frontends.cute.host_code import HostLaunch


_LIBRARY = r"[/\\](\w+_packages[/\\]cutlass|codediff[/\\]frontends)[/\\]"


class Cute(Frontend):
    id = "cute"
    options = frozenset({"options"})
    stages = ("mlir", "ptx", "sass")
    has_line_build = True
    interceptors = {"cutlass": interception.intercept}  # noqa: RUF012

    @classmethod
    def accepts(cls, job: Job) -> bool:
        return "cutlass" in sys.modules and decorated(job.call.function) is not None

    def __init__(self, job: Job) -> None:
        from codediff.frontends.cute.compiling import CuteCompile

        super().__init__(job)
        self.arch = cuda_arch(job.arch)
        self.ptx_tool = f"CuTe DSL {sys.modules['cutlass'].__version__}"
        # CuTe builds for a GPU's own features wherever it has any.
        self._chip = (
            f"{self.arch}a" if self.arch[-1].isdigit() and capability(self.arch) >= (9, 0) else self.arch
        )
        self._flags = process.flags("options", job.overrides.get("options") or ())
        self._plain = CuteCompile(job.call, self._chip, self._flags)
        chosen, self.notes = choose_kernel(self._plain.name, list(self._plain.kernels.values()), job.entry)
        self._entry, self.name = list(self._plain.kernels.items())[chosen]

    @functools.cached_property
    def _with_lines(self) -> "CuteCompile":
        return type(self._plain)(self.job.call, self._chip, (*self._flags, "--generate-line-info"))

    def emit(self, stage: str) -> Code:
        origin = Origin(self._chip, "cute", self.ptx_tool)
        return Code(self._plain.mlir, stage, self.name, origin, self._entry, self._with_lines.mlir)

    def locate(self, file: str, line: int) -> Source | None:
        return None if re.search(_LIBRARY, file) else super().locate(file, line)

    def module(self, lines: bool = False) -> PtxModule:
        return PtxModule((self._with_lines if lines else self._plain).ptx, self._entry, self._chip)

    @property
    def own_route(self) -> str:
        return "cute"

    def own_build(self, lines: bool = False) -> Build:
        return with_spills((self._with_lines if lines else self._plain).cubin, self.module(lines), "cute")

    def data_types(self) -> frozenset[str]:
        return frozenset(str(tensor.element_type).lower() for tensor in self._plain.tensors.values())

    def launch(self) -> Launch | None:
        """The launch that the kernel's host code decides. That code cannot run on fake tensors."""
        return next((made.shape for made in self._launches if made.entry == self._entry), None)

    def kernel_call(self) -> KernelCall:
        from codediff.frontends.cute import host_code

        if not self._launches:
            return super().kernel_call()
        if self._launches[0].entry != self._entry:
            raise Error(
                f"{self.name} may read what an earlier kernel wrote, so it is not timed alone.",
                "Launch it from a @cute.jit function of its own.",
            )
        return host_code.kernel_call(self._plain, self._launches[0])

    @functools.cached_property
    def _launches(self) -> list["HostLaunch"]:
        from codediff.frontends.cute import host_code

        return host_code.launches(self._plain)


def decorated(target: Any) -> Any:
    """The function under `@cute.jit` or `@cute.kernel`, also as an object's `__call__`; else None."""
    function = target if inspect.isroutine(target) else getattr(type(target), "__call__", None)  # noqa: B004
    inner = inspect.unwrap(function) if inspect.isroutine(function) else None
    return inner if hasattr(inner, "_decorator_kind") else None


FRONTEND = Cute
