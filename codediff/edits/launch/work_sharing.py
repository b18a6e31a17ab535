"""What the edits that change how threads share the work have in common."""

from abc import abstractmethod
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from typing import Any

from codediff.edits.base import Refused, Subject
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses.synchronisation import obstacle
from codediff.model.errors import Error
from codediff.model.geometry import Dim3, is_legal_block
from codediff.model.guards import BlockIs, Disjoint, Guard
from codediff.model.recipe import Recipe
from codediff.support.arrays import launch_facts

Value = tuple[Dim3, Any]  # the user's block, and the edit's own setting
_RIVALS = (  # the pairs of edits that refuse each other's code, or undo each other's work
    {"stage", "block_shape"},
    *(
        {"split_loop", other}
        for other in ("stage", "coarsen", "combine_atomics", "private_atomics", "block_shape")
    ),
    {"combine_atomics", "block_shape"},
    {"private_atomics", "block_shape"},
)


class WorkSharingEdit(NumbaEdit):
    """It is built for the user's block, which it guards. An earlier edit may have put the kernel into another."""

    objectives = ("time",)

    @abstractmethod
    def settings_for(self, draft: Draft, values: Values, subject: Subject, block: Dim3) -> Sequence[Hashable]:
        """The settings worth trying, the likeliest first, for a kernel with a launch and no `obstacle`."""

    @abstractmethod
    def share_out(self, draft: Draft, block: Dim3, setting: Any) -> Sequence[Guard]:
        """Changes a draft that runs in this block, and sets `function.block` to the one that it needs."""

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Value]:
        launch = subject.launch
        if launch is None or not is_legal_block(launch.block) or (subject.call and subject.call.cooperative):
            return ()
        if draft.once("obstacle", lambda: obstacle(draft.function)):
            return ()
        return [(launch.block, each) for each in self.settings_for(draft, values, subject, launch.block)]

    def written(self, value: Value) -> Any:
        return value[1]

    def rewrite(self, draft: Draft, value: Value) -> Sequence[Guard]:
        if reason := obstacle(draft.function):
            raise self.refusal(reason)
        return BlockIs(value[0]), *self.share_out(draft, self.block_of(draft, value), value[1])

    def suits(self, recipe: Recipe) -> bool:
        return not has_rival(self.name, recipe)

    def number_given(self, value: Any, key: str, allowed: Container[int], in_words: str) -> tuple[int, bool]:
        """Reads `8` or `{key: 8, "inexact": True}`."""
        fields = dict(value) if isinstance(value, Mapping) else {key: value}
        number, inexact = fields.pop(key, None), fields.pop("inexact", False)
        if fields or type(number) is not int or number not in allowed or type(inexact) is not bool:
            raise Error(
                f"{self.name} is {value!r}.",
                f'Give the number of {key}: {in_words}. {{"{key}": 8, "inexact": True}} also reorders sums of floats.',
            )
        return number, inexact

    def block_of(self, draft: Draft, value: Value) -> Dim3:
        """The block that the draft runs in."""
        return draft.function.block or value[0]

    def asked_block(self, subject: Subject) -> Dim3:
        if subject.launch is None or not is_legal_block(subject.launch.block):
            raise Error(
                f"The edit {self.name} needs a launch that a GPU can run.", "Write kernel[grid, block](...)."
            )
        return subject.launch.block

    def refusal(self, reason: str, fix: str = "") -> Refused:
        """`reason` is in words that follow "it"."""
        return Refused(
            f"The edit {self.name} cannot take this kernel: it {reason}.",
            fix or f"Leave out the edit {self.name}.",
        )


def has_rival(name: str, recipe: Recipe) -> bool:
    return any({name, step.name} in _RIVALS for step in recipe.edits)


def disjoint(arrays: Iterable[int], others: set[int]) -> list[Disjoint]:
    """The guards that keep each of the arrays apart from each of the others."""
    pairs = {(min(own, other), max(own, other)) for own in arrays for other in others - {own}}
    return [Disjoint(*pair) for pair in sorted(pairs)]


def hold(guards: Sequence[Guard], subject: Subject) -> bool:
    """Whether the guards hold for the subject's call, if it has real arguments."""
    facts = launch_facts(subject.call) if subject.call else None
    return facts is None or all(guard.holds(facts) for guard in guards)
