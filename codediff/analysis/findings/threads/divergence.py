"""A test that splits each warp, where another order of the work would keep warps whole."""

import re
from collections import defaultdict
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, busiest
from codediff.analysis.findings.remedies import halving_tree
from codediff.analysis.findings.threads.idle_lanes import PACKED, is_serial
from codediff.analysis.prediction.what_if import WhatIf
from codediff.ir.ptx.flow import Block
from codediff.model.code import Source

_PART = 0.1  # of the kernel's instructions, that whole warps would save
_GAIN = 1.05
_SPLIT = 0.9  # of the lanes at a test, that go one way at most
_WITHOUT_REMAINDER = 0.1  # of a test's instructions, once it needs no division


def find(execution: Execution) -> Iterator[Finding]:
    if execution.evidence.ttir or is_serial(execution):
        return
    runs, packing = execution.executed(lambda instruction: True), execution.packing
    led_to = defaultdict[Source | None, set[Source | None]](set)  # by each test
    for block, visits in execution.run.visits.items():
        if visits.packed <= PACKED * visits.warps and (test := _splitting_test(execution, block)):
            led_to[test] |= execution.active_lanes.keys() & map(execution.source_of, block.instructions)
    saved = {test: sum(runs[line] * (1 - packing[line]) for line in lines) for test, lines in led_to.items()}
    if not (test := next(iter(busiest(saved)), None)):
        return
    kept = {line: packing[line] for line in led_to[test]}
    if "%" in test.text and execution.executed(lambda instruction: instruction.opcode == "MUFU")[test]:
        kept[test] = _WITHOUT_REMAINDER
    gain = WhatIf.of(execution).code(lambda _, source: kept.get(source, 1)).gain
    if (
        sum(runs[line] * (1 - share) for line, share in kept.items()) >= _PART * runs.total()
        and (gain or _GAIN) >= _GAIN
    ):
        body = max(led_to[test] - {test} or {test}, key=lambda line: (runs[line], line or test))
        yield _finding(execution, test, body or test, gain)


def _splitting_test(execution: Execution, block: Block) -> Source | None:
    """The line of the nearest branch above the block at which it lost lanes."""
    visits = execution.run.visits
    lanes, above = visits[block].lanes / visits[block].warps, block.dominator
    while above and above in visits and lanes > _SPLIT * visits[above].lanes / visits[above].warps:
        above = above.dominator
    return execution.source_of(above.instructions[-1]) if above and above.instructions else None


def _finding(execution: Execution, test: Source, body: Source, gain: float | None) -> Finding:
    if re.match(r"\s*(for|while)\b", test.text):
        evidence = "The threads of a warp leave this loop at different times"
        plain = "Sort the work by its length before the launch, so that neighbouring threads make about as many trips."
    else:
        evidence = "This test splits each warp, which then runs both ways in turn"
        plain = (
            "Give the work that passes the test to neighbouring threads. If it depends on the data, sort or split the "
            "data by it first. If it depends on the index, renumber: for every `n`th item, let thread `t` take item "
            "`n * t`, and test that against the end."
        )
    return Finding(
        "divergence",
        f"{evidence}, so it diverges: {execution.machine_lanes.get(body, 1):.0%} of the lanes are at work on "
        f"{body.in_words}. Let neighbouring threads go the same way.",
        test,
        by_hand=("%" in test.text and halving_tree(execution, test)) or plain,
        gain=gain,
    )
