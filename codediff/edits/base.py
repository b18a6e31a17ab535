"""The contract of an edit."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeVar

from codediff.frontends.base import Frontend
from codediff.model.binary import PtxModule, Resources
from codediff.model.errors import Error
from codediff.model.errors import Refused as Refused
from codediff.model.geometry import Launch, LaunchMapping
from codediff.model.guards import Guard
from codediff.model.launch import KernelCall
from codediff.model.recipe import Recipe, Step
from codediff.toolchain import ptxas

CodeT = TypeVar("CodeT")


@dataclass(frozen=True)
class Edited(Generic[CodeT]):
    """The new code, all that it assumes of the user's launch, and how the launch that it got must now change."""

    code: CodeT
    guards: tuple[Guard, ...]
    mapping: LaunchMapping | None = None  # an edit that gives one also guards the user's block


class Subject:
    """The unedited kernel and its call, from which an edit works out what it can offer."""

    def __init__(
        self,
        frontend: Frontend,
        resources: Resources | None = None,
        launch: Launch | None = None,
        threads: int | None = None,
    ) -> None:
        """A search gives the rest, for the candidate that it is about to vary."""
        self.frontend, self._resources, self._launch, self._threads = frontend, resources, launch, threads

    @property
    def threads(self) -> int | None:
        """In a block as it really runs, which may not be the block that was asked for."""
        return self._threads or (self.launch.threads if self.launch else None)

    @functools.cached_property
    def module(self) -> PtxModule:
        return self.frontend.required_module()

    @functools.cached_property
    def launch(self) -> Launch | None:
        return self._launch or self.frontend.launch()

    @functools.cached_property
    def call(self) -> KernelCall | None:
        """The kernel's raw call; None where the target has types for arguments, or no launch."""
        try:
            call = self.frontend.kernel_call()
        except Error:
            return None
        return replace(call, launch=self._launch or call.launch)

    @functools.cached_property
    def resources(self) -> Resources:
        module = self.module
        return self._resources or ptxas.assemble(module, Recipe(), ptxas.default(module, False)).resources


class Edit(ABC, Generic[CodeT]):
    name: ClassVar[str]  # as in `edits=` and in saved files
    # A fact tells the compiler something true: `edits="exact"` and the search's first candidate have them all.
    # The others are settings, which may as well hurt as help.
    is_fact: ClassVar[bool] = False
    is_exact: ClassVar[bool] = True  # results stay equal bit for bit
    may_reorder: ClassVar[bool] = False  # but for some values, which add floats in another order
    specializes: ClassVar[bool] = False  # it ties the binary to these arguments, and needs `specialize=True`
    objectives: ClassVar[tuple[str, ...]] = ("time", "spills")  # the searches that try it

    @abstractmethod
    def offers(self, subject: Subject) -> Sequence[Any]:
        """The values worth trying, the likeliest first; none where it does not apply or would change nothing."""

    @abstractmethod
    def apply(self, code: CodeT, value: Any) -> Edited[CodeT]:
        """It must be right for any value and after any other edit, or raise `Refused`."""

    @abstractmethod
    def label(self, value: Any) -> str:
        """What it does, in a few plain words."""

    def offers_near(self, offers: Sequence[Any], value: Any) -> Sequence[Any]:
        """The offers in the order in which a search tries them once `value` leads."""
        return offers

    def by_hand(self, value: Any) -> str | None:
        """What a user can write for the same effect, as a sentence, where there is a way."""
        return None

    def given(self, value: Any, subject: Subject) -> Any:
        """The value for what a user wrote in `edits={name: value}`."""
        raise Error(f"The edit {self.name} takes no value.", f'Write edits="{self.name}".')

    def written(self, value: Any) -> Any:
        """The inverse of `given`, for a line of Python that must serve other launches and GPUs too."""
        return True

    def is_exact_with(self, value: Any) -> bool:
        """Only a search with `inexact=True` tries the values for which this is false."""
        return self.is_exact

    def suits(self, recipe: Recipe) -> bool:
        """False for a recipe with this edit that the tools always refuse, or in which it is pointless."""
        return True

    def step(self, value: Any = True) -> Step:
        return Step(self.name, value, self.label(value))


class SourceEdit(Edit[CodeT]):
    """Changes the front end's `draft()`, before there is any PTX. It offers nothing to other front ends."""


class PtxEdit(Edit[PtxModule]):
    """Changes the module that ptxas gets."""
