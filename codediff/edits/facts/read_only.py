"""Loads the arrays that the kernel never writes as constant, so that ptxas may move those loads past stores."""

import itertools
from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Refused, Subject
from codediff.edits.ptx_rewriting import (
    changed,
    entry_of,
    if_useful,
    plain_loads,
    rewritten,
    understood_kernel,
)
from codediff.ir.ptx.module import parse
from codediff.ir.ptx.pointers import Pointers, pointers_of
from codediff.model.binary import PtxModule
from codediff.model.guards import Disjoint
from codediff.model.launch import Scalar
from codediff.support.arrays import launch_facts

Pairs = tuple[tuple[int, int], ...]  # (read, written) pointer parameters
_FIX = "Leave out the edit read_only."


class ReadOnly(PtxEdit):
    name = "read_only"
    is_fact = True

    def offers(self, subject: Subject) -> Sequence[Pairs]:
        call, module = subject.call, subject.module
        if call is None or not any(isinstance(p, Scalar) and p.layout for p in call.parameters):
            return ()  # a bare pointer does not say how far the kernel reaches
        facts = launch_facts(call)
        pointers = pointers_of(parse(module.text), module.entry, frozenset(facts.spans))
        written = [n for n in facts.spans if n in pointers.written]
        loaded = {base for load in plain_loads(entry_of(module)) for base in pointers.origin(load).bases}
        read = [n for n in facts.spans if n in loaded and n not in written]
        read = [n for n in read if all(Disjoint(n, other).holds(facts) for other in written)]
        return if_useful(self, module, tuple(itertools.product(read, written)))

    def apply(self, code: PtxModule, value: Pairs) -> Edited[PtxModule]:
        kernel = understood_kernel(code)
        arrays = frozenset(itertools.chain(*value))
        if not arrays <= set(range(len(kernel.parameters))):
            raise Refused("The kernel has fewer parameters than the edit names.", "Tune the kernel again.")
        pointers = _traced(code, arrays)
        written = arrays & pointers.written
        constant = {n for n in arrays - written if all((n, other) in value for other in written)}
        changes = []
        for load in plain_loads(kernel):
            origin = pointers.origin(load)
            if origin.is_known and origin.bases <= constant:
                changes.append(rewritten(load, ".".join(("ld.global.nc", *load.modifiers[1:]))))
        return Edited(changed(code, changes), tuple(Disjoint(*pair) for pair in value))

    def label(self, value: Pairs) -> str:
        return "inputs apart from outputs"

    def by_hand(self, value: Pairs) -> str:
        return (
            "Load the inputs into variables before the first store. "
            "In C++, declare them const and all pointers __restrict__."
        )


def _traced(code: PtxModule, arrays: frozenset[int]) -> Pointers:
    """Refuses a kernel in which anything but a store to one of these arrays may change global memory."""
    module = parse(code.text)
    for function in module.reached_functions(code.entry):
        if ordering := next((each for each in function.instructions if "orders" in each.effects), None):
            raise Refused(f"The kernel talks to other threads, by {ordering.mnemonic.text}.", _FIX)
    pointers = pointers_of(module, code.entry, arrays)
    if pointers.untraced:
        statement = " ".join(pointers.untraced[0].text.split())
        raise Refused(f"It is not known which array this statement writes: {statement[:200]}", _FIX)
    if names := [name for name in module.variables if name in pointers.stored]:
        raise Refused(f"The kernel writes the variable {names[0]}, at which an argument may point.", _FIX)
    return pointers


EDIT = ReadOnly()
