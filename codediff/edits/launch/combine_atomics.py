"""Atomics on one address run one after another. Combined in each thread and each warp, few of them are left."""

from collections.abc import Sequence

from codediff.edits.launch.fewer_atomics import AtomicsEdit, Sizes
from codediff.edits.launch.work_sharing import Value
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses.uniformity import Uniformity
from codediff.ir.llvm.core.graph import reached
from codediff.ir.llvm.transforms.atomics.aggregation import aggregate
from codediff.ir.llvm.transforms.atomics.block_loop import BlockLoop
from codediff.ir.llvm.transforms.atomics.sites import Site

_FEW_ITEMS = 16


class CombineAtomics(AtomicsEdit):
    name = "combine_atomics"
    threads = 2**17, 2**16, 2**18

    def promising(self, draft: Draft, sites: Sequence[Site], sizes: Sizes) -> set[int]:
        """Those with few items, or with an address that neighbouring threads share or that a loop repeats."""
        uniformity = Uniformity(draft.function, ["tid.x"])
        return {
            site.array.position
            for site in sites
            if sizes[site.array.position] <= _FEW_ITEMS * site.reduction.size
            or not uniformity.varies(site.pointer)
            or _is_repeated(site, uniformity)
        }

    def gather(self, draft: Draft, sites: Sequence[Site], sizes: Sizes, loop: BlockLoop) -> None:
        aggregate(draft.function, sites, loop)

    def label(self, value: Value) -> str:
        return f"atomics combined in each thread and warp, {self.label_ending(value)}"

    def by_hand(self, value: Value) -> str:
        return (
            "Gather the terms in a variable in a grid-stride loop, combine a warp's with `cuda.shfl_down_sync`, and "
            f"have only lane 0 do the atomic. Launch {self.blocks(value)} blocks."
        )


def _is_repeated(site: Site, uniformity: Uniformity) -> bool:
    flow = uniformity.flow
    loop = flow.loop_of.get(flow.block_of[site.node])
    sources = (node for node in reached([site.pointer]) if node.op == "phi")
    return bool(loop and not any(flow.block_of[phi] in loop.blocks for phi in sources))


EDIT = CombineAtomics()
