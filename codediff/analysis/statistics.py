"""A kernel's figures, and how they differ from another's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from codediff.analysis import widths
from codediff.analysis.accesses import Access
from codediff.analysis.evidence import Evidence
from codediff.analysis.execution import Execution
from codediff.analysis.findings import Finding, find
from codediff.analysis.loops import Loop
from codediff.analysis.occupancy import Occupancy
from codediff.analysis.prediction.limit import Limit, limit_of
from codediff.analysis.prediction.pipes import is_fp64
from codediff.analysis.ptx_usage import ptx_usage
from codediff.analysis.source_listing import source_listing
from codediff.model.code import Delta, Document, Instruction, Line, Source
from codediff.toolchain.symbols import short_name

_RESOURCES = ("registers", "spill_stores", "spill_loads", "stack", "shared", "constant")
_CALLS = ("CALL", "CAL", "JCAL", "call", "callq", "bl", "blr", "s_swappc_b64")


@dataclass(frozen=True)
class FunctionFigures:
    name: str
    instructions: int | None
    stack: int | None = None
    spill_stores: int | None = None
    spill_loads: int | None = None


@dataclass(frozen=True)
class LineFigures:
    """What one source line compiled to. `source` is None for the instructions that belong to no line."""

    source: Source | None
    instructions: int = 0
    fp64: int = 0
    local_accesses: int = 0
    global_accesses: int = 0
    shared_accesses: int = 0
    live_registers: int | None = None  # at its peak
    executed: float = 0  # instructions that a warp runs, estimated from the loops; none of a slow path
    active_lanes: float | None = None  # the share of a warp's lanes at work


@dataclass(frozen=True, repr=False)
class Figures:
    """Sizes are in bytes. What the input cannot tell is None."""

    kernel: str
    arch: str | None = None
    route: str | None = None
    tool: str | None = None
    notes: tuple[str, ...] = ()
    registers: int | None = None
    spill_stores: int | None = None
    spill_loads: int | None = None
    stack: int | None = None
    shared: int | None = None
    constant: int | None = None
    instructions: int | None = None
    opcodes: dict[str, int] | None = None
    mix: dict[str, int] | None = None  # instructions by kind
    widths: dict[str, dict[str, int]] | None = None  # widths[space][bits] accesses
    barriers: int | None = None
    calls: int | None = None
    functions: tuple[FunctionFigures, ...] = ()
    occupancy: Occupancy | None = None
    ptx: dict[str, Any] | None = None
    findings: list[Finding] = field(default_factory=list)
    lines: tuple[LineFigures, ...] = ()
    pressure: tuple[int, ...] = ()  # live registers at each instruction of the kernel
    # AMD GPUs
    vgprs: int | None = None
    agprs: int | None = None
    sgprs: int | None = None
    vgpr_spills: int | None = None
    sgpr_spills: int | None = None
    scratch: int | None = None
    lds: int | None = None
    # CPUs
    vector_width: int | None = None  # bits
    # Last, so that the fields above keep their positions.
    shared_dynamic: int | None = None  # what the launch asks for; `shared` is static
    global_sectors: int | None = None  # predicted for the whole launch
    shared_passes: int | None = None
    warp_syncs: int | None = None
    load_widths: dict[str, dict[str, int]] | None = None  # as `widths`, which is their sum
    store_widths: dict[str, dict[str, int]] | None = None
    bulk_copies: int | None = None  # by the tensor memory accelerator, which have no width
    tensor_shapes: dict[str, int] | None = None  # tensor-core instructions by shape and type
    loops: tuple[Loop, ...] = ()
    accesses: tuple[Access, ...] = ()
    limit: Limit | None = None
    active_lanes: float | None = None  # over all instructions that a warp runs


# (attribute, label, unit)
HEADLINES = (
    ("registers", "Registers", ""),
    ("vgprs", "VGPRs", ""),
    ("agprs", "AGPRs", ""),
    ("sgprs", "SGPRs", ""),
    ("vgpr_spills", "VGPR spills", ""),
    ("sgpr_spills", "SGPR spills", ""),
    ("scratch", "Scratch", "B"),
    ("lds", "LDS", "B"),
    ("vector_width", "Vector width", "bits"),
    ("spill_stores", "Spill stores", "B"),
    ("spill_loads", "Spill loads", "B"),
    ("stack", "Stack", "B"),
    ("shared", "Shared memory", "B"),
    ("shared_dynamic", "Dynamic shared memory", "B"),
    ("constant", "Constant memory", "B"),
    ("instructions", "Instructions", ""),
    ("barriers", "Barriers", ""),
    ("warp_syncs", "Warp syncs", ""),
    ("calls", "Calls", ""),
    ("global_sectors", "Global sectors", ""),
    ("shared_passes", "Shared-memory passes", ""),
)
_PREDICTED = ("Global sectors", "Shared-memory passes")
_NOISE = 0.03  # by which two predictions may differ, because they rest on samples


def headline_figures(evidence: Evidence) -> Figures:
    """The figures that take one pass over the code."""
    origin, resources = evidence.origin, evidence.resources
    figures = Figures(evidence.name, origin.arch, origin.route, origin.tool, origin.notes)
    known: dict[str, Any] = {name: getattr(resources, name) for name in _RESOURCES}
    known |= {
        name: value for name, value in evidence.stated.items() if value is not None and hasattr(figures, name)
    }
    known["occupancy"] = evidence.occupancy()
    if evidence.launch and evidence.is_cuda:
        known["shared_dynamic"] = evidence.launch.shared
    # `cuobjdump -res-usage` gives figures and no code.
    if evidence.machine and (counted := [instruction for _, instruction in instructions(evidence.machine)]):
        mix, opcodes = Counter([i.kind for i in counted]), Counter([i.opcode for i in counted])
        known |= {
            "instructions": len(counted),
            "opcodes": dict(opcodes.most_common()),
            "mix": dict(mix.most_common()),
        }
        known |= {"barriers": mix["barrier"], "calls": sum(opcodes[name] for name in _CALLS)}
        if evidence.is_cuda:
            known["warp_syncs"] = opcodes["WARPSYNC"]
    return replace(figures, **known)


def with_traffic(figures: Figures, execution: Execution) -> Figures:
    """So that a change which saves instructions and adds bank conflicts does not pass for a gain."""
    return replace(
        figures, global_sectors=execution.traffic("global"), shared_passes=execution.traffic("shared")
    )


def measure(evidence: Evidence) -> Figures:
    machine, live, execution = evidence.machine, evidence.live, Execution(evidence)
    findings = find(execution)
    figures = replace(
        with_traffic(headline_figures(evidence), execution),
        ptx=ptx_usage(evidence.ptx) if evidence.ptx else None,
        findings=findings,
        functions=tuple(_functions(evidence)),
        accesses=tuple(execution.accesses),
        loops=tuple(execution.loops),
        limit=None if any(finding.kind == "launch" for finding in findings) else limit_of(execution),
        active_lanes=execution.mean_active_lanes,
    )
    if machine is None:
        return figures
    own, executed = _own_section(instructions(machine)), execution.executed(lambda instruction: True)
    lines = [
        replace(
            line,
            executed=round(executed[line.source], 1),
            active_lanes=execution.machine_lanes.get(line.source),
        )
        for line in by_line(machine, live)
    ]
    return replace(
        figures,
        **widths.of(machine),
        lines=tuple(_with_gaps(lines, machine)),
        pressure=tuple(live[i.address] for _, i in own if i.address is not None and i.address in live),
    )


def instructions(document: Document) -> list[tuple[Line, Instruction]]:
    return [
        (line, line.instruction)
        for line in document.lines
        if line.instruction and line.instruction.kind != "nop"
    ]


def _own_section(counted: list[tuple[Line, Instruction]]) -> list[tuple[Line, Instruction]]:
    """The kernel's instructions; a relocatable callee's addresses start again from zero."""
    restarts = (n for n, (_, instruction) in enumerate(counted) if n and instruction.address == 0)
    return counted[: next(restarts, len(counted))]


def by_line(document: Document, live: Mapping[int, int]) -> list[LineFigures]:
    counted = instructions(document)
    groups: dict[Source | None, list[tuple[Line, Instruction]]] = defaultdict(list)
    for pair in counted:
        groups[pair[0].source].append(pair)
    peaks: dict[Source | None, int] = {}
    for line, instruction in _own_section(counted) if live else ():
        if instruction.address is not None and instruction.address in live:
            peaks[line.source] = max(peaks.get(line.source, 0), live[instruction.address])
    figures = []
    for source, pairs in groups.items():
        kinds = Counter(instruction.kind for _, instruction in pairs)
        fp64 = sum(is_fp64(instruction) for _, instruction in pairs)
        figures.append(
            LineFigures(
                source, len(pairs), fp64, kinds["local"], kinds["global"], kinds["shared"], peaks.get(source)
            )
        )
    return figures


def _with_gaps(figures: list[LineFigures], document: Document) -> Iterator[LineFigures]:
    """These lines in the order of the source, with the lines in between."""
    found = {item.source: item for item in figures}
    for source in source_listing([item.source for item in figures if item.source], document):
        yield found.get(source) or LineFigures(source)
    if None in found and len(found) > 1:
        yield found[None]


def _functions(evidence: Evidence) -> Iterator[FunctionFigures]:
    sizes = (
        Counter(line.function for line, _ in instructions(evidence.machine))
        if evidence.machine
        else Counter()
    )
    logged = {short_name(function.name): function for function in evidence.resources.functions}
    for name in dict.fromkeys([*filter(None, sizes), *logged]):
        block = logged.get(name)
        details = (block.stack, block.spill_stores, block.spill_loads) if block else ()
        yield FunctionFigures(name, sizes.get(name), *details)


def headlines(sides: Sequence[Figures]) -> list[tuple[str, str, list[float | None]]]:
    """(label, unit, a value for each side) for every figure that some side has."""
    rows = [(label, unit, [getattr(side, name) for side in sides]) for name, label, unit in HEADLINES]
    rows.append(
        ("Occupancy", "%", [side.occupancy and round(100 * side.occupancy.ratio, 1) for side in sides])
    )
    rows = [row for row in rows if row[0] not in _PREDICTED or any(row[2])]
    return [row for row in rows if any(value is not None for value in row[2])]


def changes(left: Figures, right: Figures) -> list[Delta]:
    """The headline figures that both sides have, and that differ."""
    rows = headlines([left, right])
    return [
        Delta(label, a, b, unit)
        for label, unit, (a, b) in rows
        if a is not None and b is not None and abs(a - b) > (_NOISE * a if label in _PREDICTED else 0)
    ]
