"""PTX, cubins and SASS: alone, in a tool's dump, or inside an object, a library or an executable."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from codediff.frontends.base import Frontend
from codediff.frontends.files.containers import Kernel, kernels_in
from codediff.frontends.files.sources import label
from codediff.ir import ptx
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Origin
from codediff.model.errors import Error
from codediff.model.job import Job, Part, SourceFile
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.device import capability, cuda_arch
from codediff.toolchain.symbols import choose_entry, demangle, entries_named


class Files(Frontend):
    id = "files"

    @classmethod
    def accepts(cls, job: Job) -> bool:
        target = job.call.function
        return isinstance(target, SourceFile) and target.language in ("ptx", "cubin", "sass", "fatbin")

    @classmethod
    def parts(cls, job: Job) -> Sequence[Part]:
        parts = []
        for name, kernel in _wanted(job):
            own = replace(job, call=replace(job.call, function=kernel.module), entry=kernel.symbol)
            opened = cls(own, (name, kernel))
            parts.append(
                Part(name, opened.arch, replace(own, opened=opened), kernel.is_spare and not job.entry)
            )
        return parts

    def __init__(self, job: Job, chosen: tuple[str, Kernel] | None = None) -> None:
        super().__init__(job)
        self.name, kernel = chosen or self._choose()
        self.file, self.entry = kernel.module, kernel.symbol
        self.arch = _arch_for(kernel, job.arch)
        has_ptx = self.file.language != "sass" and self.file.text
        self.stages = ("ptx", "sass") if has_ptx else ("sass",)

    def _choose(self) -> tuple[str, Kernel]:
        """The one kernel meant. Of its builds, the first with PTX, else the first."""
        wanted = [each for each in _wanted(self.job) if self.job.entry or not each[1].is_spare]
        choose_entry(
            list(dict.fromkeys(kernel.symbol for _, kernel in wanted)), None, label(self.job.call.function)
        )
        name, chosen = max(
            wanted, key=lambda each: each[1].module.language != "sass" and bool(each[1].module.text)
        )
        if archs := dict.fromkeys(str(kernel.arch) for _, kernel in wanted if kernel.arch != chosen.arch):
            self.notes += (f"arch= picks its code for {', '.join(archs)}",)
        if namesakes := [other for other, kernel in wanted if kernel.arch == chosen.arch and other != name]:
            self.notes += (f"entry={namesakes[0]!r} picks another of this name",)
        return name, chosen

    def emit(self, stage: str) -> Code:
        return Code(self.file.text, stage, self.name, Origin(self.arch, "file"), self.entry)

    def module(self, lines: bool = False) -> PtxModule | None:
        if "ptx" not in self.stages:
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


def _wanted(job: Job) -> list[tuple[str, Kernel]]:
    """The file's kernels that `arch` and `entry` leave, each with a name of its own within its architecture."""
    file = job.call.function
    kernels = _for_arch(kernels_in(file), job.arch, label(file))
    counts, named = Counter[tuple[str | None, str]](), []
    for kernel in kernels:
        name = demangle(kernel.symbol)
        counts[kernel.arch, name] += 1
        named.append(
            (name if counts[kernel.arch, name] == 1 else f"{name}#{counts[kernel.arch, name]}", kernel)
        )
    entry, _, number = job.entry.partition("#") if job.entry else (None, "", "")
    symbols = set(entries_named(list(dict.fromkeys(kernel.symbol for kernel in kernels)), entry, label(file)))
    wanted = [(name, kernel) for name, kernel in named if kernel.symbol in symbols]
    if number and not (wanted := [each for each in wanted if (each[0].partition("#")[2] or "1") == number]):
        raise Error(f"{label(file)} has no {job.entry}.", f"Give entry={entry!r}, or a lower number.")
    return wanted


def _for_arch(kernels: Sequence[Kernel], arch: str | None, where: str) -> Sequence[Kernel]:
    """The kernels compiled for an architecture, else the newest PTX that can be, else any PTX."""
    if arch is None or not kernels:
        return kernels
    wanted = capability(cuda_arch(arch))
    fitting = [kernel for kernel in kernels if kernel.arch is None or capability(kernel.arch) == wanted]
    if fitting:
        return [kernel for kernel in fitting if kernel.arch == arch] or fitting
    texts = [kernel for kernel in kernels if kernel.module.language != "sass" and kernel.module.text]
    if not texts:
        own = ", ".join(dict.fromkeys(str(kernel.arch) for kernel in kernels))
        raise Error(f"{where} is compiled for {own}, not {arch}.", "Leave arch out, or give PTX.")
    targets = sorted({capability(str(kernel.arch)) for kernel in texts})
    target = max((each for each in targets if each <= wanted), default=targets[0])
    return [
        kernel._replace(module=replace(kernel.module, language="ptx", data=b""))
        for kernel in texts
        if capability(str(kernel.arch)) == target
    ]


def _arch_for(kernel: Kernel, asked: str | None) -> str | None:
    if asked is None or (
        kernel.arch and capability(kernel.arch) == capability(asked) and asked[-1].isdigit()
    ):
        return kernel.arch  # sm_90 for a file that needs sm_90a
    return asked


FRONTEND = Files
