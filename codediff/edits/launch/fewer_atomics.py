"""What the edits that gather atomics have in common: which arrays they take, and how many blocks they leave."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.facts.int32 import span
from codediff.edits.launch.work_sharing import Value, WorkSharingEdit, disjoint, hold
from codediff.edits.llvm_edit import Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses.synchronisation import at_line, partial_collective
from codediff.ir.llvm.transforms.atomics import block_loop
from codediff.ir.llvm.transforms.atomics.sites import Site, Sites
from codediff.ir.llvm.transforms.launch_registers import AXES, fix_block
from codediff.model.geometry import MAX_GRID, Dim3, Regrid
from codediff.model.guards import Disjoint, Guard

Sizes = Mapping[int, int]  # the bytes of some arrays, by their parameters' positions
Setting = tuple[Dim3, tuple[tuple[int, int], ...], bool]  # the largest grid, the arrays' sizes, and `inexact`
_GUESSED_SIZE = 4096  # of an array of which only the type is known


class AtomicsEdit(WorkSharingEdit):
    may_reorder = True
    threads: tuple[int, ...]  # how many to leave in the grid, the likeliest first

    @abstractmethod
    def promising(self, draft: Draft, sites: Sequence[Site], sizes: Sizes) -> set[int]:
        """The arrays that are worth taking."""

    @abstractmethod
    def gather(
        self, draft: Draft, sites: Sequence[Site], sizes: Sizes, loop: block_loop.BlockLoop
    ) -> None: ...

    def settings_for(self, draft: Draft, values: Values, subject: Subject, block: Dim3) -> Sequence[Hashable]:
        assert subject.launch
        sites, grid, choices = _sites(draft), subject.launch.grid, dict[frozenset[Site], tuple[Any, bool]]()
        if not sites.found or partial_collective(draft.function):
            return ()
        for inexact in (False, True):
            usable = [s for s in _allowed(sites, inexact) if hold(_guards(sites, [s]), subject)]
            sizes = _sizes(draft, usable, values)
            if arrays := self.promising(draft, usable, sizes):
                taken = frozenset(site for site in usable if site.array.position in arrays)
                choices.setdefault(taken, (tuple((at, sizes[at]) for at in sorted(arrays)), inexact))
        first, *others = (max(threads // math.prod(block), 1) for threads in self.threads)
        counts = first, *(count for count in others if min(count, first) < math.prod(grid))
        return [(_largest_grid(grid, count), *choice) for count in counts for choice in choices.values()]

    def given(self, value: Any, subject: Subject) -> Value:
        block, draft = self.asked_block(subject), subject.frontend.draft()
        count, inexact = self.number_given(
            value, "blocks", range(1, 2**20 + 1), "from 1 to 2**20, such as 1024"
        )
        assert subject.launch
        if not isinstance(draft, Draft):
            raise self.refusal("is not one whose LLVM IR can be edited")
        sites = _allowed(_sites(draft), inexact)
        sizes = _sizes(draft, sites, subject.frontend.parameter_values())
        arrays = sorted(self.promising(draft, sites, sizes) or sizes)
        return block, (
            _largest_grid(subject.launch.grid, count),
            tuple((at, sizes[at]) for at in arrays),
            inexact,
        )

    def written(self, value: Value) -> Any:
        return (
            self.blocks(value)
            if self.is_exact_with(value)
            else {"blocks": self.blocks(value), "inexact": True}
        )

    def is_exact_with(self, value: Value) -> bool:
        return not value[1][2]

    def share_out(self, draft: Draft, block: Dim3, setting: Setting) -> Sequence[Guard]:
        function, (most, sizes, inexact) = draft.function, setting
        fix_block(function, block)
        sites = Sites(function)
        if not (taken := [site for site in _allowed(sites, inexact) if site.array.position in dict(sizes)]):
            if sums := [site.node for site in sites.found if not (site.reduction.is_exact or inexact)]:
                raise self.refusal(
                    f"adds floats{at_line(sums[0])}, whose sum would be rounded in another way",
                    f'Allow that with {{"{self.name}": {{"blocks": 1024, "inexact": True}}}}.',
                )
            raise self.refusal(next(iter(sites.objections), "has no atomic on an argument"))
        if reason := partial_collective(function):
            raise self.refusal(reason)
        axes = "".join(axis for axis, own, limit in zip(AXES, most, MAX_GRID, strict=True) if own < limit)
        self.gather(draft, taken, dict(sizes), block_loop.loop_over_blocks(function, axes))
        return _guards(sites, taken)

    def mapping(self, draft: Draft, value: Value) -> Regrid:
        return Regrid(self.block_of(draft, value), most=value[1][0])

    def blocks(self, value: Value) -> int:
        """The most that a grid like the tuned one is left with."""
        return math.prod(own for own, limit in zip(value[1][0], MAX_GRID, strict=True) if own < limit)

    def label_ending(self, value: Value) -> str:
        return f"in at most {self.blocks(value)} blocks" + (
            ", floats in another order" if value[1][2] else ""
        )


def _sites(draft: Draft) -> Sites:
    return draft.once("atomic sites", lambda: Sites(draft.function))


def _allowed(sites: Sites, inexact: bool) -> list[Site]:
    return [site for site in sites.found if inexact or site.reduction.is_exact]


def _sizes(draft: Draft, sites: Sequence[Site], values: Values) -> Sizes:
    spans = {array.pointer: span(array, values) for array in draft.arrays if values}
    return {site.array.position: max(spans.get(site.array.position, _GUESSED_SIZE), 1) for site in sites}


def _guards(sites: Sites, taken: Sequence[Site]) -> list[Disjoint]:
    """No other argument may show that an atomic has been put off."""
    return disjoint({site.array.position for site in taken}, sites.effects.read | sites.effects.written)


def _largest_grid(grid: Dim3, blocks: int) -> Dim3:
    """Shares so many blocks out among the axes that this grid uses. The others have no limit of their own."""
    most, last = list(MAX_GRID), max((at for at, size in enumerate(grid) if size > 1), default=0)
    for at in range(last + 1):
        most[at] = min(blocks if at == last else min(blocks, grid[at]), MAX_GRID[at] - 1)
        blocks //= most[at]
    return most[0], most[1], most[2]
