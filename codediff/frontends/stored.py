"""The kernel of a saved result, which has its PTX and its baseline's binary but no Python."""

from codediff.frontends.base import Frontend
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code
from codediff.model.geometry import Launch
from codediff.model.job import Call, Job


class Stored(Frontend):
    id = "stored"
    stages = ("ptx", "sass")

    def __init__(
        self,
        name: str,
        module: PtxModule,
        baseline: Build | None,
        launch: Launch | None,
        notes: tuple[str, ...] = (),
    ) -> None:
        super().__init__(Job(Call(self), opened=self))
        self._launch, self.notes = launch, notes
        self.name, self.arch, self._module, self._baseline = name, module.arch, module, baseline

    @classmethod
    def accepts(cls, job: Job) -> bool:
        return False

    def emit(self, stage: str) -> Code:
        raise NotImplementedError("the shared tail makes both stages")

    def launch(self) -> Launch | None:
        return self._launch

    def module(self, lines: bool = False) -> PtxModule:
        return self._module

    @property
    def own_route(self) -> str | None:
        return "saved" if self._baseline else None

    def own_build(self, lines: bool = False) -> Build:
        assert self._baseline is not None
        return self._baseline
