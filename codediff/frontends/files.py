"""`.ptx`, `.cubin` and `.sass` files."""

from codediff.dialects import sass_text
from codediff.frontends.base import Frontend
from codediff.frontends.sources import label
from codediff.ir import ptx
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin
from codediff.model.errors import Error
from codediff.model.job import Job, SourceFile
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.device import capability, cuda_arch
from codediff.toolchain.symbols import choose_entry, demangle


class Files(Frontend):
    id = "files"

    @classmethod
    def accepts(cls, job: Job) -> bool:
        target = job.call.function
        return isinstance(target, SourceFile) and target.language in ("ptx", "cubin", "sass")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.file: SourceFile = job.call.function
        if self.file.language == "ptx":
            own_arch, symbols = ptx.target(self.file.text), ptx.entries(self.file.text)
            if own_arch is None or ptx.version(self.file.text) is None:
                raise Error(
                    f"{label(self.file)} has no .version or no .target.", "Check that it is whole PTX."
                )
        elif self.file.language == "cubin":
            cubin = Cubin(self.file.data)
            own_arch, symbols = f"sm_{cubin.sm}", cubin.entries
        else:
            own_arch, symbols = sass_text.outline(self.file.text, job.arch)
        self.arch = self._choose_arch(own_arch)
        self.entry = choose_entry(symbols, job.entry, label(self.file))
        self.name = demangle(self.entry)
        self.stages = ("ptx", "sass") if self.file.language == "ptx" else ("sass",)

    def _choose_arch(self, own: str | None) -> str | None:
        if self.job.arch is None:
            return own
        wanted = cuda_arch(self.job.arch)
        if own and capability(own) == capability(wanted) and wanted[-1].isdigit():
            return own  # sm_90 for a file that needs sm_90a
        if own and self.file.language != "ptx" and capability(own) != capability(wanted):
            raise Error(
                f"{label(self.file)} is compiled for {own}, not {wanted}.", "Leave arch out, or give PTX."
            )
        return wanted

    def emit(self, stage: str) -> Code:
        return Code(self.file.text, stage, self.name, Origin(self.arch, "file"), self.entry)

    def module(self, lines: bool = False) -> PtxModule | None:
        if self.file.language != "ptx":
            return None
        assert self.arch is not None
        text, own = self.file.text, ptx.target(self.file.text) or self.arch
        if capability(own) > capability(self.arch) or not own[-1].isdigit():
            text = ptx.with_target(text, self.arch)
        return PtxModule(text, self.entry, self.arch)

    @property
    def own_route(self) -> str | None:
        return "file" if self.file.language == "cubin" else None

    def own_build(self, lines: bool = False) -> Build:
        cubin = Cubin(self.file.data)
        return Build(
            self.file.data, self.entry, Origin(self.arch, "file", cubin.tool), cubin.resources(self.entry)
        )


FRONTEND = Files
