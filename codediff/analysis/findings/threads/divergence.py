"""A test that splits each warp, where another order of the work would keep warps whole."""

import re
from collections import defaultdict
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, busiest
from codediff.analysis.findings.remedies import with_steps
from codediff.analysis.findings.threads.idle_lanes import is_serial
from codediff.analysis.occupancy import WARP
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.loops import sequential_tree
from codediff.ir.ptx.flow import Block
from codediff.model.code import Source

HALVING = (
    "Let the gap start at half the block and halve, so that the threads at work are the first ones. Sums of floats "
    "then round in another order."
)
_PACKED = 0.67  # of the warps that now run a line, that would be enough
_PART = 0.1  # of the kernel's instructions, that whole warps would save
_GAIN = 1.05
_SPLIT = 0.9  # of the lanes at a test, that go one way at most


def find(execution: Execution) -> Iterator[Finding]:
    threads, run, runs = (
        execution.evidence.threads or 0,
        execution.run,
        execution.executed(lambda instruction: True),
    )
    if execution.evidence.ttir or threads <= WARP or is_serial(execution):
        return
    visits = defaultdict[Source | None, list[float]](lambda: [0, 0])  # the warps now, and packed
    tests = defaultdict[Source | None, set[Source | None]](set)  # the lines that each leads to
    for block, counts in run.visits.items():
        test = _splitting_test(execution, block) if counts.packed <= _PACKED * counts.warps else None
        for source in map(execution.source_of, block.instructions):
            visits[source][0] += counts.warps
            visits[source][1] += counts.packed if test else counts.warps
            if test and source in execution.active_lanes:
                tests[test].add(source)
    kept = {source: packed / warps for source, (warps, packed) in visits.items()}
    saved = {test: sum(runs[line] * (1 - kept[line]) for line in lines) for test, lines in tests.items()}
    for test in busiest(saved)[:1]:
        assert test is not None
        factors = {line: kept[line] for line in tests[test]}
        if execution.executed(lambda instruction: instruction.opcode == "MUFU")[test] and "%" in test.text:
            factors[test] = 0.1  # the new test needs no remainder
        gain = WhatIf.of(execution).code(lambda _, source, factors=factors: factors.get(source, 1)).gain  # type: ignore[misc]
        saving = saved[test] + runs[test] * (1 - factors.get(test, 1))
        if saving >= _PART * runs.total() and (gain or _GAIN) >= _GAIN:
            yield _finding(execution, test, tests[test], gain)


def _splitting_test(execution: Execution, block: Block) -> Source | None:
    """The line of the nearest branch above the block at which it lost lanes."""
    visits = execution.run.visits
    lanes, above = visits[block].lanes / visits[block].warps, block.dominator
    while above and above in visits and lanes > _SPLIT * visits[above].lanes / visits[above].warps:
        above = above.dominator
    return execution.source_of(above.instructions[-1]) if above and above.instructions else None


def _finding(execution: Execution, test: Source, lines: set[Source | None], gain: float | None) -> Finding:
    runs = execution.executed(lambda instruction: True)
    body = max(lines - {test} or {test}, key=lambda line: (runs[line], line or test))
    lanes = f"{execution.active_lanes.get(body, 1):.0%} of the lanes are at work on {body.in_words if body else 'what follows'}"
    if re.match(r"\s*(for|while)\b", test.text):
        evidence = f"The threads of a warp leave this loop at different times, so it diverges: {lanes}."
        plain = "Sort the work by its length before the launch, so that neighbouring threads make about as many trips."
    else:
        evidence = f"This test splits each warp, which then runs both ways in turn, so it diverges: {lanes}."
        plain = (
            "Give the work that passes the test to neighbouring threads. If it depends on the data, sort or split the "
            "data by it first. If it depends on the index, renumber: for every `n`th item, let thread `t` take item "
            "`n * t`, and test that against the end."
        )
    return Finding(
        "divergence",
        f"{evidence} Let neighbouring threads go the same way.",
        test,
        by_hand=with_steps(HALVING, sequential_tree(execution, test), plain),
        gain=gain,
    )
