"""NVVM must take any store to change any array. Told otherwise, it keeps values in registers."""

import itertools
from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Refused, Subject
from codediff.edits.llvm_edit import NumbaEdit, Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses.memory import Effects, origins
from codediff.ir.llvm.core.printing import INVARIANT
from codediff.model.guards import Disjoint, Guard
from codediff.support.arrays import launch_facts


class NoAlias(NumbaEdit):
    """Tells NVVM that arrays do not overlap. Its value is the pointer parameters that it marks."""

    name = "no_alias"
    is_fact = True

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        effects = draft.once("effects", lambda: Effects(draft.function))
        facts = launch_facts(subject.call) if subject.call else None
        marked = tuple(
            pointer
            for pointer in _markable(draft, effects)
            if facts is None or all(guard.holds(facts) for guard in _guards(effects, [pointer]))
        )
        return (marked,) if marked and _guards(effects, marked) else ()

    def rewrite(self, draft: Draft, value: tuple[int, ...]) -> Sequence[Guard]:
        effects = Effects(draft.function)
        if not effects.is_understood:
            raise Refused(
                "The kernel has a fence, a call or a store whose effect on its arrays is not known.",
                "Leave the edit no_alias out.",
            )
        marked = [pointer for pointer in _markable(draft, effects) if pointer in value]
        function = draft.function
        for pointer in effects.written.intersection(marked):
            function.attributes[pointer] = (*function.attributes.get(pointer, ()), "noalias")
        # Given `noalias` on a constant array p, NVVM 13 loads `p[i] if c else q[i]` as constant though q is written.
        constant = {function.params[pointer] for pointer in marked if pointer not in effects.written}
        for load in (node for node in function.nodes() if node.op == "load"):
            if (found := origins(load.args[0])) and found <= constant:
                load.flags = (INVARIANT,)
        return _guards(effects, marked)

    def label(self, value: Any) -> str:
        return "arrays do not overlap"

    def by_hand(self, value: Any) -> str:
        return "Read a value into a variable before the loop, and add up in a variable that is stored once."


def _markable(draft: Draft, effects: Effects) -> list[int]:
    """NVVM would move the accesses of a marked array across barriers, so then only constant ones are."""
    arrays = {array.pointer for array in draft.arrays}
    if not effects.is_understood or not effects.written <= arrays:
        return []
    is_alone = not (effects.synchronises or effects.reads_elsewhere) and effects.read <= arrays
    return sorted(effects.read | effects.written if is_alone else effects.read & arrays - effects.written)


def _guards(effects: Effects, marked: Sequence[int]) -> list[Disjoint]:
    pairs = itertools.combinations(sorted(effects.read | effects.written), 2)
    return [
        Disjoint(*pair) for pair in pairs if effects.written.intersection(pair) and set(pair) & set(marked)
    ]


EDIT = NoAlias()
