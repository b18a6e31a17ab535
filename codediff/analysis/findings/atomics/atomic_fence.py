"""A Triton atomic that has the default ordering, and so a fence, where it only accumulates."""

import re
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import MOST_OF_A_KIND, Finding
from codediff.analysis.findings.remedies import with_steps
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.expressions import relaxed_atomics

_ATOMIC = re.compile(r"(?P<result>%[\w.$-]+) = tt\.atomic_rmw (?P<operation>\w+), acq_rel,.*-> (?P<type>\S+)")


def find(execution: Execution) -> Iterator[Finding]:
    ttir = execution.evidence.ttir
    if not (ttir and execution.with_opcode("MEMBAR")):
        return
    text = "\n".join(line.text for line in ttir.lines)
    sources = [
        line.source
        for line in ttir.lines
        if (match := _ATOMIC.search(line.text)) and _only_accumulates(match, text)
        if not (line.source and "sem=" in line.source.text)
    ]
    unfenced = WhatIf.of(execution).costs(lambda costs: costs._replace(fences=0))
    for source in list(dict.fromkeys(sources))[:MOST_OF_A_KIND]:
        lead = "If no other program waits for this atomic before it reads other data, relax its ordering."
        yield Finding(
            "atomic_fence",
            "Triton's default ordering, acq_rel, puts a fence at this atomic, which waits for all of the thread's "
            'earlier accesses. A sum needs no ordering, and sem="relaxed" removes the fence.',
            source,
            by_hand=with_steps(
                lead, relaxed_atomics(execution, source), f'{lead} Give it the argument `sem="relaxed"`.'
            ),
            gain=unfenced.gain,
        )


def _only_accumulates(atomic: re.Match[str], ttir: str) -> bool:
    """A lock or a ticket reads the old value, and a flag is one integer that follows the stores which it publishes."""
    is_read = len(re.findall(rf"{re.escape(atomic['result'])}(?![\w.$-])", ttir)) > 1
    may_be_a_flag = atomic["type"].startswith("i") and "tt.store" in ttir
    return not (is_read or may_be_a_flag or atomic["operation"] == "exch")
