"""Slang, through the compiler library that slangpy ships."""

import ctypes
import functools
import importlib.util
import re
import threading
from pathlib import Path
from typing import Any

from codediff.frontends.base import Frontend
from codediff.frontends.files.sources import label, line_of
from codediff.model.binary import PtxModule
from codediff.model.code import Code, Origin, Source
from codediff.model.errors import Error, install_extra
from codediff.model.job import Job, SourceFile
from codediff.support import process
from codediff.support.text import from_utf8
from codediff.toolchain import nvrtc
from codediff.toolchain.device import cuda_arch
from codediff.toolchain.symbols import choose_entry

_FILE = "kernel.slang"
_ENTRY = re.compile(r"\[(?:shader|numthreads)\([^\]]*\]\s*(?:\[[^\]]*\]\s*)*\w+\s+(\w+)\s*\(")
_STAGES = {"spirv": ("spirv",), "metal": ("msl",), "cuda": ("ptx", "sass")}
_lock = threading.Lock()  # one session serves every compile, and is not thread-safe


class Slang(Frontend):
    id = "slang"
    options = frozenset({"options"})
    has_line_build = True

    @classmethod
    def accepts(cls, job: Job) -> bool:
        return isinstance(job.call.function, SourceFile) and job.call.function.language == "slang"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._source: SourceFile = job.call.function
        if job.arch and job.platform not in _STAGES:
            raise Error(
                f"Slang is not compiled for {job.arch} here.",
                'Use arch="spirv", "metal" or one such as "sm_90".',
            )
        self.arch = job.arch or (job.platform if job.platform in ("spirv", "metal") else cuda_arch(None))
        self.stages = _STAGES[job.platform or ""] if job.arch else ("spirv", "msl", "ptx", "sass")
        self.name = choose_entry(
            list(dict.fromkeys(_ENTRY.findall(self._source.text))), job.entry, label(self._source)
        )
        self.ptx_tool = f"Slang {_library()[0].spGetBuildTagString().decode()}"

    def emit(self, stage: str) -> Code:
        origin = Origin("spirv" if stage == "spirv" else "metal", "slang", self.ptx_tool)
        if stage == "msl":
            return Code(self._compile("metal"), stage, self.name, origin)
        return Code(
            self._compile("spirv-asm"), stage, self.name, origin, with_lines=self._compile("spirv-asm", "-g1")
        )

    def locate(self, file: str, line: int) -> Source | None:
        return (
            line_of(self._source, self._source.path or "<slang>", line) if Path(file).name == _FILE else None
        )

    def module(self, lines: bool = False) -> PtxModule | None:
        if "ptx" not in self.stages:
            return None
        arch = cuda_arch(self.arch)
        flags = [
            f"-arch={arch.replace('sm', 'compute')}",
            *(f"-I{folder}" for folder in nvrtc.include_folders()),
        ]
        return PtxModule(
            nvrtc.compile(self._cuda, "slang.cu", [*flags, *["-lineinfo"] * lines]).ptx, self.name, arch
        )

    @functools.cached_property
    def _cuda(self) -> str:
        return self._compile("cuda")

    def _compile(self, target: str, *flags: str) -> str:
        library, session = _library()
        own = ["-I", str(Path(self._source.path).absolute().parent)] if self._source.path else []
        own += process.flags("options", self.job.overrides.get("options") or ())
        with _lock, process.scratch({_FILE: self._source.text.encode()}) as folder:
            words = ["-target", target, str(folder / _FILE), "-entry", self.name, "-stage", "compute"]
            words += ["-o", str(folder / "output"), *flags, *own]  # without -o it keeps no code
            request, size = ctypes.c_void_p(library.spCreateCompileRequest(session)), ctypes.c_size_t()
            try:
                arguments = (ctypes.c_char_p * len(words))(*map(str.encode, words))
                done = library.spProcessCommandLineArguments(request, arguments, len(words)) >= 0
                done = done and library.spCompile(request) >= 0
                code = done and library.spGetEntryPointCode(request, 0, ctypes.byref(size))
                text = from_utf8(
                    ctypes.string_at(code, size.value) if code else library.spGetDiagnosticOutput(request)
                )
            finally:
                library.spDestroyCompileRequest(request)
        text = text.replace(f"{folder}/", "")
        if not code:
            raise Error(
                f"Slang could not compile it:\n{process.excerpt(text)}", "Correct the source or its options."
            )
        return text


@functools.cache
def _library() -> tuple[Any, ctypes.c_void_p]:
    """Loaded by itself: slangpy's Python interface needs a device."""
    package = importlib.util.find_spec("slangpy")
    paths = (
        sorted(Path(package.origin).parent.glob("libslang-compiler.so*"))
        if package and package.origin
        else []
    )
    if not paths:
        raise Error("Slang's compiler is not installed.", install_extra("slang"))
    library = ctypes.CDLL(str(paths[0]))
    for name in ("spCreateSession", "spCreateCompileRequest", "spGetEntryPointCode"):
        getattr(library, name).restype = ctypes.c_void_p
    library.spGetDiagnosticOutput.restype = library.spGetBuildTagString.restype = ctypes.c_char_p
    return library, ctypes.c_void_p(library.spCreateSession(None))


FRONTEND = Slang
