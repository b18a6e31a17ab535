"""cuTile kernels. Its own launcher derives the signature, on which the code depends greatly."""

import dataclasses
import functools
import io
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from elftools.elf.elffile import ELFFile

from codediff.frontends.base import Frontend, with_spills
from codediff.frontends.common.compiler_errors import explained
from codediff.frontends.common.with_kernel import LauncherWithKernel
from codediff.frontends.cutile import arguments, interception
from codediff.frontends.launching import Launcher, Packed, packed, unlike_tuned
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error, install_extra
from codediff.model.geometry import Launch
from codediff.model.job import Job
from codediff.model.launch import Interface, KernelCall, dim3
from codediff.support.arrays import describe_array, is_array
from codediff.support.text import from_utf8
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.device import capability, cuda_arch

_PLACE = re.compile(r"\s+// (.*):(\d+):\d+$")
_OLDEST = (8, 0)


class CuTile(Frontend):
    id = "cutile"
    options = frozenset({"num_ctas", "occupancy", "opt_level", "num_worker_warps"})
    stages = ("tile", "ptx", "sass")
    interceptors = {"cuda.tile": interception.intercept}  # noqa: RUF012

    @classmethod
    def accepts(cls, job: Job) -> bool:
        tile, target = sys.modules.get("cuda.tile"), job.call.function
        return tile is not None and (isinstance(target, tile.kernel) or target is tile.launch)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        tile, call = sys.modules["cuda.tile"], job.call
        self._kernel, self._grid, self._args = call.function, call.config, call.args
        if call.function is tile.launch and call.args and len(call.args) == 4:
            _, self._grid, self._kernel, self._args = call.args
        if self._args is None or not isinstance(self._kernel, tile.kernel):
            raise Error(
                "cuTile compiles a kernel for its arguments.",
                "Write kernel[grid](x, y), or ct.launch(stream, grid, kernel, (x, y)).",
            )
        self.name, self.ptx_tool = self._kernel._pyfunc.__name__, f"cuTile {tile.__version__}"
        self.arch = cuda_arch(job.arch)
        if capability(self.arch) < _OLDEST:
            raise Error(f"cuTile does not compile for {self.arch}.", 'Choose arch="sm_80" or later.')

    @functools.cached_property
    def _compiled(self) -> Any:
        from cuda.tile import _compile

        kernel = self._kernel
        with explained(self.name, "cuTile"):
            try:
                return _compile.compile_tile(
                    kernel._annotated_function,
                    [arguments.signature(kernel, self._args or ())],
                    cuda_arch(self.arch).rstrip("af"),
                    dataclasses.replace(kernel._compiler_options, **self.job.overrides),
                    return_final_ir=True,
                )
            except FileNotFoundError:
                raise Error("cuTile's compiler, tileiras, was not found.", install_extra("cutile")) from None

    @property
    def _entry(self) -> str:
        return str(self._compiled.kernel_signatures[0].symbol)

    def emit(self, stage: str) -> Code:
        rows = self._compiled.final_ir[0].to_string(include_loc=True).splitlines()
        places = tuple((found[1], int(found[2])) if (found := _PLACE.search(row)) else None for row in rows)
        text = "".join(_PLACE.sub("", row) + "\n" for row in rows)
        return Code(text, stage, self.name, Origin(self.arch, "cutile", self.ptx_tool), locations=places)

    def locate(self, file: str, line: int) -> Source | None:
        return None if re.search(r"[/\\]cuda[/\\]tile[/\\]", file) else super().locate(file, line)

    def module(self, lines: bool = False) -> PtxModule:
        """tileiras gives out no PTX but the copy that it leaves in the binary for debuggers."""
        section = ELFFile(io.BytesIO(self._compiled.cubin)).get_section_by_name(".nv_debug_ptx_txt")
        text = re.sub(r"\n+", "\n", from_utf8(section.data().replace(b"\0", b"\n"))).lstrip()
        return PtxModule(text, self._entry, re.findall(r"\.target (\w+)", text)[0])

    @property
    def own_route(self) -> str:
        return "cutile"

    def own_build(self, lines: bool = False) -> Build:
        return with_spills(self._compiled.cubin, self.module(), "cutile")

    def data_types(self) -> frozenset[str]:
        return frozenset(describe_array(value).dtype.name for value in self._args or () if is_array(value))

    def launch(self) -> Launch | None:
        """The compiler chooses the block."""
        threads = Cubin(self._compiled.cubin).block_bound(self._entry)
        return (
            Launch(dim3(self._grid, "grid"), (threads, 1, 1)) if threads and self._grid is not None else None
        )

    def kernel_call(self) -> KernelCall:
        if self._grid is None:
            return super().kernel_call()
        return arguments.bind(
            self.interface(), self._compiled.kernel_signatures[0], self._grid, self._args or ()
        )

    def interface(self) -> Interface:
        cubin, text = Cubin(self._compiled.cubin), self.module().text
        details = {
            "name": self.name,
            "threads": cubin.block_bound(self._entry),
            "sizes": cubin.parameter_sizes(self._entry),
            "plain": not re.search(r"\.tensor\.\dd|nctapercluster|blocksareclusters", text),
        }
        return Interface(self.id, (self._entry,), details, self._kernel)

    @classmethod
    def launcher(cls, interface: Interface, compiled: Any = None) -> Launcher:
        return CuTileLauncher(interface, compiled)


class CuTileLauncher(LauncherWithKernel):
    """Its `config` is the grid. A call fits if cuTile gives it the same symbol, which spells out its signature."""

    def pack(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        with explained(self.interface.details["name"], "cuTile"):
            own = arguments.signature(self.original, args)
        if (own.symbol,) != self.interface.signature:
            raise unlike_tuned(self.interface, f"this call is {own.symbol}")
        return packed(arguments.bind(self.interface, own, config, args), kwargs.get("stream"))

    def run_original(self, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        grid = dim3(config, "grid")
        return sys.modules["cuda.tile"].launch(kwargs.get("stream") or 0, grid, self.original, tuple(args))


FRONTEND = CuTile
