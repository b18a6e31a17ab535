"""CUDA C++: a string, a `.cu` file, or CuPy's RawKernel or RawModule."""

import copy
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from codediff.frontends.base import Frontend
from codediff.frontends.cuda_cpp import constants
from codediff.frontends.cuda_cpp.launcher import CppLauncher, Live, bind
from codediff.frontends.cupy import interception
from codediff.frontends.cupy.raw import NVRTC_ONLY, RawSource, is_raw
from codediff.frontends.files.sources import label, line_of
from codediff.frontends.launching import Launcher
from codediff.ir import ptx
from codediff.model.binary import Build, CudaSource, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.job import Job, Part, SourceFile
from codediff.model.launch import Interface, KernelCall, cuda_launch
from codediff.support import process
from codediff.support.arrays import describe_array, is_array
from codediff.toolchain import logs, nvcc, nvrtc, tools
from codediff.toolchain.device import cuda_arch
from codediff.toolchain.symbols import choose_entry, demangle, entries_named, short_name

_KERNEL_TEMPLATE = re.compile(r"\btemplate\s*<[^;{}]{0,1000}?\b__global__\b[^;{}]{0,300}?\b(?!__)(\w+)\s*\(")


class CudaCpp(Frontend):
    id = "cuda_cpp"
    options = frozenset({"options", "fastmath", "debug"})
    stages = ("ptx", "sass")
    has_line_build = True
    interceptors = {"cupy": interception.intercept}  # noqa: RUF012

    @classmethod
    def accepts(cls, job: Job) -> bool:
        target = job.call.function
        return is_raw(target) or (isinstance(target, SourceFile) and target.language == "cuda")

    @classmethod
    def parts(cls, job: Job) -> Sequence[Part]:
        whole, parts = cls(job, takes_any=True), []
        for symbol in whole._entries:
            one = copy.copy(whole)  # they share the compile
            one.job = replace(job, entry=symbol if len(whole._entries) > 1 else job.entry)
            one._entry, one._wanted, one.name, one.shows_all_functions = (
                symbol,
                one.job.entry,
                demangle(symbol),
                False,
            )
            if is_raw(job.call.function):
                one._cupy = RawSource(job.call.function).kernel(symbol)
            parts.append(Part(one.name, one.arch, replace(one.job, opened=one)))
        return parts

    def __init__(self, job: Job, takes_any: bool = False) -> None:
        super().__init__(job)
        target, overrides = job.call.function, job.overrides
        self._cupy = target if is_raw(target) else None
        raw = RawSource(target) if self._cupy else None
        text, own_flags = raw.program() if raw else ("", ())
        self._source: SourceFile = SourceFile("cuda", text) if raw else target
        self._file = (
            self._source.path or f"<cuda-{hashlib.sha256(self._source.text.encode()).hexdigest()[:8]}>"
        )
        self.arch, self.ptx_tool = cuda_arch(job.arch), nvrtc.name()
        self._flags = (
            *own_flags,
            *([f"-I{Path(self._source.path).absolute().parent}"] if self._source.path else []),
            *(["--use_fast_math"] if overrides.get("fastmath") else []),
            *(["-G"] if overrides.get("debug") else []),
            *process.flags("options", overrides.get("options") or ()),
        )
        self._wanted = job.entry or (raw.name if raw else None)
        self._instances = raw.instances if raw else ()
        self._open(takes_any)
        if raw:
            self._cupy = raw.kernel(self._entry)
        if self._cupy and target.backend == "nvcc" and job.route != "nvcc":
            self.notes = ('CuPy builds it with nvcc: add route="nvcc"',)

    def _open(self, takes_any: bool = False) -> None:
        self._compiles: dict[bool, nvrtc.NvrtcOutput] = {}
        compiled, where = self._compile(lines=False), label(self._source)
        if not compiled.symbol and not ptx.entries(compiled.ptx):
            self._keep_device_functions()
            compiled = self._compile(lines=False)
        symbols = (
            [compiled.symbol]
            if compiled.symbol
            else entries_named(ptx.entries(compiled.ptx), self._wanted, where)
        )
        self.shows_all_functions = len(symbols) > 1 and not ptx.definition(compiled.ptx, symbols[0]).is_kernel
        self._entries = symbols
        self._entry = (
            symbols[0] if takes_any or self.shows_all_functions else choose_entry(symbols, None, where)
        )
        self.name = (
            ", ".join(map(short_name, symbols[:8])) if self.shows_all_functions else demangle(self._entry)
        )

    def _keep_device_functions(self) -> None:
        """A compiler drops what no kernel calls, unless another file might."""
        where = label(self._source)
        if template := _KERNEL_TEMPLATE.search(self._source.text):
            example = f"{template[1]}<float>"
            raise Error(
                f"{where} has only templates of kernels, which compile to nothing without their arguments.",
                f"Name an instance, as in entry={example!r} (--entry {example!r} on the command line).",
            )
        self._flags, self._compiles = (*self._flags, "-rdc=true"), {}
        if not ptx.entries(self._compile(lines=False).ptx):
            raise Error(
                f"{where} holds no kernel, and no device function that is compiled on its own.",
                "Static, inline and template functions get code only where they are called: add a kernel that does.",
            )

    def emit(self, stage: str) -> Code:
        raise NotImplementedError("the shared tail makes both stages")

    def locate(self, file: str, line: int) -> Source | None:
        if file == self._file or file.endswith("/" + self._file):
            return line_of(self._source, self._file, line)
        return None if re.search(r"/(nvidia|cupy|cuda[^/]*)/", file) else super().locate(file, line)

    def module(self, lines: bool = False) -> PtxModule:
        caps = tuple("-" + flag.lstrip("-") for flag in self._flags if "maxrregcount" in flag)
        text, source = self._compile(lines).ptx, self._for_nvcc(lines)
        return PtxModule(text, self._entry, cuda_arch(self.arch), caps, source=source)

    @property
    def own_route(self) -> str | None:
        return "nvrtc" if self._cupy else None

    def own_build(self, lines: bool = False) -> Build:
        compiled = self._compile(lines)
        resources = logs.read_build(
            compiled.cubin, compiled.log, self._entry, ptx.reachable(compiled.ptx, self._entry)
        )
        return Build(
            compiled.cubin, self._entry, Origin(self.arch, "nvrtc", nvrtc.name()), resources, compiled.log
        )

    def launch(self) -> Launch | None:
        return cuda_launch(self._call[0])

    def data_types(self) -> frozenset[str]:
        return frozenset(describe_array(value).dtype.name for value in self._call[1] or () if is_array(value))

    def with_parameters(self, values: Mapping[str, Any]) -> Frontend:
        kernel = self._wanted if self._wanted and self._wanted.endswith(">") else self.name
        kernel = kernel[: kernel.rindex(">(") + 1] if ">(" in kernel else kernel
        changed = constants.with_values(constants.Program(self._source.text, self._flags, kernel), values)
        other = copy.copy(self)
        other._source, other._flags = replace(self._source, text=changed.text), changed.flags
        if changed.kernel != kernel:
            other._wanted = changed.kernel
        other._open()
        return other

    def kernel_call(self) -> KernelCall:
        config, args = self._call
        return bind(self.interface(), config, args) if config and args is not None else super().kernel_call()

    def interface(self) -> Interface:
        types = tuple(ptx.parameter_types(self.module().text, self._entry))
        details = {
            "name": self.name,
            "cooperative": bool(self._cupy and self._cupy.enable_cooperative_groups),
            "host_sets_variables": self._cupy is not None,
        }
        return Interface(self.id, types, details, self._cupy and Live(self._cupy, not self.job.overrides))

    @classmethod
    def launcher(cls, interface: Interface, compiled: Any = None) -> Launcher:
        return CppLauncher(interface, compiled)

    @property
    def _call(self) -> tuple[Any, tuple[Any, ...] | None]:
        """`k[grid, block](x, y)`, or CuPy's `k(grid, block, (x, y))`."""
        call = self.job.call
        named = {**dict(zip(("grid", "block", "args"), call.args or (), strict=False)), **call.kwargs}
        if call.config is None and isinstance(named.get("args"), tuple | list) and "block" in named:
            return (named["grid"], named["block"], 0, named.get("shared_mem") or 0), tuple(named["args"])
        return call.config, call.args

    def _compile(self, lines: bool) -> nvrtc.NvrtcOutput:
        """With NVRTC; but a whole program, with host headers or a `main`, needs nvcc."""
        if lines not in self._compiles:
            try:
                self._compiles[lines] = self._with_nvrtc(lines)
            except nvrtc.HasHostCode:
                if self._cupy:
                    raise
                text = nvcc.to_ptx(self._for_nvcc(lines), cuda_arch(self.arch))
                self._compiles[lines] = nvrtc.NvrtcOutput(text, b"", "", None)
                self.ptx_tool, self.notes = (
                    str(tools.find("nvcc")),
                    ("it has host code, so nvcc made the PTX",),
                )
        return self._compiles[lines]

    def _with_nvrtc(self, lines: bool) -> nvrtc.NvrtcOutput:
        arch = cuda_arch(self.arch)
        flags = [
            *self._flags,
            *(f"-I{folder}" for folder in nvrtc.include_folders()),
            *(["-lineinfo"] if lines else []),
        ]
        if self._cupy:  # CuPy has NVRTC make the binary too
            flags += [f"-arch={arch}", "--ptxas-options=-v", "--no-cache"]
        else:
            flags.append(f"-arch={arch.replace('sm', 'compute')}")
        is_template = self._wanted and self._wanted.endswith(">")
        return nvrtc.compile(
            self._source.text, self._file, flags, self._wanted if is_template else None, self._instances
        )

    def _for_nvcc(self, lines: bool) -> CudaSource:
        flags = (flag for flag in self._flags if flag != NVRTC_ONLY)
        return CudaSource(self._source.text, self._file, (*flags, *(["-lineinfo"] if lines else [])))


FRONTEND = CudaCpp
