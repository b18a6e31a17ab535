"""Chooses the limits under which signs and widths are worked out. They are the value of `signs` and of `int32`."""

from codediff.edits.base import Subject
from codediff.edits.facts.bounds import Limits, assume, tiers_for
from codediff.edits.facts.loops import counted
from codediff.edits.llvm_edit import Values
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir import intervals
from codediff.ir.llvm.core.graph import Function
from codediff.ir.llvm.transforms.range_simplification import decide_comparisons, is_sign_test

_MOST_ARGUMENTS_TRIED = 8


def limits_for(draft: Draft, values: Values, subject: Subject) -> Limits:
    """The loosest that hold for the call and leave no more to test than tighter ones would."""

    def choose() -> Limits:
        function, best = counted(draft).function, tiers[0]
        doubts = _doubts(function, best)
        for limits in tiers[1:] if doubts[0] else ():
            if (fewer := _doubts(function, limits))[0] < doubts[0]:
                best, doubts = limits, fewer
        for argument in [key for key, _, _ in best if key in draft.integers][:_MOST_ARGUMENTS_TRIED]:
            without = tuple(limit for limit in best if limit[0] != argument)
            best = without if _doubts(function, without) == doubts else best
        return best

    tiers = tiers_for(draft, values, subject.launch)
    return draft.once(tiers, choose)


def _doubts(function: Function, limits: Limits) -> tuple[int, int]:
    """How many signs are still tested, and how many values may need 64 bits."""
    function = function.copy()
    assume(function, limits)
    ranges = decide_comparisons(function)
    nodes = list(function.nodes())
    tests = sum(is_sign_test(node) or node.op == "more" for node in nodes)
    wide = {node for node in nodes if node.bits == 64} | {
        a for n in nodes if n.op == "icmp" for a in n.args if a.bits == 64
    }
    return tests, sum(not intervals.fits(ranges.of(node)) for node in wide)
