"""One Numba compile, and the binaries that its linker makes of it."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numba.cuda import dispatcher
from numba.cuda.cudadrv import driver, nvrtc

from codediff.frontends.numba_cuda import debug_info
from codediff.frontends.numba_cuda.isolation import Isolation, linker_capability
from codediff.frontends.recompile import LinkedFile
from codediff.ir import ptx
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Origin
from codediff.model.errors import Error
from codediff.support.text import from_utf8
from codediff.toolchain import logs, nvjitlink

_Input = tuple[str, bytes]
_SUFFIXES = {"library": "a", "object": "o"}


class NumbaCompile:
    def __init__(
        self, function: Any, argtypes: tuple[Any, ...], options: Mapping[str, Any], arch: str
    ) -> None:
        self._cc = linker_capability(arch)
        if self._cc[:2] not in nvrtc.get_supported_ccs():
            known = ", ".join(f"sm_{major}{minor}" for major, minor in nvrtc.get_supported_ccs())
            raise Error(f"This CUDA release cannot compile for {arch}.", f"Choose an arch= from: {known}.")
        self.arch = "sm_{}{}{}".format(*self._cc)
        self.is_kernel = not options.get("device")
        self._cap = options.get("max_registers")
        isolation = Isolation(arch)
        with isolation.active():
            if self.is_kernel:  # Numba appends to the list of links that it is given
                self.kernel = dispatcher._Kernel(
                    function, argtypes, **{**options, "link": list(options["link"])}
                )
            else:
                self.kernel = dispatcher.CUDADispatcher(function, dict(options)).compile_device(argtypes)
            self.library = self.kernel.library
            self.entry: str = self.kernel.fndesc.llvm_func_name
            linker = _Gatherer(cc=self._cc, lto=self.library._lto)
            self.library._link_all(linker, self._cc)
        self._inputs: list[_Input] = [
            (f"{index}.{_SUFFIXES.get(code.code_type, code.code_type)}", bytes(code.code))
            for index, code in enumerate(linker._object_codes)
        ]
        self.sources = [function, *isolation.functions, *linker.paths]
        self._links: dict[tuple[bool, bool], tuple[bytes, str]] = {}
        self._builds: dict[bool, Build] = {}

    @property
    def has_own_lines(self) -> bool:
        """A debug build carries line information already."""
        return "g" in self.library._nvvm_options

    def llvm(self, lines: bool) -> str:
        return "\n\n".join(self._annotated if lines else self.library.llvm_strs)

    def module(self, lines: bool) -> PtxModule:
        """The PTX that the linker compiles: after link-time optimisation, where that is on."""
        inputs = self._link_inputs(lines)
        if self.library._lto:
            text, links = from_utf8(self._link(lines, to_ptx=True)[0]), [i for i in inputs if not _is_lto(i)]
        else:
            text, links = from_utf8(inputs[0][1]), inputs[1:]
        relocatable = bool(links) or not self.library._lto
        links = [(name, from_utf8(data).encode() if name.endswith(".ptx") else data) for name, data in links]
        return PtxModule(text, self.entry, self.arch, tuple(self._cap_flag), tuple(links), relocatable)

    def build(self, lines: bool) -> Build:
        """What the dispatcher would load."""
        if lines not in self._builds:
            cubin, log = self._link(lines, to_ptx=False)
            whole = self.library._lto or len(self._inputs) > 1
            called = None if whole else ptx.reachable(self.module(lines).text, self.entry)
            resources = logs.read_build(cubin, log, self.entry, called)
            origin = Origin(self.arch, "numba", nvjitlink.name())
            self._builds[lines] = Build(cubin, self.entry, origin, resources, log)
        return self._builds[lines]

    @property
    def _cap_flag(self) -> list[str]:
        return [f"-maxrregcount={self._cap}"] if self._cap else []

    def _link(self, lines: bool, to_ptx: bool) -> tuple[bytes, str]:
        lines = lines and not self.has_own_lines
        if (lines, to_ptx) not in self._links:
            inputs = [item for item in self._link_inputs(lines) if _is_lto(item) or not to_ptx]
            flags = [
                f"-arch={self.arch}",
                *self._cap_flag,
                *["-lto"] * any(map(_is_lto, inputs)),
                *["-ptx"] * to_ptx,
            ]
            self._links[lines, to_ptx] = nvjitlink.link(inputs, flags)
        return self._links[lines, to_ptx]

    def _link_inputs(self, lines: bool) -> list[_Input]:
        return (
            [self._input_with_lines, *self._inputs[1:]] if lines and not self.has_own_lines else self._inputs
        )

    @functools.cached_property
    def _annotated(self) -> list[str]:
        return [debug_info.with_lines(module) for module in self.library.modules]

    @functools.cached_property
    def _input_with_lines(self) -> _Input:
        copy = object.__new__(type(self.library))  # copy() would go through its pickling, which refuses links
        vars(copy).update(vars(self.library))
        copy._llvm_strs, copy._ptx_cache, copy._ltoir_cache = self._annotated, {}, {}
        code = copy.get_ltoir(self._cc) if copy._lto else copy.get_asm_str(self._cc).encode()
        return self._inputs[0][0], code


def _is_lto(item: _Input) -> bool:
    return item[0].endswith(".ltoir")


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
