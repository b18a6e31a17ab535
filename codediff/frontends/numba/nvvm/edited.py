"""Compiles an edited draft as its kernel was compiled. It needs neither Numba's compiler nor its lock."""

from dataclasses import replace

from codediff.frontends.numba.nvvm import probing
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.frontends.numba.nvvm.linking import Linked
from codediff.frontends.numba.nvvm.original import Original
from codediff.ir.llvm.analyses.memory import origins
from codediff.ir.llvm.core.graph import Function, Node
from codediff.ir.llvm.core.printing import INVARIANT
from codediff.ir.llvm.transforms.fma_contraction import check_contractions, pin_exposed
from codediff.ir.llvm.transforms.opaque_constants import hide_conversions
from codediff.ir.llvm.transforms.range_simplification import mark_arithmetic
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.pointers import pointers_of
from codediff.ir.ptx.ptxas_faults import refuse_miscompiled
from codediff.model.binary import Build, PtxModule
from codediff.model.errors import Refused
from codediff.support import budget


def edited(draft: Draft) -> Linked:
    """Drafts that come to the same text share one compile."""

    def finish() -> Linked:
        function = draft.function.copy()
        mark_arithmetic(function)
        if draft.is_exact:
            hide_conversions(function)
        unpinned = pin_exposed(function)
        for node in function.nodes():
            node.origin = ()
        for number, node in enumerate(unpinned, probing.UNNUMBERED + 1):  # each copy is checked by itself
            node.origin = (number,)
        made = _Edited(draft.original, function, draft.fastmath, unpinned)
        return draft.original.once((made.llvm(False), draft.fastmath, bool(unpinned)), lambda: made)

    with budget.bounded():
        return draft.once("linked", finish)


class _Edited(Linked):
    def __init__(self, original: Original, function: Function, fastmath: bool, unpinned: list[Node]) -> None:
        options = {**original.target.nvvm_options, **({"fastmath": True} if fastmath else {})}
        super().__init__(replace(original.target, nvvm_options=options))
        self._original, self._function, self._unpinned = original, function, unpinned

    def modules(self, lines: bool) -> list[str]:
        place_of = (lambda node: node.place) if lines else None
        return [self.once(("llvm", lines), lambda: self._original.text(self._function, place_of))]

    def module(self, lines: bool) -> PtxModule:
        self.once("checked", self._check)
        return super().module(lines)

    def build(self, lines: bool) -> Build:
        self.once("checked", self._check)
        return super().build(lines)

    def _check(self) -> None:
        built = self.ptx(False)
        if numbers := {node: node.origin[0] for node in self._unpinned}:
            text = self._original.text(self._function, lambda node: probing.numbered(numbers.get(node)))
            found = probing.contractions(self.target, built, [text], set(numbers.values()))
            check_contractions(self._function, self._unpinned, found)
        refuse_miscompiled(built, self.entry)
        if self._loads_stale():
            raise Refused(
                "NVVM loads an array that may change as if it were constant.", "Leave no_alias out."
            )

    def _loads_stale(self) -> bool:
        """NVVM 13 has been seen to, where a load chooses between two arrays."""
        function = self._function
        loads = (node for node in function.nodes() if INVARIANT in node.flags)
        constant = {origin.position for load in loads for origin in origins(load.args[0])}
        separate = {at for at, marks in function.attributes.items() if "noalias" in marks}
        if not constant and not separate:
            return False
        module = parse(self.ptx(False))
        arrays = frozenset(param.position for param in function.params if param.is_pointer)
        pointers = pointers_of(module, self.entry, arrays)
        changing = arrays - constant - (separate - pointers.stored)
        instructions = module.function(self.entry).instructions
        return any(pointers.origin(each).bases & changing for each in instructions if "nc" in each.modifiers)
