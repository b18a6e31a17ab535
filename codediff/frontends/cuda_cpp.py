"""CUDA C++: a string, a `.cu` file, or a CuPy RawKernel."""

import hashlib
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from codediff.frontends.base import Frontend
from codediff.frontends.driver_launch import DriverKernel, stream_in
from codediff.frontends.sources import label, line_of
from codediff.ir import ptx
from codediff.model.artifact import Artifact
from codediff.model.binary import Build, CudaSource, PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error
from codediff.model.geometry import Launch
from codediff.model.job import Job, SourceFile
from codediff.model.launch import Interface, KernelCall, Pointer, Scalar, cuda_launch
from codediff.support import process
from codediff.support.arrays import describe_array, is_array
from codediff.toolchain import logs, nvcc, nvrtc, tools
from codediff.toolchain.device import cuda_arch
from codediff.toolchain.symbols import choose_entry, demangle

_NVRTC_ONLY = "--device-as-default-execution-space"


class CudaCpp(Frontend):
    id = "cuda_cpp"
    options = frozenset({"options", "fastmath", "debug"})
    stages = ("ptx", "sass")
    has_line_build = True

    @classmethod
    def accepts(cls, job: Job) -> bool:
        target = job.call.function
        return _is_cupys(target) or (isinstance(target, SourceFile) and target.language == "cuda")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        target, overrides = job.call.function, job.overrides
        self._cupy = target if _is_cupys(target) else None
        self._source: SourceFile = SourceFile("cuda", target.code) if self._cupy else target
        self._file = (
            self._source.path or f"<cuda-{hashlib.sha256(self._source.text.encode()).hexdigest()[:8]}>"
        )
        self.arch, self.ptx_tool = cuda_arch(job.arch), nvrtc.name()
        self._flags = (
            *(_cupy_flags(target) if self._cupy else ()),
            *([f"-I{Path(self._source.path).absolute().parent}"] if self._source.path else []),
            *["--use_fast_math"] * bool(overrides.get("fastmath")),
            *["-G"] * bool(overrides.get("debug")),
            *process.flags("options", overrides.get("options") or ()),
        )
        self._wanted = job.entry or (target.name if self._cupy else None)
        self._compiles: dict[bool, nvrtc.NvrtcOutput] = {}
        compiled = self._compile(lines=False)
        self._entry = compiled.symbol or choose_entry(
            ptx.entries(compiled.ptx), self._wanted, label(self._source)
        )
        self.name = demangle(self._entry)
        if self._cupy and target.backend == "nvcc" and job.route != "nvcc":
            self.notes = ('CuPy builds it with nvcc: add route="nvcc"',)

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

    def kernel_call(self) -> KernelCall:
        config, args = self._call
        return _bind(self.interface(), config, args) if config and args is not None else super().kernel_call()

    def interface(self) -> Interface:
        types = tuple(ptx.parameter_types(self.module().text, self._entry))
        return Interface(
            self.id, types, {"cooperative": bool(self._cupy and self._cupy.enable_cooperative_groups)}
        )

    @classmethod
    def launcher(cls, interface: Interface, variants: Sequence[Artifact]) -> Any:
        return TunedKernel(interface, variants)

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
        flags = [*self._flags, *(f"-I{folder}" for folder in nvrtc.include_folders()), *["-lineinfo"] * lines]
        if self._cupy:  # CuPy has NVRTC make the binary too
            flags += [f"-arch={arch}", "--ptxas-options=-v", "--no-cache"]
        else:
            flags.append(f"-arch={arch.replace('sm', 'compute')}")
        is_template = self._wanted and "<" in self._wanted and "(" not in self._wanted
        return nvrtc.compile(self._source.text, self._file, flags, self._wanted if is_template else None)

    def _for_nvcc(self, lines: bool) -> CudaSource:
        flags = (flag for flag in self._flags if flag != _NVRTC_ONLY)
        return CudaSource(self._source.text, self._file, (*flags, *["-lineinfo"] * lines))


class TunedKernel(DriverKernel):
    """`kernel[grid, block](*args)`, or `kernel(grid, block, args)` as with a RawKernel."""

    def __init__(self, interface: Interface, variants: Sequence[Artifact]) -> None:
        super().__init__(variants)
        self._interface = interface

    def run(self, config: Any, /, *args: Any, **kwargs: Any) -> None:
        cupy = sys.modules.get("cupy")
        self.launch(
            _bind(self._interface, config, args),
            stream_in(config) or (cupy and cupy.cuda.get_current_stream()),
        )

    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], *, shared_mem: int = 0, stream: Any = None
    ) -> None:
        self.run((grid, block, stream, shared_mem), *args)


def _is_cupys(target: Any) -> bool:
    return type(target).__name__ == "RawKernel" and type(target).__module__.startswith("cupy")


def _cupy_flags(kernel: Any) -> tuple[str, ...]:
    """CuPy adds its headers and flushes denormals to zero, which changes the code."""
    if kernel.code is None:
        raise Error(
            "This RawKernel was loaded from a binary, and has no source.", "Give that .cubin or .ptx file."
        )
    from cupy._core.core import assemble_cupy_compiler_options

    return (*assemble_cupy_compiler_options(tuple(kernel.options)), "-ftz=true", _NVRTC_ONLY)


def _bind(interface: Interface, config: Any, args: Sequence[Any]) -> KernelCall:
    launch, details = cuda_launch(config), interface.details
    if launch is None or len(args) != len(interface.signature):
        raise Error(
            f"The kernel takes {len(interface.signature)} arguments, and is given {len(args)}.",
            "Call it as kernel[grid, block](x, y), with one argument for each parameter.",
        )
    pairs = enumerate(zip(interface.signature, args, strict=True), 1)
    return KernelCall(
        launch, tuple(_parameter(n, kind, value) for n, (kind, value) in pairs), details["cooperative"]
    )


_SIZES: Mapping[str, int] = {f"{letter}{bits}": bits // 8 for letter in "busf" for bits in (8, 16, 32, 64)}


def _parameter(position: int, kind: str, value: Any) -> Scalar | Pointer:
    """A Python number takes the parameter's type. Anything else must have its size."""
    size = _SIZES.get(kind) or int(kind.partition("[")[2][:-1])
    if is_array(value) and kind in ("u64", "b64"):
        return Pointer(f"argument{position}", value)
    if type(value) in (bool, int, float) and kind in _SIZES:
        if kind[0] == "f" or (kind[0] == "b" and isinstance(value, float)):
            return Scalar(np.array(value, f"f{size}").tobytes())
        if isinstance(value, int) and -(2 ** (8 * size - 1)) <= value < 2 ** (8 * size):
            return Scalar((value % 2 ** (8 * size)).to_bytes(size, "little"))
    elif isinstance(value, np.generic | np.ndarray) and value.nbytes == size:
        return Scalar(value.tobytes())
    raise Error(
        f"Argument {position} is a {type(value).__name__}, which does not fit its parameter (.{kind}).",
        "Pass an array for a pointer, and a number of the parameter's type, such as numpy.float32(2).",
    )


FRONTEND = CudaCpp
