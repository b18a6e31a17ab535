"""The kernel of a saved result, which has its PTX and its baseline's binary but no Python."""

from codediff.frontends.base import Frontend
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code, Source
from codediff.model.geometry import Launch
from codediff.model.job import Call, Job
from codediff.model.line_info import LineInfo
from codediff.model.recipe import Recipe
from codediff.toolchain import ptxas, routes


class Stored(Frontend):
    id = "stored"
    stages = ("ptx", "sass")

    def __init__(
        self,
        name: str,
        module: PtxModule,
        line_info: LineInfo,
        baseline: Build | None,
        launch: Launch | None,
        notes: tuple[str, ...] = (),
    ) -> None:
        super().__init__(Job(Call(self), opened=self))
        self._launch, self.notes = launch, notes
        self.name, self.arch, self._module, self._baseline = name, module.arch, module, baseline
        self._line_info, self._with_lines = line_info, line_info.builds.get(module, module)
        self.has_line_build = self._with_lines != module

    @classmethod
    def accepts(cls, job: Job) -> bool:
        return False

    def emit(self, stage: str) -> Code:
        raise NotImplementedError("the shared tail makes both stages")

    def launch(self) -> Launch | None:
        return self._launch

    def locate(self, file: str, line: int) -> Source | None:
        """An older file kept no lines, but the source that its PTX names may still be on disk."""
        return self._line_info.locate(file, line) if self._line_info.sources else super().locate(file, line)

    def module(self, lines: bool = False) -> PtxModule:
        return self._with_lines if lines else self._module

    @property
    def own_route(self) -> str | None:
        return "saved" if self._baseline else None

    def own_build(self, lines: bool = False) -> Build:
        assert self._baseline is not None
        if not lines:
            return self._baseline
        module = self._with_lines
        if module.relocatable:
            return routes.build(module, Recipe(), "nvjitlink", None)
        return ptxas.assemble(module, Recipe(), ptxas.default(module, relocatable=False))
