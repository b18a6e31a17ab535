"""Loads the arrays that the kernel never writes as constant."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

from codediff.edits.base import Edited, PtxEdit, Subject
from codediff.edits.ptx.rewriting import (
    parameter_names,
    with_body,
)
from codediff.ir import ptx
from codediff.model.binary import PtxModule
from codediff.model.guards import Disjoint
from codediff.model.launch import Scalar
from codediff.support.arrays import launch_facts

Pairs = tuple[tuple[int, int], ...]  # (read, written) pointer parameters

_REGISTER = re.compile(r"%[\w$]+")
_STATEMENT = re.compile(r"(?<![\w.%$])([a-z]\w*)((?:\.[\w:]+)+)\s+([^;]*);")
_PLAIN_LOAD = re.compile(r"\bld\.global(\.nc)?((?:\.v\d)?\.[busf]\d+\s[^;\[]*\[(%[\w$]+))")
_ONLY_COMPUTES = frozenset(
    {"add", "sub", "mad", "mov", "cvta", "selp", "and", "or", "cvt", "setp", "shl", "shr"}
)


class ReadOnly(PtxEdit):
    name = "read_only"
    is_fact = True

    def offers(self, subject: Subject) -> Sequence[Pairs]:
        call = subject.call
        if call is None or not any(isinstance(p, Scalar) and p.layout for p in call.parameters):
            return ()  # a bare pointer does not say how far the kernel reaches
        facts = launch_facts(call)
        written = sorted(pointer_use(subject.module, frozenset(facts.spans))[1])
        read = [
            n for n in facts.spans if n not in written and all(Disjoint(n, w).holds(facts) for w in written)
        ]
        pairs = tuple(itertools.product(read, written))
        return (pairs,) if pairs else ()

    def apply(self, code: PtxModule, value: Pairs) -> Edited[PtxModule]:
        read = {pair[0] for pair in value}
        origins = pointer_use(code, frozenset(n for pair in value for n in pair))[0]

        def hinted(load: re.Match[str]) -> str:
            is_constant = load[1] or (origins.get(load[3]) and origins[load[3]] <= read)
            return f"ld.global{'.nc' if is_constant else ''}{load[2]}"

        guards = tuple(Disjoint(*pair) for pair in value)
        return Edited(with_body(code, lambda body: _PLAIN_LOAD.sub(hinted, body)), guards)

    def label(self, value: Pairs) -> str:
        return "inputs apart from outputs"


def pointer_use(module: PtxModule, pointers: frozenset[int]) -> tuple[dict[str, set[int]], set[int]]:
    """Which pointer parameters each register may derive from, and which of them the kernel may write through.

    Any use that is not plain arithmetic or a plain load counts as a write, and a store to an address of
    unknown origin counts as a write to all.
    """
    text, function = module.text, ptx.definition(module.text, module.entry)
    names = {name: index for index, name in enumerate(parameter_names(module)) if index in pointers}
    statements = _STATEMENT.findall(ptx.without_comments(text)[function.body : function.end])
    origins: dict[str, set[int]] = defaultdict(set)
    feeds: dict[str, set[str]] = defaultdict(set)
    for opcode, _, operands in statements:
        result, *sources = _REGISTER.findall(operands) or [""]
        if opcode == "ld" and (name := operands.rpartition("[")[2].rstrip("] ")) in names:
            origins[result].add(names[name])
        for source in sources if opcode in _ONLY_COMPUTES and opcode != "setp" else ():
            feeds[source].add(result)
    pending = list(origins)
    while pending:
        source = pending.pop()
        for result in feeds[source]:
            if not origins[source] <= origins[result]:
                origins[result] |= origins[source]
                pending.append(result)
    written: set[int] = set()
    for opcode, modifiers, operands in statements:
        used = set[int]().union(*(origins[register] for register in _REGISTER.findall(operands)))
        computes = opcode in _ONLY_COMPUTES and "{" not in operands
        if not computes and not (opcode == "ld" and not re.search("volatile|relaxed|acquire", modifiers)):
            is_blind = opcode in ("st", "atom", "red", "cp") and not re.search(
                "shared|local|param", modifiers
            )
            written |= pointers if is_blind and not used else used
    return origins, written


EDIT = ReadOnly()
