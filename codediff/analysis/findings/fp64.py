"""Float32 data that is computed in float64, and where that starts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from codediff.analysis.costs import costs_of
from codediff.analysis.execution import Execution
from codediff.analysis.findings.base import MOST_OF_A_KIND, Finding, listed
from codediff.analysis.prediction.pipes import is_fp64
from codediff.analysis.wide_values import moves_float64, wide_values
from codediff.dialects.definitions import callee_sources
from codediff.model.code import Source
from codediff.model.wide_values import WideValue
from codediff.toolchain.device import capability

_WITH_FAST_FP64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}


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
    runs, sizes = execution.executed(is_fp64), Counter[Source | None]()
    for line, weight in zip(execution.lines, execution.weights, strict=True):
        if weight and line.instruction and is_fp64(line.instruction):
            sizes[line.source] += 1
    cycles = 1 if capability(evidence.origin.arch or "sm_90") in _WITH_FAST_FP64 else 16
    findings = []
    for start, origin, reached in _spreads(values):
        lines = {value.source for value in reached}
        if not lines.isdisjoint(arithmetic):
            source = start.source if origin.is_argument else origin.source
            message = _message(execution, origin, source, reached, sum(sizes[line] for line in lines))
            weight = costs_of(execution).share(cycles * sum(runs[line] for line in lines))
            fix = {"edits": "float32"} if evidence.offered(["float32"]) else None
            findings.append(Finding("fp64", message, source or start.source, fix, weight))
    yield from sorted(findings, key=lambda finding: -finding.weight)[:MOST_OF_A_KIND]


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
    if "numba" not in execution.evidence.frontend:
        remedy = (
            "Declare the parameter as a float."
            if origin.is_argument
            else "Write 0.1f for 0.1, and sinf for sin."
        )
    elif origin.is_argument:
        remedy = "A Python float is a float64: pass np.float32(...) instead."
    else:
        remedy = "Python's numbers have 64 bits: put float32(...) around it."
    return (
        f"Float32 data is computed in float64, and that starts with {cause}: {count:,} FP64 instructions follow, "
        f"which many GPUs run up to 64 times slower.{also} {remedy}"
    )
