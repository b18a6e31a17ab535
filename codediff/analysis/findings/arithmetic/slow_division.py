"""Division of 64-bit integers by a number that is not a constant."""

from collections import Counter
from collections.abc import Iterator

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import Finding, busiest
from codediff.analysis.findings.remedies import in_language, with_steps
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.expressions import unsigned_division
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.operands import Register
from codediff.ir.ptx.statements import Statement
from codediff.ir.ptx.values import Value, values_of
from codediff.model.code import Source

_FAST_PATH = 20  # instructions, roughly
_KEPT = 0.7  # of the line's instructions


def find(execution: Execution) -> Iterator[Finding]:
    calls = [
        line
        for line in execution.with_opcode("CALL")
        if any(f"_{kind}_{sign}64" in line.text for kind in ("div", "rem") for sign in "su")
    ]
    if not calls or execution.is_debug:
        return
    places = Counter(line.source for line in calls)
    if execution.functions:  # a call may have lost its line to the test before it, and PTX tells its purpose
        divisions = (each for function in execution.functions for each in _divisions(execution, function))
        places = Counter(map(execution.source_of, divisions))
    runs: dict[Source | None, float] = dict.fromkeys(places, 1.0)
    for line, weight in zip(execution.lines, execution.weights, strict=True):
        if line.source in runs:
            runs[line.source] = max(runs[line.source], weight)
    for place in busiest(runs):
        yield Finding(
            "slow_division",
            f"64-bit integer division or modulo tests its operands first. Where both fit 32 bits it takes a "
            f"fast path of about {_FAST_PATH} instructions, and otherwise it calls a routine several times as "
            "long. Divide by a constant, or make both operands unsigned 32-bit integers, which drops the test.",
            place,
            {"edits": "int32"} if execution.evidence.offered(["int32"]) else None,
            by_hand=_by_hand(execution, place),
            gain=_gain(execution, place),
        )


def _gain(execution: Execution, place: Source | None) -> float | None:
    """The fast path stays. What goes is the test, and the work on the upper halves."""
    return (
        WhatIf.of(execution)
        .code(lambda i, source: _KEPT if source == place and i.kind != "global" else 1)
        .gain
    )


def _by_hand(execution: Execution, place: Source | None) -> str:
    lead = "If both operands are always from 0 to 2**32 - 1, divide them as unsigned 32-bit integers."
    plain = in_language(
        execution,
        lead,
        numba=f"{lead} Write `uint32(a) // uint32(b)`, with `uint32` from numba.",
        cpp=f"{lead} Write `(unsigned) a / (unsigned) b`.",
        triton=f"{lead} Write `a.to(tl.uint32) // b.to(tl.uint32)`.",
    )
    return with_steps(f"{lead} Import `uint32` from numba.", unsigned_division(execution, place), plain)


def _divisions(execution: Execution, function: Function) -> Iterator[Statement]:
    """ptxas turns division by a constant into a multiplication."""
    for statement in values_of(function).read_by:
        is_wide = statement.opcode in ("div", "rem") and statement.modifiers[-1:] in (("s64",), ("u64",))
        if is_wide and isinstance(divisor := statement.operands[-1], Register):
            value = values_of(function).read_by[statement][divisor.name]
            if not _counts_steps(execution, function, statement, value):
                yield statement


def _counts_steps(execution: Execution, function: Function, division: Statement, divisor: Value) -> bool:
    """A loop with a step divides once, on its own line, by what it then adds in each trip."""
    values, source = values_of(function), execution.source_of(division)
    own, steps = values.graph.block_of[division].loop, [divisor]
    for step in steps:  # it grows by the step's multiples, and by what it was converted from
        for reader in step.readers:
            loop = values.graph.block_of[reader].loop
            if loop and loop is not own and reader.opcode in ("add", "sub", "selp"):
                latches = (block.instructions[-1] for block in loop.blocks if block.instructions)
                if source in map(execution.source_of, latches):
                    return True
            elif reader.opcode in ("mov", "cvt", "shl", "mul", "neg") and len(reader.reads) == 1:
                steps += (value for value in values.written_by[reader] if value not in steps)
        if step.statement and step.statement.opcode in ("mov", "cvt"):
            steps += (value for value in values.read_by[step.statement].values() if value not in steps)
    return False
