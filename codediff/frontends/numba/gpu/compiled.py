"""One Numba compile, with no effect on the user's functions."""

from collections.abc import Mapping
from typing import Any

from numba.cuda import dispatcher
from numba.cuda.cudadrv import nvrtc, nvvm

from codediff.frontends.numba.constants import Constants
from codediff.frontends.numba.gpu.gathering import Gatherer
from codediff.frontends.numba.gpu.isolation import Isolation, linker_capability
from codediff.frontends.numba.gpu.launch_config import LaunchConfig
from codediff.frontends.numba.nvvm import debug_info
from codediff.frontends.numba.nvvm.linking import Linked, Target
from codediff.model.binary import Build, PtxModule
from codediff.model.errors import Error

_SUFFIXES = {"library": "a", "object": "o"}


class NumbaCompile(Linked):
    def __init__(
        self,
        function: Any,
        argtypes: tuple[Any, ...],
        options: Mapping[str, Any],
        arch: str,
        constants: Mapping[str, Any],
        launch_config: LaunchConfig,
    ) -> None:
        cc = linker_capability(arch)
        if cc[:2] not in nvrtc.get_supported_ccs():
            known = ", ".join(f"sm_{major}{minor}" for major, minor in nvrtc.get_supported_ccs())
            raise Error(f"This CUDA release cannot compile for {arch}.", f"Choose an arch= from: {known}.")
        self.is_kernel = not options.get("device")
        isolation = Isolation(arch, Constants(constants))
        self.launch_config = launch_config
        with isolation.active(), launch_config.active():
            if self.is_kernel:  # Numba appends to the list of links that it is given
                self.kernel = dispatcher._Kernel(
                    function, argtypes, **{**options, "link": list(options["link"])}
                )
            else:
                self.kernel = dispatcher.CUDADispatcher(function, dict(options)).compile_device(argtypes)
            self.library = self.kernel.library
            entry = self.kernel.fndesc.llvm_func_name
            linker = Gatherer(cc=cc, lto=self.library._lto)
            self.library._link_all(linker, cc)
        isolation.constants.check_all_read(function.__name__)
        own, *others = (
            (_SUFFIXES.get(c.code_type, c.code_type), bytes(c.code)) for c in linker._object_codes
        )
        # Numba keeps its links in a set, whose order differs from one process to the next.
        inputs = tuple((f"{n}.{suffix}", data) for n, (suffix, data) in enumerate(sorted(others), 1))
        self.sources = [function, *isolation.functions, *linker.sources]
        self._own_input = own[1]
        self._callees = isolation.dispatchers  # kept, so that their typed IR can be read
        cap = options.get("max_registers")
        flags = (f"-maxrregcount={cap}",) if cap else ()
        super().__init__(
            Target(entry, nvvm.compile_ir, cc, self.library._lto, self.library._nvvm_options, flags, inputs)
        )

    @property
    def has_own_lines(self) -> bool:
        """A debug build carries line information already."""
        return "g" in self.target.nvvm_options

    def modules(self, lines: bool) -> list[str]:
        if not lines:
            return list(self.library.llvm_strs)
        return self.once("lines", lambda: [debug_info.with_lines(module) for module in self.library.modules])

    def compiled(self, lines: bool) -> bytes:
        return super().compiled(lines) if lines else self._own_input

    def build(self, lines: bool) -> Build:
        return super().build(lines and not self.has_own_lines)

    def module(self, lines: bool) -> PtxModule:
        return super().module(lines and not self.has_own_lines)
