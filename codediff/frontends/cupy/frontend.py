"""The kernels whose C++ CuPy writes: ElementwiseKernel, ReductionKernel and `cupyx.jit.rawkernel`."""

import functools
import re
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from codediff.frontends.base import Frontend
from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.common.several import choose_kernel
from codediff.frontends.cuda_cpp.frontend import CudaCpp
from codediff.frontends.cupy import jit_interception, numba_modules
from codediff.frontends.launching import Launcher
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.job import Call, Job
from codediff.model.launch import Interface, KernelCall, cuda_launch
from codediff.support.arrays import describe_array, is_array
from codediff.toolchain.device import cuda_arch

if TYPE_CHECKING:
    from codediff.frontends.cupy.planning import Step

JIT = "_JitRawKernel"


class Cupy(Frontend):
    id = "cupy"
    options = CudaCpp.options
    stages = ("cuda", "ptx", "sass")
    has_line_build = True
    interceptors = {"cupyx.jit": jit_interception.intercept_jit, "cupy": numba_modules.intercept}  # noqa: RUF012

    @classmethod
    def accepts(cls, job: Job) -> bool:
        kinds = type(job.call.function).__mro__
        names = ("ElementwiseKernel", "ReductionKernel", JIT)
        return any(kind.__name__ in names and kind.__module__.startswith("cupy") for kind in kinds)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._kernel, self.arch = job.call.function, cuda_arch(job.arch)
        self.name = self._kernel.__name__
        if job.call.args is None:
            raise Error(f"CuPy compiles {self.name} for its arguments.", f"Write a call: {self.name}(x, y).")
        with explained(self.name, "CuPy"):
            self._steps = self._transpiled() if type(self._kernel).__name__ == JIT else self._planned()
        names = [step.program.name for step in self._steps]
        chosen, self.notes = choose_kernel(self.name, names, job.entry)
        self._step, self.name = self._steps[chosen], names[chosen]
        self.ptx_tool = self._cpp.ptx_tool

    def _planned(self) -> list["Step"]:
        from codediff.frontends.cupy import planning

        self._args = self.job.call.args or ()
        return planning.plan(self._kernel, self._args, self.job.call.kwargs).steps

    def _transpiled(self) -> list["Step"]:
        from codediff.frontends.cupy import transpiling

        call = self.job.call
        config, self._args = transpiling.split_call(call.config, call.args or (), call.kwargs)
        capability = (self.arch or "")[3:].rstrip("af")
        return [transpiling.transpile(self._kernel, self._args, cuda_launch(config), capability)]

    @functools.cached_property
    def _cpp(self) -> CudaCpp:
        """The C++ that CuPy wrote, which is then compiled as a RawKernel is."""
        name, code, options = self._step.program
        raw = sys.modules["cupy"].RawKernel(code, name, options)
        return CudaCpp(replace(self.job, call=Call(raw), entry=None))

    def emit(self, stage: str) -> Code:
        origin = Origin(self.arch, "cupy", f"CuPy {sys.modules['cupy'].__version__}")
        return Code(self._step.program.code, stage, self.name, origin)

    def locate(self, file: str, line: int) -> Source | None:
        return self._cpp.locate(file, line)

    def module(self, lines: bool = False) -> PtxModule:
        return self._cpp.module(lines)

    @property
    def own_route(self) -> str | None:
        return self._cpp.own_route

    def own_build(self, lines: bool = False) -> Build:
        return self._cpp.own_build(lines)

    def launch(self) -> Launch | None:
        return self._step.call.launch if self._step.call else None

    def data_types(self) -> frozenset[str]:
        return frozenset(describe_array(value).dtype.name for value in self._args if is_array(value))

    def kernel_call(self) -> KernelCall:
        if self._step is not self._steps[0]:
            raise Error(
                f"{self.name} reads what the first pass wrote, so it is not timed alone.", "Leave entry out."
            )
        return self._step.call or super().kernel_call()

    def interface(self) -> Interface:
        from codediff.frontends.cupy import launcher, transpiling

        is_jit, call = type(self._kernel).__name__ == JIT, self._step.call
        details = {
            "name": self.name,
            "code": None if is_jit else launcher.code_identity(self._step.program),
            "cooperative": bool(call and call.cooperative),
        }
        signature = (
            transpiling.types_of(self._kernel, self._args)
            if is_jit
            else _declared(self._step.program.code, self.name)
        )
        return Interface(self.id, tuple(map(str, signature)), details, self._kernel)

    @classmethod
    def launcher(cls, interface: Interface, compiled: Any = None) -> Launcher:
        from codediff.frontends.cupy import launcher

        kind = launcher.PlannedLauncher if interface.details["code"] else launcher.JitLauncher
        return kind(interface, compiled)


def _declared(code: str, name: str) -> tuple[str, ...]:
    """A generated kernel's parameters, as its C++ has them."""
    return tuple(re.split(r", (?![^<]*>)", re.findall(rf"void {name}\((.*)\) {{", code)[-1]))


FRONTEND = Cupy
