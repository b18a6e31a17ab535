"""What is done to a kernel beyond its compiler's defaults. Every tuning candidate is one recipe."""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from codediff.model.errors import Error
from codediff.model.geometry import Launch


@dataclass(frozen=True)
class Step:
    """One edit, by name. Its value is True, a number, a string or nested tuples of those."""

    name: str
    value: Any = True
    label: str = field(default="", compare=False)  # in plain words


@dataclass(frozen=True)
class Recipe:
    edits: tuple[Step, ...] = ()  # by name; each edit knows its own turn
    ptxas_options: tuple[str, ...] = ()
    acf: bytes | None = field(default=None, repr=False)
    nvcc_acf: bytes | None = field(default=None, repr=False)
    parameters: tuple[tuple[str, Hashable], ...] = ()  # other values for the user's own constants
    launch: Launch | None = None  # the launch that those values need

    def value_of(self, edit: str) -> Any:
        """An edit's value; None if the recipe does not have that edit."""
        return next((step.value for step in self.edits if step.name == edit), None)

    def with_steps(self, *steps: Step) -> "Recipe":
        """Each takes the place of an earlier step of the same edit."""
        by_name = {step.name: step for step in (*self.edits, *steps)}
        return replace(self, edits=tuple(by_name[name] for name in sorted(by_name)))

    def without(self, *edits: str) -> "Recipe":
        return replace(self, edits=tuple(step for step in self.edits if step.name not in edits))

    def reverted(self, edit: str, start: "Recipe") -> "Recipe":
        """With that edit as `start` has it, or without it."""
        return self.without(edit).with_steps(*(step for step in start.edits if step.name == edit))

    @property
    def has_acf(self) -> bool:
        return bool(self.acf or self.nvcc_acf)

    @property
    def controls(self) -> int:
        """How many ACFs and flags it has. No analysis speaks for those, so they rest on testing alone."""
        return self.has_acf + len(self.ptxas_options)

    def without_controls(self) -> "Recipe":
        return replace(self, acf=None, nvcc_acf=None, ptxas_options=())

    def __bool__(self) -> bool:
        return self != Recipe()

    def labels(self) -> list[str]:
        acfs = {"ACF": self.acf, "NVCC ACF": self.nvcc_acf}
        return [
            *(f"{name}={value}" for name, value in self.parameters),
            *(f"{kind} {hashlib.sha256(acf).hexdigest()[:8]}" for kind, acf in acfs.items() if acf),
            *self.ptxas_options,
            *(step.label or step.name for step in self.edits),
        ]

    def __str__(self) -> str:
        return ", ".join(self.labels()) or "default"


def named_values(choice: Any) -> Mapping[str, Any]:
    """`edits=` is a name, a list of names, or a dict of their values; True stands for the likeliest."""
    named = [choice] if isinstance(choice, str) else choice
    if not isinstance(named, list | tuple | set | Mapping) or not all(isinstance(n, str) for n in named):
        raise Error(f"edits is {choice!r}.", 'Give "exact", a name, a list of names, or a dict of values.')
    return named if isinstance(named, Mapping) else dict.fromkeys(named, True)
