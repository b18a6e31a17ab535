"""Where a few threads each run a long loop, most of a GPU is idle. Several lanes then share each thread's trips."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from codediff.edits.base import Subject
from codediff.edits.facts.loops import counted
from codediff.edits.launch.likely_shapes import FULL_GPU
from codediff.edits.launch.work_sharing import Value, WorkSharingEdit, disjoint, hold
from codediff.edits.llvm_edit import Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.analyses import loops
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.core.graph import NO_UNROLLING, Function, reached
from codediff.ir.llvm.transforms.launch_registers import fix_block
from codediff.ir.llvm.transforms.splitting.groups import Group, Sharing, form_groups, real_block
from codediff.ir.llvm.transforms.splitting.rounds import split
from codediff.ir.llvm.transforms.splitting.slices import Slices, has_floats
from codediff.model.geometry import Dim3, Regrid
from codediff.model.guards import Disjoint, Guard

Setting = tuple[int, bool]  # the lanes, and `inexact`
_LANES = (2, 4, 8, 16, 32)
_MOST_THREADS = 2**18  # after splitting
_MOST_ORDERED_LANES = 8  # that come first; every lane replays the serial part of all the others
_SHORTEST_LOOP = 32  # trips
_MOST_OFFERS = 3


class SplitLoop(WorkSharingEdit):
    name = "split_loop"
    may_reorder = True

    def settings_for(self, draft: Draft, values: Values, subject: Subject, block: Dim3) -> Sequence[Hashable]:
        assert subject.launch
        threads = math.prod(subject.launch.extents)
        if 2 * threads > _MOST_THREADS:
            return ()
        sharing = Sharing(function := counted(draft).function)
        if sharing.objection() or not hold(_guards(sharing), subject):
            return ()
        long = [
            each
            for each in _loops(function, sharing)
            if not each.objection() and _is_long(each, values, threads)
        ]
        sums = [each.sums for each in long if each.sums is not None]
        is_ordered = not sums or any(map(has_floats, sums))

        def likeliest(most: int) -> list[int]:
            ideal = min(FULL_GPU / threads, most)
            usable = (lanes for lanes in _LANES if lanes * threads <= _MOST_THREADS)
            return sorted(usable, key=lambda lanes: abs(math.log2(lanes / ideal)))[:_MOST_OFFERS]

        exact = likeliest(_MOST_ORDERED_LANES if is_ordered else _LANES[-1]) if long else []
        trees = likeliest(_LANES[-1]) if any(map(has_floats, sums)) else []
        return [*((lanes, False) for lanes in exact), *((lanes, True) for lanes in trees)]

    def given(self, value: Any, subject: Subject) -> Value:
        return self.asked_block(subject), self.number_given(value, "lanes", _LANES, "2, 4, 8, 16 or 32")

    def written(self, value: Value) -> Any:
        lanes, inexact = value[1]
        return {"lanes": lanes, "inexact": True} if inexact else lanes

    def is_exact_with(self, value: Value) -> bool:
        return not value[1][1]

    def fork(self, draft: Draft) -> Draft:
        return super().fork(counted(draft))

    def share_out(self, draft: Draft, block: Dim3, setting: Setting) -> Sequence[Guard]:
        function, (lanes, inexact) = draft.function, setting
        fix_block(function, block)
        sharing = Sharing(function)
        if reason := sharing.objection():
            raise self.refusal(reason)
        form_groups(function, block, lanes)
        every = _loops(function, sharing)
        if not (usable := [each for each in every if not each.objection()]):
            raise self.refusal((every[-1].objection() if every else None) or "has no loop")
        # Where the serial part holds a loop, that is most of a trip, and the inner loop is the one to split.
        chosen = [each for each in usable if not each.has_serial_loop] or usable
        split(function, chosen, sharing, Group(lanes), inexact)
        return _guards(sharing)

    def mapping(self, draft: Draft, value: Value) -> Regrid:
        lanes = value[1][0]
        return Regrid(real_block(self.block_of(draft, value), lanes), split=(lanes, 1, 1))

    def label(self, value: Value) -> str:
        lanes, inexact = value[1]
        return f"each thread's loop split over {lanes} lanes" + (", summed as a tree" if inexact else "")

    def by_hand(self, value: Value) -> str:
        lanes, inexact = value[1]
        ending = (
            "Each keeps its own sum, and `cuda.shfl_xor_sync` adds those up at the end."
            if inexact
            else "After each trip, fetch their terms one by one with `cuda.shfl_sync`, and combine them in order."
        )
        return f"Launch {lanes} times the threads, and have {lanes} neighbours take the loop's trips in turn. {ending}"


def _loops(function: Function, sharing: Sharing) -> list[Slices]:
    """The kernel's loops, without the slow copies that `sign_paths` makes."""
    flow = ControlFlow(function)
    hot = (loop for loop in flow.loops if loop.header.terminator.unroll != NO_UNROLLING)
    return [Slices(loop, flow, sharing.ordered(list(loops.instructions(loop)))) for loop in hot]


def _guards(sharing: Sharing) -> list[Disjoint]:
    """Every lane reads by itself the arrays that are never written."""
    effects = sharing.effects
    return disjoint(effects.read - effects.written, effects.written)


def _is_long(slices: Slices, values: Values, threads: int) -> bool:
    """A guess from the largest number that this call gives the loop's ends. One from memory may be any."""
    assert slices.test
    counter, stop = slices.test.counter, slices.test.stop
    ends = reached((counter.incoming(slices.loop.entries[0]), stop))
    numbers = [values.get(n.position, math.inf) if n.op == "param" else n.value for n in ends if n.bits]
    numbers += (threads for node in reached([stop]) if node.name.startswith("ctaid"))
    is_grid_stride = any(node.name.startswith("nctaid") for node in reached(slices.steps.values()))
    most = max(map(abs, numbers)) / (threads if is_grid_stride else 1)
    return most >= _SHORTEST_LOOP or any(node.op == "load" for node in ends)


EDIT = SplitLoop()
