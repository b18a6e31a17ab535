"""Atomics on a small table queue up in the L2 cache. On a copy in each block's shared memory they hardly do."""

from collections.abc import Sequence

from codediff.edits.launch.fewer_atomics import AtomicsEdit, Sizes
from codediff.edits.launch.work_sharing import Value
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses.synchronisation import free_shared_bytes
from codediff.ir.llvm.transforms.atomics.block_loop import BlockLoop
from codediff.ir.llvm.transforms.atomics.privatisation import privatise, tables_of
from codediff.ir.llvm.transforms.atomics.sites import Site


class PrivateAtomics(AtomicsEdit):
    name = "private_atomics"
    threads = 2**18, 2**17, 2**16

    def promising(self, draft: Draft, sites: Sequence[Site], sizes: Sizes) -> set[int]:
        """As many tables as fit in shared memory, the smallest first."""
        chosen, room = set[int](), free_shared_bytes(draft.function)
        for at in sorted(sizes, key=sizes.__getitem__):
            if _needed([site for site in sites if site.array.position in (*chosen, at)], sizes) <= room:
                chosen.add(at)
        return chosen

    def gather(self, draft: Draft, sites: Sequence[Site], sizes: Sizes, loop: BlockLoop) -> None:
        if (needed := _needed(sites, sizes)) > free_shared_bytes(draft.function):
            raise self.refusal(f"has no room for {needed:,} more bytes of shared memory")
        privatise(draft.function, sites, sizes, loop)

    def label(self, value: Value) -> str:
        return f"atomics on a copy in shared memory, {self.label_ending(value)}"

    def by_hand(self, value: Value) -> str:
        return (
            "Clear a `cuda.shared.array` as large as the table, do the atomics on that in a grid-stride loop, and merge "
            f"it into the table at the end, with `cuda.syncthreads()` between the three. Launch {self.blocks(value)} blocks."
        )


def _needed(sites: Sequence[Site], sizes: Sizes) -> int:
    return sum(-(-sizes[array.position] // 16) * 16 for array, _ in tables_of(sites))


EDIT = PrivateAtomics()
