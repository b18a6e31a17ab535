"""The kernel of a saved result, which has its PTX and its baseline's binary but no Python."""

from codediff.frontends.base import Frontend
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Code
from codediff.model.job import Call, Job


class Stored(Frontend):
    id = "stored"
    stages = ("ptx", "sass")

    def __init__(self, name: str, module: PtxModule, baseline: Build) -> None:
        super().__init__(Job(Call(self), opened=self))
        self.name, self.arch, self._module, self._baseline = name, module.arch, module, baseline

    @classmethod
    def accepts(cls, job: Job) -> bool:
        return False

    def emit(self, stage: str) -> Code:
        raise NotImplementedError("the shared tail makes both stages")

    def module(self, lines: bool = False) -> PtxModule:
        return self._module

    @property
    def own_route(self) -> str:
        return "saved"

    def own_build(self, lines: bool = False) -> Build:
        return self._baseline
