"""Files of AMDGCN, SPIR-V, LLVM IR and the other languages that are only shown, compared and counted."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from codediff.dialects import registry
from codediff.frontends.base import Frontend
from codediff.frontends.files.sources import label
from codediff.model.code import Code, Origin
from codediff.model.errors import Error
from codediff.model.job import Job, Part, SourceFile
from codediff.toolchain.symbols import choose_entry, demangle, entries_named

_LANGUAGES = ("gcn", "spirv", "llvm", "mlir", "ttir", "ttgir", "native", "msl")
_AMD_TARGET = re.compile(r'\.amdgcn_target\s+"[\w-]*?(gfx\w+)')


class TextFiles(Frontend):
    id = "text_files"

    @classmethod
    def accepts(cls, job: Job) -> bool:
        return isinstance(job.call.function, SourceFile) and job.call.function.language in _LANGUAGES

    @classmethod
    def parts(cls, job: Job) -> Sequence[Part]:
        file = job.call.function
        symbols = registry.dialect(file.language).entries(file.text)
        jobs = [
            replace(job, entry=symbol)
            for symbol in symbols and entries_named(symbols, job.entry, label(file))
        ]
        return [
            Part(opened.name, opened.arch, replace(opened.job, opened=opened)) for opened in map(cls, jobs)
        ]

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._file = file = job.call.function
        self.stages, symbols = (file.language,), registry.dialect(file.language).entries(file.text)
        # Without kernels that the dialect can tell, the whole file is one listing.
        self._entry = choose_entry(symbols, job.entry, label(file)) if symbols else job.entry
        self.name = demangle(self._entry) if self._entry else Path(file.path or file.language).name
        target = _AMD_TARGET.search(file.text)
        self.arch = target[1] if target else job.arch
        if job.arch not in (None, self.arch):
            raise Error(f"{label(file)} is compiled for {self.arch}, not {job.arch}.", "Leave arch out.")

    def emit(self, stage: str) -> Code:
        code = Code(self._file.text, stage, self.name, Origin(self.arch, "file"), self._entry)
        if stage != "msl" and not any(line.instruction for line in registry.dialect(stage).read(code)):
            raise Error(
                f"{label(self._file)} holds no whole function of {stage}, as a compiler writes it.",
                "Check that it is the right file, and that it is whole.",
            )
        return code


FRONTEND = TextFiles
