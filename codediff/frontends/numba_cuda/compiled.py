"""One Numba compile, with no effect on the user's functions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numba.cuda import dispatcher
from numba.cuda.cudadrv import driver, nvrtc

from codediff.frontends.numba_cuda import debug_info
from codediff.frontends.numba_cuda.constants import Constants
from codediff.frontends.numba_cuda.isolation import Isolation, linker_capability
from codediff.frontends.numba_cuda.linking import Linked, Target
from codediff.frontends.recompile import LinkedFile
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
    ) -> None:
        cc = linker_capability(arch)
        if cc[:2] not in nvrtc.get_supported_ccs():
            known = ", ".join(f"sm_{major}{minor}" for major, minor in nvrtc.get_supported_ccs())
            raise Error(f"This CUDA release cannot compile for {arch}.", f"Choose an arch= from: {known}.")
        self.is_kernel = not options.get("device")
        isolation = Isolation(arch, Constants(constants))
        with isolation.active():
            if self.is_kernel:  # Numba appends to the list of links that it is given
                self.kernel = dispatcher._Kernel(
                    function, argtypes, **{**options, "link": list(options["link"])}
                )
            else:
                self.kernel = dispatcher.CUDADispatcher(function, dict(options)).compile_device(argtypes)
            self.library = self.kernel.library
            entry = self.kernel.fndesc.llvm_func_name
            linker = _Gatherer(cc=cc, lto=self.library._lto)
            self.library._link_all(linker, cc)
        isolation.constants.check_all_read(function.__name__)
        inputs = [
            (f"{index}.{_SUFFIXES.get(code.code_type, code.code_type)}", bytes(code.code))
            for index, code in enumerate(linker._object_codes)
        ]
        self._callees = isolation.dispatchers  # kept, so that their typed IR can be read
        self.sources = [function, *isolation.functions, *linker.paths]
        self._own_input = inputs[0][1]
        cap = options.get("max_registers")
        flags = (f"-maxrregcount={cap}",) if cap else ()
        super().__init__(
            Target(entry, cc, self.library._lto, self.library._nvvm_options, flags, tuple(inputs[1:]))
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


class _Gatherer(driver._Linker):  # type: ignore[misc]
    """Collects what Numba would link. It reads files afresh, where Numba keeps the first content it saw."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.paths: list[LinkedFile] = []

    def add_cu_file(self, path: str) -> None:
        self.add_file(path, "cu")

    def add_file(self, path: str, kind: Any) -> None:
        self.paths.append(LinkedFile(path))
        self.add_data(Path(path).read_bytes(), kind, Path(path).name)
