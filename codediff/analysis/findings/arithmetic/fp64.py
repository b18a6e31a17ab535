"""Float32 data that is computed in float64, and where that starts."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import MOST_OF_A_KIND, Finding, listed
from codediff.analysis.findings.remedies import in_language
from codediff.analysis.prediction.pipes import Costs, is_fp64
from codediff.analysis.prediction.what_if import WhatIf
from codediff.analysis.rewrites.expressions import float32_literals
from codediff.analysis.wide_values import moves_float64, wide_values
from codediff.dialects.definitions import callee_sources
from codediff.model.code import Instruction, Source
from codediff.model.wide_values import WideValue


def find(execution: Execution) -> Iterator[Finding]:
    evidence = execution.evidence
    # The optimiser takes some widenings back, such as that of `x * 2.0`.
    arithmetic = execution.executed(lambda i: i.kind == "fp64" or any("64H" in word for word in i.modifiers))
    if not arithmetic or evidence.ttir:  # Triton widens only when it is told to
        return
    if evidence.data_types & {"float64", "complex128"}:
        return
    if (values := evidence.wide_values()) is None:
        values = [] if not evidence.data_types and moves_float64(execution) else wide_values(execution)
    if evidence.machine:  # the compiler's types tell a value's line, and not its function
        named = callee_sources(evidence.machine, (value.source for value in values if value.source))
        for value in values:
            value.source = value.source and named.get(value.source, value.source)
    sizes = Counter[Source | None]()
    for line, weight in zip(execution.lines, execution.weights, strict=True):
        if weight and line.instruction and is_fp64(line.instruction):
            sizes[line.source] += 1
    findings = []
    for start, origin, reached in _spreads(values):
        lines = {value.source for value in reached}
        if not lines.isdisjoint(arithmetic):
            source = start.source if origin.is_argument else origin.source
            message = _message(execution, origin, source, reached, sum(sizes[line] for line in lines))
            fix = {"edits": "float32"} if evidence.offered(["float32"]) else None
            by_hand, gain = _by_hand(execution, reached), _gain(execution, lines)
            findings.append(Finding("fp64", message, source or start.source, fix, by_hand=by_hand, gain=gain))
    yield from sorted(findings, key=lambda finding: -(finding.gain or 1))[:MOST_OF_A_KIND]


def _gain(execution: Execution, lines: set[Source | None]) -> float | None:
    """Conversions go. Plain arithmetic stays, but a root or a mathematical function needs half as much of everything."""
    with_functions = lines & execution.executed(lambda instruction: instruction.opcode == "MUFU").keys()

    def kept(instruction: Instruction, source: Source | None) -> float:
        if source in lines and is_fp64(instruction) and instruction.kind != "fp64":
            return 0
        return 0.5 if source in with_functions and instruction.kind != "global" else 1

    def off_the_fp64_pipe(costs: Costs) -> Costs:
        return costs._replace(
            fp64=costs.fp64 * sum(runs[line] for line in runs.keys() - lines) / runs.total()
        )

    runs = execution.executed(is_fp64)
    return WhatIf.of(execution).code(kept).costs(off_the_fp64_pipe).gain


def _by_hand(execution: Execution, reached: list[WideValue]) -> str:
    causes = list(dict.fromkeys(filter(None, (value.cause for value in reached)))) or [
        reached[0].weak_cause or "it"
    ]
    narrow = f"Make {listed(causes)} float32, which rounds more coarsely."
    arguments = [
        cause.rpartition(" ")[2].strip("`") for cause in causes if cause.startswith("the argument `")
    ]
    passing = "".join(f" Pass `np.float32({name})` for `{name}`." for name in arguments)
    steps = float32_literals(execution, (value.source for value in reached if value.cause))
    others = any(not re.fullmatch(r"the (argument `.*|literal [^,]*)", cause) for cause in causes)
    rest = (
        " Write `float32(...)` around each number that enters the arithmetic."
        if others or not (steps or passing)
        else ""
    )
    return in_language(
        execution,
        narrow,
        numba=f"{narrow}{passing}{rest} {f'Import `float32` from numba. {steps}' if steps else ''}".rstrip(),
        cpp=f"{narrow} Write `0.1f` for `0.1` and `sinf` for `sin`, and declare parameters as `float`.",
    )


def _spreads(values: Sequence[WideValue]) -> list[tuple[WideValue, WideValue, list[WideValue]]]:
    """For each connected stretch of float64: where it first takes in float32, why, and all its values."""
    users = defaultdict(list)
    for value in values:
        for source in value.inputs:
            users[source].append(value)
    found, seen = [], set[WideValue]()
    for start in values:
        if not start.widens or start in seen:
            continue
        behind = _closure([start], lambda value: value.inputs)
        if any(value.is_meant for value in behind):
            continue
        causes = [v for v in behind if v.cause] or [v for v in behind if v.weak_cause]
        if causes:
            connected = _closure([start], lambda value: [*value.inputs, *users[value]])
            seen.update(connected)
            found.append((start, causes[0], connected))
    return found


def _closure(starts: list[WideValue], next_of: Callable[[WideValue], Iterable[WideValue]]) -> list[WideValue]:
    """The nearest first."""
    found, seen = list(starts), set(starts)
    for value in found:
        new = [other for other in dict.fromkeys(next_of(value)) if other not in seen]
        seen.update(new)
        found += new
    return found


def _message(
    execution: Execution, origin: WideValue, source: Source | None, reached: list[WideValue], count: int
) -> str:
    cause = origin.cause or origin.weak_cause or ""
    others = set()
    for value in reached:
        if value.cause and value is not origin:
            place = None if value.is_argument or value.source == source else value.source
            others.add(f"{value.cause} on {place.in_words}" if place else value.cause)
    more = sorted(others - {cause})
    also = (
        f" It also enters through {listed([*more[:4], *(['others'] if more[4:] else [])])}." if more else ""
    )
    remedy = in_language(
        execution,
        "Make it a float32.",
        numba="A Python float is a float64: pass np.float32(...) instead."
        if origin.is_argument
        else "Python's numbers have 64 bits: put float32(...) around it.",
        cpp="Declare the parameter as a float."
        if origin.is_argument
        else "Write 0.1f for 0.1, and sinf for sin.",
    )
    return (
        f"Float32 data is computed in float64, and that starts with {cause}: {count:,} FP64 instructions follow, "
        f"which many GPUs run up to 64 times slower.{also} {remedy}"
    )
