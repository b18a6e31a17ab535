"""A loop over a few coordinates or filter taps is far faster with its length as a constant.

The kernel gets a second copy for the lengths of this call, and chooses as it starts. So it serves any others too.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.facts.bounds import integer_parameter
from codediff.edits.llvm_edit import Constants, NumbaEdit, Values, put_constants
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.loops import is_short
from codediff.ir.llvm.core.builder import new_entry
from codediff.ir.llvm.core.graph import INTEGER_CASTS, INTEGER_OPS, Block, Function, clone_blocks, reached
from codediff.model.guards import Guard
from codediff.model.recipe import Recipe

_SHORT = 64
_LARGEST_KERNEL = 1500  # instructions
_GENERAL_UNROLL = 4  # NVVM's usual factor


class ShortLoops(NumbaEdit):
    name = "short_loops"
    objectives = ("time",)

    def offers_for(self, draft: Draft, values: Values, subject: Subject) -> Sequence[Any]:
        nodes = list(draft.function.nodes())
        short = {at for at in draft.function.used_params() if 0 < values.get(at, 0) <= _SHORT}
        shapes = short & {at for array in draft.arrays for at in array.shape}
        lengths = set[int]()
        for node in (node for node in nodes if node.op == "trips"):
            inputs = [n for n in reached(node.args, INTEGER_OPS | INTEGER_CASTS | {"phi"}) if not n.args]
            if all(n.op == "const" or (n.op == "param" and n.position in short) for n in inputs):
                lengths |= {n.position for n in inputs if n.op == "param"}
        if not lengths or len(nodes) > _LARGEST_KERNEL:
            return ()
        return (tuple((at, values[at]) for at in sorted(lengths | shapes)),)

    def suits(self, recipe: Recipe) -> bool:
        return recipe.value_of("constants") is None

    def rewrite(self, draft: Draft, value: Constants) -> Sequence[Guard]:
        function, entry = draft.function, draft.function.blocks[0]
        known = {integer_parameter(function, at): number for at, number in value}
        builder = new_entry(function)
        blocks, nodes = clone_blocks(function.blocks[1:])
        is_known = builder.all_of(builder.icmp("eq", param, number) for param, number in known.items())
        builder.branch(is_known, blocks[entry], entry)
        function.blocks[1:1] = blocks.values()
        guards = put_constants(draft, value, list(nodes.values()))
        _keep_general_copy_small(function, blocks)
        return guards

    def label(self, value: Any) -> str:
        return "a second copy for this call's short loops"

    def by_hand(self, value: Any) -> str:
        return (
            "Take the length of a short loop from a global or a closure, which Numba compiles as a constant."
        )


def _keep_general_copy_small(function: Function, copies: Mapping[Block, Block]) -> None:
    """Given no factor, ptxas unrolls these loops by up to 16, and may then spill in the short copy too."""
    innermost = [loop for loop in ControlFlow(function).loops if not loop.inner]
    short = {loop.header for loop in innermost if is_short(loop)}
    for loop in innermost:
        if loop.header not in short and copies.get(loop.header) in short:
            loop.header.terminator.unroll = _GENERAL_UNROLL


EDIT = ShortLoops()
