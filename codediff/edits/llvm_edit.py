"""What the edits to Numba's LLVM IR share."""

import contextlib
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from codediff.edits.base import Edited, Refused, SourceEdit, Subject
from codediff.edits.facts.bounds import integer_parameter
from codediff.edits.pinning import pinned
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.core.graph import Node, const
from codediff.ir.llvm.transforms.opaque_constants import mark_conversions
from codediff.ir.llvm.transforms.simplification import simplify
from codediff.model.geometry import LaunchMapping
from codediff.model.guards import Guard, equals
from codediff.support import budget

Constants = tuple[tuple[int, int], ...]  # (parameter, value)
Values = dict[int, int]  # the call's parameters that are passed by value; empty if it has only types


class NumbaEdit(SourceEdit[Draft]):
    def offers(self, subject: Subject) -> Sequence[Any]:
        if not isinstance(draft := subject.frontend.draft(), Draft):
            return ()
        values = subject.frontend.parameter_values()
        try:
            with contextlib.suppress(Refused):  # which the build will report
                draft = pinned(draft, values, subject.frontend.launch(), self.is_exact).code
            with budget.bounded():
                return self.offers_for(draft, values, subject)
        except budget.TooMuchWork:
            return ()

    def apply(self, code: Draft, value: Any) -> Edited[Draft]:
        if not isinstance(code, Draft):
            raise Refused(f"The edit {self.name} does not apply to this kernel.", "Leave it out.")

        def make() -> Edited[Draft]:
            draft = self.fork(code)
            guards = tuple(self.rewrite(draft, value))
            simplify(draft.function)
            return Edited(draft, guards, self.mapping(code, value))

        with budget.bounded():
            return code.once((self.name, value), make)

    def fork(self, draft: Draft) -> Draft:
        return draft.fork(is_exact=draft.is_exact and self.is_exact)

    def mapping(self, draft: Draft, value: Any) -> LaunchMapping | None:
        """How the launch that this draft needs must change, once `rewrite` has had it."""
        return None

    @abstractmethod
    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]: ...

    @abstractmethod
    def rewrite(self, draft: Draft, value: Any) -> Sequence[Guard]:
        """Changes the draft, which is a copy of its own."""


def fix_parameters(draft: Draft, constants: Constants) -> list[Guard]:
    guards = put_constants(draft, constants, list(draft.function.nodes()))
    return [*guards, *(equals(at, number) for at, number in constants)]


def put_constants(draft: Draft, constants: Constants, nodes: Sequence[Node]) -> list[Guard]:
    """Into these instructions, where the caller sees to it that they are right."""
    known = {integer_parameter(draft.function, at): number for at, number in constants}
    zero = next((array.zero for array in draft.arrays if array.dimensions is not None), None)
    is_hidden = zero is not None and mark_conversions(draft.function, nodes, known, zero)
    for node in nodes:
        node.args = [const(arg.type, known[arg]) if arg in known else arg for arg in node.args]
    return [equals(zero, 0)] if zero is not None and is_hidden else []
