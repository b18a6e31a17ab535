"""A kernel's own compile, as the edits before NVVM need it of any compiler that goes through NVVM."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence

from codediff.frontends.numba.nvvm import debug_info, probing
from codediff.frontends.numba.nvvm.linking import Target
from codediff.ir.llvm.analyses.contraction import Contractions
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.core import printing
from codediff.ir.llvm.core.graph import Function, Node, Place
from codediff.ir.ptx.digest import code_digest
from codediff.support import budget
from codediff.support.memo import Memo

PlaceOf = Callable[[Node], Place | None]
_STEPS_A_COMPILE, _STEPS_AN_INSTRUCTION = 10_000, 20  # NVVM's time, in the steps of an analysis


class Original(ABC):
    def __init__(self, target: Target, definition: Place, first_metadata: int) -> None:
        """`definition` is the kernel's own line, and `first_metadata` the first number that its module leaves free."""
        self.target, self._definition, self._first_metadata = target, definition, first_metadata
        self.once = Memo()

    @abstractmethod
    def ptx(self) -> str:
        """The PTX of the build that the user's own launches run."""

    @abstractmethod
    def numbered_modules(self) -> Sequence[str]:
        """That build's LLVM IR, in which each instruction's line is `probing.numbered` as in its `origin`."""

    @abstractmethod
    def module_around(self, function: Function, body: str, attachment: str) -> str:
        """A module that defines the kernel, with all that it needs. `attachment` goes ahead of the body."""

    def text(self, function: Function, place_of: PlaceOf | None = None) -> str:
        """The module in which the kernel is that function; with line information, if `place_of` is given."""
        metadata = debug_info.Metadata(self._first_metadata)
        scope = metadata.subprogram(self.target.entry, *self._definition) if place_of else ""
        unrolled = {
            latch.terminator: metadata.unrolling(factor, number)
            for number, loop in enumerate(ControlFlow(function).loops)
            if (factor := loop.header.terminator.unroll)
            for latch in loop.latches
        }

        def attachments(node: Node) -> str:
            line = (
                f", !dbg {metadata.location(scope, *place_of(node) or self._definition)}" if place_of else ""
            )
            if printing.INVARIANT in node.flags:
                return f"{line}, !invariant.load {metadata.node('!{}')}"
            return f"{line}, !llvm.loop {unrolled[node]}" if node in unrolled else line

        body = printing.body(function, attachments)
        return f"{self.module_around(function, body, scope and f' !dbg {scope}')}\n{metadata.text()}"

    def digest(self, function: Function) -> str:
        return code_digest(self.ptx_of(function), self.target.entry)

    def ptx_of(self, function: Function) -> str:
        """What NVVM makes of the function."""
        budget.spend(
            _STEPS_A_COMPILE + _STEPS_AN_INSTRUCTION * sum(len(block.nodes) for block in function.blocks)
        )
        return self.target.ptx(self.target.compile([self.text(function)]))

    def contractions(self, nodes: Collection[Node]) -> Contractions:
        """What the own build fuses into those operations of the first draft."""
        numbers = frozenset(node.origin[-1] for node in nodes if node.origin)
        return self.once(
            numbers, lambda: probing.contractions(self.target, self.ptx(), self.numbered_modules(), numbers)
        )
