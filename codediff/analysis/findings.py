"""What in a kernel deserves its author's attention. A false alarm costs more than a miss."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from codediff.analysis import dataflow
from codediff.analysis import occupancy as hardware
from codediff.analysis.evidence import Evidence
from codediff.analysis.occupancy import Occupancy
from codediff.dialects.registry import dialect
from codediff.ir import ptx
from codediff.model.code import Document, Line, Source
from codediff.model.geometry import MAX_GRID
from codediff.toolchain.symbols import short_name

_FEW_REGISTERS = 4
_FEW_BYTES = 1024
_MOST_OF_A_KIND = 3


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str  # the evidence, then a fix to try
    source: Source | None = None


def find(evidence: Evidence, occupancy: Occupancy | None) -> tuple[Finding, ...]:
    """Worst first."""
    arrays = _local_array_lines(evidence)
    return (
        *_launch(evidence, occupancy),
        *_launch_shape(evidence),
        *_spill(evidence, arrays),
        *_relocatable(evidence),
        *_fp64(evidence),
        *_local_array(evidence, arrays),
        *_slow_division(evidence),
        *_ignored_option(evidence),
        *_occupancy(evidence, occupancy),
    )


def _lines(document: Document | None, *opcodes: str) -> list[Line]:
    lines = document.lines if document else ()
    return [
        line for line in lines if line.instruction and (not opcodes or line.instruction.opcode in opcodes)
    ]


def _first_source(evidence: Evidence) -> Source | None:
    return next((line.source for line in _lines(evidence.machine or evidence.ptx) if line.source), None)


def _busiest(lines: Iterable[Line]) -> list[tuple[Source | None, int]]:
    counts = Counter(line.source for line in lines)
    return [item for item in counts.most_common() if item[0] or len(counts) == 1][:_MOST_OF_A_KIND]


def _launch(evidence: Evidence, occupancy: Occupancy | None) -> Iterator[Finding]:
    threads, registers, arch = evidence.threads or 0, evidence.resources.registers, evidence.origin.arch or ""
    if threads > min(evidence.block_bound or hardware.MAX_THREADS, hardware.MAX_THREADS):
        limit = (
            f"its launch bounds allow {evidence.block_bound}" if evidence.block_bound else "the most is 1,024"
        )
        problem = f"{limit}. Use a smaller block"
    elif occupancy and occupancy.blocks == 0 and occupancy.limit == "registers":
        problem = (
            f"at {registers} registers each, they do not fit the multiprocessor's 65,536. Use a smaller "
            f"block, or max_registers={occupancy.next_registers}"
        )
    elif occupancy and occupancy.blocks == 0:
        allowed = hardware.shared_for(arch, 1)
        problem = (
            f"it takes {evidence.shared:,} bytes of shared memory, and {arch} allows {allowed:,}. Use less"
        )
    else:
        return
    yield Finding(
        "launch", f"A block of {threads:,} threads cannot launch: {problem}.", _first_source(evidence)
    )


def _launch_shape(evidence: Evidence) -> Iterator[Finding]:
    if launch := evidence.launch:
        axes = [("block", "z", launch.block[2], hardware.MAX_BLOCK_Z)]
        axes += [("grid", *axis) for axis in zip("xyz", launch.grid, MAX_GRID, strict=True)]
        for name, axis, size, limit in axes:
            if size > limit:
                problem = f"The {name}'s {axis} size of {size:,} cannot launch: the most is {limit:,}."
                yield Finding("launch", f"{problem} Spread it over other axes.", _first_source(evidence))


def _spill(evidence: Evidence, arrays: list[Line]) -> Iterator[Finding]:
    resources, free = evidence.resources, evidence.uncapped
    if not resources.spills:
        return
    cause = (
        f"Your cap of {evidence.cap} registers" if evidence.cap else "Your launch bounds' cap on registers"
    )
    if free and not free.spills:
        advice = f"{cause} causes it: with {free.registers} registers it does not spill. Raise the cap, or try %cuda_tune."
    elif free or (resources.registers or 0) >= hardware.MAX_REGISTERS - 1:
        advice = "Even 255 registers, the most there are, do not end it. Keep fewer values alive at once."
    elif evidence.origin.route != "ptxas" and _lines(evidence.machine, "CALL") and evidence.whole:
        advice = "A function that is compiled separately saves its caller's registers. Let it be inlined."
    else:
        advice = (
            f"ptxas chose this at {resources.registers} registers. Try a higher max_registers, or %cuda_tune."
        )
    in_arrays = {line.source for line in arrays}
    traffic = _lines(evidence.machine, "STL", "LDL")
    places = _busiest([line for line in traffic if line.source not in in_arrays] or traffic)
    yield Finding(
        "spill",
        f"Registers spill to local memory: {resources.spill_stores} bytes of stores and "
        f"{resources.spill_loads} of "
        f"loads{', most of all on this line' if places and places[0][0] else ''}. {advice}",
        places[0][0] if places else None,
    )


def _relocatable(evidence: Evidence) -> Iterator[Finding]:
    built, whole = evidence.resources, evidence.whole
    if whole is None or built.registers is None or whole.registers is None:
        return
    if (built.spills or 0) > (whole.spills or 0) or built.registers > whole.registers + _FEW_REGISTERS:
        calls = _lines(evidence.machine, "CALL")
        yield Finding(
            "relocatable",
            f"Separate compilation costs here: {built.registers} registers and {built.spill_stores or 0} "
            f"bytes of spill stores, against {whole.registers} and {whole.spill_stores} for the same PTX as "
            "a whole program. Load the PTX as a module, not through a linker; or turn on link-time "
            "optimisation.",
            calls[0].source if calls else None,
        )


def _fp64(evidence: Evidence) -> Iterator[Finding]:
    """Float64 arithmetic on values widened from float32. The slow path of `sin` widens none."""
    machine = evidence.machine
    widenings = [
        line
        for line in _lines(machine, "F2F")
        if line.instruction and line.instruction.modifiers[:2] == ("F64", "F32")
    ]
    if not widenings or machine is None or _has_float64_data(evidence):
        return
    graph = dataflow.build(machine.lines, dialect("sass"))
    widened = {index for index, line in enumerate(machine.lines) if "F2F.F64.F32" in line.text}
    arithmetic = [
        line
        for line, inputs in zip(machine.lines, graph.inputs, strict=True)
        if line.instruction
        and (line.instruction.kind == "fp64" or any("64H" in part for part in line.instruction.modifiers))
        and any(value // dataflow.PARTS in widened for found in inputs for value in found)
        and not (line.source and re.search(r"\b(float64|double)\b", line.source.text))  # it is meant
    ]
    totals = Counter(line.source for line in _lines(machine) if is_fp64(line))
    for source, _ in _busiest(arithmetic):
        yield Finding(
            "fp64",
            f"Float32 data is computed in float64: {totals[source]} FP64 instructions, which many GPUs run "
            "up to 64 times slower. A plain 0.1 or 0.0, a Python float argument or a 64-bit integer widens "
            "it. Write float32(0.1), or 0.1f in C++.",
            source,
        )


def is_fp64(line: Line) -> bool:
    return line.instruction is not None and (
        line.instruction.kind == "fp64" or "F64" in line.instruction.modifiers
    )


def _has_float64_data(evidence: Evidence) -> bool:
    if evidence.data_types or evidence.ptx is None:
        return evidence.ptx is None or bool(evidence.data_types & {"float64", "complex128"})
    accesses = (
        line.instruction for line in _lines(evidence.ptx, "ld", "st", "atom", "red") if line.instruction
    )
    return any(
        access.kind in ("global", "generic", "atomic") and access.modifiers[-1] in ("f64", "b64")
        for access in accesses
    )


def _local_array_lines(evidence: Evidence) -> list[Line]:
    """PTX accesses to local memory, but for those of `print` and of the trigonometric slow paths."""
    lines = _lines(evidence.ptx)
    library = {
        line.source
        for line in lines
        if re.search(r"i2opi|call.*(vprintf|__internal_|__assertfail)", line.text)
    }
    return [
        line
        for line in lines
        if line.instruction
        and line.instruction.kind == "local"
        and line.source not in library
        and "__internal_" not in (line.function or "")
    ]


def _local_array(evidence: Evidence, accesses: list[Line]) -> Iterator[Finding]:
    loads = [line for line in accesses if line.instruction and line.instruction.opcode == "ld"]
    debug = evidence.ptx and ptx.is_debug(evidence.ptx.code.text)
    if loads and evidence.resources.stack and _lines(evidence.machine, "LDL") and not debug:
        yield Finding(
            "local_array",
            f"A local array lives in memory, in a stack frame of {evidence.resources.stack:,} bytes; that "
            "is not a spill. An index that is unknown at compile time keeps it out of registers. Index it "
            "with constants or in short fixed loops, or use shared memory.",
            _busiest(loads)[0][0] if _busiest(loads) else None,
        )


def _slow_division(evidence: Evidence) -> Iterator[Finding]:
    """ptxas turns division by a constant into a multiplication, and the rest into a call."""
    lines = _lines(evidence.machine)
    slow, source = [], None
    for line in lines:
        source = line.source or source  # the call itself may have lost its line to the test before it
        if re.match(r"\s*(@\S+ )?CALL.*(div|rem)_[su]64", line.text) and not _only_counts_steps(source):
            slow.append(line._replace(source=source))
    for place, _ in _busiest(slow):
        yield Finding(
            "slow_division",
            "64-bit integer division or modulo calls a routine of dozens of instructions. "
            "Divide by a constant, or make both operands unsigned 32-bit integers.",
            place,
        )


def _only_counts_steps(source: Source | None) -> bool:
    """A grid-stride loop divides once, inside `range`, to find its length."""
    code = source.text.partition("#")[0] if source else ""
    return "range(" in code and not re.search(r"[/%]|divmod", code)


def _ignored_option(evidence: Evidence) -> Iterator[Finding]:
    cap, registers = evidence.cap, evidence.resources.registers
    warnings = [
        re.sub(r"_Z\w+", lambda symbol: short_name(symbol[0]), text) for text in evidence.resources.warnings
    ]
    if cap and cap < hardware.MIN_REGISTERS:
        warnings = [text for text in warnings if "register" not in text]
        problem = f"ptxas raised your cap of {cap} registers to {hardware.MIN_REGISTERS}, its lowest. Ask for that or more."
        yield Finding("ignored_option", problem, _first_source(evidence))
    elif cap and registers and registers > cap:
        reason = (
            "launch bounds override it. Drop one of the two"
            if evidence.block_bound
            else ("a directive in the PTX, or a function that is compiled separately, overrides it")
        )
        problem = f"Your cap of {cap} registers has no effect, and the kernel takes {registers}: {reason}."
        yield Finding("ignored_option", problem, _first_source(evidence))
    for text in warnings[:_MOST_OF_A_KIND]:
        yield Finding("ignored_option", f"ptxas warns: {text.rstrip('.')}. Check that option or directive.")


def _occupancy(evidence: Evidence, now: Occupancy | None) -> Iterator[Finding]:
    registers, arch = evidence.resources.registers, evidence.origin.arch
    if not (now and now.blocks and now.block and registers and arch):
        return
    shared = evidence.shared
    if (
        now.next_registers
        and registers - now.next_registers <= _FEW_REGISTERS
        and not evidence.resources.spills
    ):
        better = hardware.occupancy(arch, now.next_registers, shared, now.block)
        excess = f"{registers} registers is {registers - now.next_registers} over a step"
        fix = f"Try max_registers={now.next_registers}, and time it."
    elif now.limit == "shared memory" and shared - (room := hardware.shared_for(arch, now.blocks + 1)) <= min(
        _FEW_BYTES, shared // 20
    ):
        better = hardware.occupancy(arch, registers, room, now.block)
        excess, fix = (
            f"{shared:,} bytes of shared memory is {shared - room:,} over a step",
            f"Try {room:,} or fewer.",
        )
    else:
        return
    if better and better.ratio > now.ratio:
        message = (
            f"{excess}: without that, occupancy would rise from {now.ratio:.0%} to {better.ratio:.0%}. {fix}"
        )
        yield Finding("occupancy", message, _peak_source(evidence))


def _peak_source(evidence: Evidence) -> Source | None:
    """Where the most registers are live."""
    lines = [line for line in _lines(evidence.machine) if line.source and line.instruction]
    peak = max(lines, key=lambda line: evidence.live.get(line.instruction.address, 0), default=None)  # type: ignore[union-attr,arg-type]
    return peak.source if peak else None
