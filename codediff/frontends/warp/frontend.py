"""NVIDIA Warp: `kernel[dim](x, y)`, or a call of `wp.launch` or `wp.launch_tiled`."""

import functools
import re
import sys
from typing import TYPE_CHECKING, Any

from codediff.frontends.base import Frontend, with_spills
from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.launching import Launcher
from codediff.frontends.warp import interception
from codediff.ir.ptx.module import parse
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import unknown
from codediff.model.geometry import Launch
from codediff.model.job import Job
from codediff.model.launch import Interface, KernelCall
from codediff.model.recipe import Recipe
from codediff.support.text import from_utf8
from codediff.toolchain import ptxas
from codediff.toolchain.device import cuda_arch

if TYPE_CHECKING:
    from codediff.frontends.warp.compiling import WarpCompile

_LIBRARY = re.compile(r"[/\\]warp[/\\]+(native|_src)[/\\]|\.cu$")
_DIRECTIONS = ("forward", "backward")


class Warp(Frontend):
    id = "warp"
    options = frozenset({"fastmath", "debug", "block_dim"})
    stages = ("cuda", "ptx", "sass")
    has_line_build = True
    interceptors = {"warp": interception.intercept}  # noqa: RUF012

    @classmethod
    def accepts(cls, job: Job) -> bool:
        target = job.call.function
        if not hasattr(warp := sys.modules.get("warp"), "launch_tiled"):
            return False
        assert warp is not None
        is_launch = str(getattr(target, "__module__", "")).startswith("warp") and getattr(
            target, "__name__", ""
        ) in ("launch", "launch_tiled")
        return is_launch or isinstance(target, warp.Kernel)

    def __init__(self, job: Job) -> None:
        from codediff.frontends.warp import arguments, compiling

        super().__init__(job)
        self.arch, self.ptx_tool = cuda_arch(job.arch), f"Warp {sys.modules['warp'].__version__}"
        with explained("this kernel", "Warp"):
            compiling.start()
            self._call = arguments.read_call(job.call, job.overrides.get("block_dim"))
        self.name = self._call.kernel.func.__name__
        if job.entry not in (None, self.name, *_DIRECTIONS):
            raise unknown("kernel", job.entry, (self.name, *_DIRECTIONS))
        self._backward = job.entry == "backward" or (job.entry != "forward" and self._call.adjoint)
        self._plain = self._compile(lines=False)
        self._entry = self._plain.entry(self._backward)
        self.notes = ("backward",) if self._backward else ()
        if job.route is None and compiling.leaves_ptx_to_driver(self._call.kernel):
            self.notes += (
                'on this machine Warp has the driver compile its PTX: route="driver_link" shows that',
            )

    def _compile(self, lines: bool) -> "WarpCompile":
        from codediff.frontends.warp.compiling import WarpCompile

        overrides, options = self.job.overrides, dict[str, Any](block_dim=self._call.block_dim)
        if "fastmath" in overrides:
            options["fast_math"] = bool(overrides["fastmath"])
        if "debug" in overrides:
            options["mode"] = "debug" if overrides["debug"] else "release"
        if lines:
            options |= {"lineinfo": True, "line_directives": True}
        with explained(self.name, "Warp"):
            return WarpCompile(self._call.kernel, cuda_arch(self.arch), options)

    @functools.cached_property
    def _with_lines(self) -> "WarpCompile":
        return self._compile(lines=True)

    def emit(self, stage: str) -> Code:
        origin = Origin(self.arch, "warp", self.ptx_tool)
        return Code(self._with_lines.source_of(self._entry), stage, self.name, origin)

    def locate(self, file: str, line: int) -> Source | None:
        return None if _LIBRARY.search(file) else super().locate(file, line)

    def module(self, lines: bool = False) -> PtxModule:
        compiled = self._with_lines if lines else self._plain
        text = from_utf8(compiled.build("ptx"))
        return PtxModule(_with_users_lines(text) if lines else text, self._entry, compiled.arch)

    @property
    def own_route(self) -> str:
        return "warp"

    def own_build(self, lines: bool = False) -> Build:
        module = self.module(lines)
        if lines:
            return ptxas.assemble(module, Recipe(), ptxas.default(module, relocatable=False))
        return with_spills(self._plain.build("cubin"), module, "warp")

    def data_types(self) -> frozenset[str]:
        from codediff.frontends.warp import arguments

        return arguments.element_types(self._call.kernel)

    def launch(self) -> Launch | None:
        return self._call.shape(self._plain.shared_bytes(self._entry))

    def kernel_call(self) -> KernelCall:
        from codediff.frontends.warp import arguments

        shape = self.launch()
        if shape is None or self._call.args is None:
            return super().kernel_call()
        if not self.interface().details["plain"]:
            raise arguments.not_plain()
        return arguments.bind(self._call, shape)

    def interface(self) -> Interface:
        from codediff.frontends.warp import arguments

        kernel = self._call.kernel
        details = {
            "name": self.name,
            "block_dim": self._call.block_dim,
            "shared": self._plain.shared_bytes(self._entry),
            "plain": not self._backward and arguments.is_plain(kernel, self._plain.source_of(self._entry)),
        }
        return Interface(self.id, arguments.signature(kernel), details, kernel.generic_parent or kernel)

    @classmethod
    def launcher(cls, interface: Interface, compiled: Any = None) -> Launcher:
        from codediff.frontends.warp.launcher import WarpLauncher

        return WarpLauncher(interface, compiled)


def _with_users_lines(text: str) -> str:
    """Every operation is a call into Warp's headers, and ptxas gives all calls of one helper the same caller.

    So each instruction gets the user's line outright.
    """
    parsed, pieces, position = parse(text), list[str](), 0
    for function in parsed.definitions.values():
        for statement in function.instructions:
            place = statement.location
            while place and _LIBRARY.search(parsed.files.get(place.file, "")):
                place = place.caller
            if place:
                pieces += [
                    text[position : statement.start],
                    f".loc {place.file} {place.line} {place.column}\n",
                ]
                position = statement.start
    return re.sub(r"\.loc\b.*inlined_at.*", "", "".join([*pieces, text[position:]]))


FRONTEND = Warp
