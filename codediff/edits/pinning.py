"""Fixes what LLVM leaves open as the kernel's own build has it, before any edit can change NVVM's mind."""

import math
from collections.abc import Iterator

from codediff.edits.base import Edited
from codediff.edits.facts.bounds import Limits, assume, tiers_for
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.ir.llvm.core.graph import Function, Node
from codediff.ir.llvm.transforms import defined_integers
from codediff.ir.llvm.transforms.fma_contraction import pin_contractions
from codediff.ir.llvm.transforms.simplification import simplify
from codediff.model.geometry import Launch
from codediff.support import budget, collector


def pinned(draft: Draft, values: dict[int, int], launch: Launch | None, is_exact: bool) -> Edited[Draft]:
    """The draft from which edits start. Inexact edits may round otherwise, but must compute the same integers."""
    tiers = tiers_for(draft, values, launch)
    with budget.bounded(), collector.relaxed():
        integers = draft.once(("integers", tiers), lambda: _pin_integers(draft, tiers))
    if not is_exact:
        return integers
    with budget.bounded(), collector.relaxed():
        return Edited(integers.code.once("rounding", lambda: _pin_rounding(integers.code)), integers.guards)


def _pin_integers(first: Draft, tiers: tuple[Limits, ...]) -> Edited[Draft]:
    """Where NVVM has made use of `nsw`, limits on the launch may show that it was right to."""
    digest = first.original.digest

    def wraps(function: Function, overflows: list[Node]) -> bool:
        return not overflows or defined_integers.drop_nsw(function, overflows, own(), digest)

    def own() -> str:
        return first.once("digest", lambda: digest(first.function))

    for edited, undefined in _ever_fewer_overflows(first, tiers):
        if wraps(function := edited.code.function, undefined.overflows):
            break
    else:
        defined_integers.write_out_conclusions(function, undefined.overflows, own(), digest)
        if not wraps(function, undefined.overflows):
            *earlier, last = undefined.overflows
            culprit = next((node for node in earlier if not wraps(function, [node])), last)
            fix = "Convert its operands to numba.int32 if they are small, or to numba.uint64, which always wraps."
            raise defined_integers.refusal("signed arithmetic", culprit, "may overflow", fix)
    defined_integers.refuse_folded_shifts(function, undefined, first.original.ptx_of)
    defined_integers.hide_counts(function, undefined)
    simplify(function)
    return edited


def _ever_fewer_overflows(
    first: Draft, tiers: tuple[Limits, ...]
) -> Iterator[tuple[Edited[Draft], defined_integers.Undefined]]:
    """The draft with no limits, and then under each tier that rules out more."""
    fewest = math.inf
    for limits in ((), *tiers):
        draft = first.fork()
        guards = tuple(assume(draft.function, limits))
        if len((undefined := defined_integers.find_undefined(draft.function)).overflows) < fewest:
            fewest = len(undefined.overflows)
            yield Edited(draft, guards), undefined


def _pin_rounding(before: Draft) -> Draft:
    draft, original = before.fork(is_exact=True), before.original
    pin_contractions(
        draft.function, bool(original.target.nvvm_options.get("fastmath")), original.contractions
    )
    return draft
