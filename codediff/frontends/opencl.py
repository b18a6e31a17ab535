"""OpenCL C, through clang: SPIR-V for Intel's GPUs and others, AMDGCN for AMD's."""

import re
from pathlib import Path

from codediff.frontends.base import Frontend
from codediff.frontends.files.sources import label, line_of
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error
from codediff.model.job import Job, SourceFile
from codediff.support import process
from codediff.support.text import from_utf8
from codediff.toolchain import tools
from codediff.toolchain.device import DEFAULT_AMD_ARCH
from codediff.toolchain.disassembly import spirv
from codediff.toolchain.symbols import choose_entry

_FILE = "kernel.cl"
_LINES = "-gline-tables-only"


class OpenCl(Frontend):
    id = "opencl"
    options = frozenset({"options", "fastmath"})

    @classmethod
    def accepts(cls, job: Job) -> bool:
        return isinstance(job.call.function, SourceFile) and job.call.function.language == "opencl"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.arch and job.platform not in ("amd", "spirv"):
            raise Error(
                f"OpenCL C is not compiled for {job.arch} here.",
                'Use arch="spirv", or an AMD one such as "gfx942".',
            )
        self._source: SourceFile = job.call.function
        self._clang = tools.find("clang")
        self.arch = job.arch or ("spirv" if job.platform == "spirv" else DEFAULT_AMD_ARCH)
        machine = "spirv" if job.platform == "spirv" else "gcn"
        self.stages = ("llvm", machine) if job.arch or machine == "spirv" else ("llvm", "spirv", "gcn")
        self._llvm = from_utf8(self._compile("-S", "-emit-llvm"))
        kernels = re.findall(r"^define [^@\n]*(?:amdgpu|spir)_kernel [^@\n]*@(\w+)", self._llvm, re.MULTILINE)
        self.name = choose_entry(kernels, job.entry, label(self._source))

    def emit(self, stage: str) -> Code:
        origin = Origin(self.arch, "clang", str(self._clang))
        if stage == "spirv":
            return Code(spirv.disassemble(self._compile("-c")), stage, self.name, origin, self.name)
        flags = ("-S", "-emit-llvm") if stage == "llvm" else ("-S",)
        text = self._llvm if stage == "llvm" else from_utf8(self._compile(*flags))
        return Code(text, stage, self.name, origin, self.name, from_utf8(self._compile(*flags, _LINES)))

    def locate(self, file: str, line: int) -> Source | None:
        return (
            line_of(self._source, self._source.path or "<opencl>", line) if Path(file).name == _FILE else None
        )

    def _compile(self, *flags: str) -> bytes:
        overrides, path = self.job.overrides, self._source.path
        command = [
            self._clang.path,
            "-x",
            "cl",
            _FILE,
            "-o",
            "output",
            "-O2",
            "-cl-std=CL2.0",
            "-fdebug-compilation-dir=.",
            *flags,
        ]
        command += ["--target=spirv64"] if self.job.platform == "spirv" else self._amd_flags()
        command += [f"-I{Path(path).absolute().parent}"] if path else []
        command += ["-cl-fast-relaxed-math"] * bool(overrides.get("fastmath"))
        with process.scratch({_FILE: self._source.text.encode()}) as folder:
            done = process.run(
                [*command, *process.flags("options", overrides.get("options") or ())], folder=folder
            )
            if done.returncode == 0:
                return (folder / "output").read_bytes()
        too_old = re.search("device library|llvm-spirv|unknown target|invalid target ID", done.stderr)
        fix = (
            f"Check arch=, or install a recent clang: {tools.INSTALL['clang']}"
            if too_old
            else "Correct the source or its options."
        )
        raise Error(f"{self._clang} could not compile it:\n{process.excerpt(done.stderr)}", fix)

    def _amd_flags(self) -> list[str]:
        """clang does not look for AMD's device libraries where conda-forge puts them."""
        libraries = Path(self._clang.path).resolve().parent.parent / "lib" / "amdgcn" / "bitcode"
        return [
            "--target=amdgcn-amd-amdhsa",
            f"-mcpu={self.arch}",
            *[f"--rocm-device-lib-path={libraries}"] * libraries.is_dir(),
        ]


FRONTEND = OpenCl
