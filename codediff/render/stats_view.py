"""Statistics of one kernel, or of several side by side."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from codediff.analysis.statistics import Figures, headlines
from codediff.model.code import Origin
from codediff.render import charts
from codediff.render.blocks import (
    NO_SOURCE,
    Block,
    Chart,
    Findings,
    Note,
    Section,
    Table,
    Title,
    change,
    duration,
    number,
    place,
)

_BAR_WIDTH = 12


def origin(figures: Figures) -> str:
    return str(Origin(figures.arch, figures.route, figures.tool, figures.notes))


def single(figures: Figures) -> Iterator[Block]:
    yield Title(figures.kernel, origin(figures))
    rows = [(label, number(value, unit)) for label, unit, (value,) in headlines([figures])]
    half = (len(rows) + 1) // 2
    yield Table(
        (), [(*a, "  ", *b) for a, b in zip(rows[:half], [*rows[half:], ("", "")], strict=False)], "lrllr"
    )
    yield from _occupancy(figures)
    if figures.findings:
        yield Section("Findings", [Findings(figures.findings)])
    if figures.lines and any(line.source for line in figures.lines):
        yield Section("By source line", [_by_line(figures)])
    yield from _pressure([figures], [figures.kernel])
    if figures.mix and figures.opcodes:
        rows = [("By class", _counted(figures.mix)), ("By opcode", _counted(figures.opcodes))]
        for space, widths in (figures.widths or {}).items():
            rows.append(
                (
                    f"{space.capitalize()} accesses",
                    ", ".join(f"{n:,} of {bits} bits" for bits, n in widths.items()),
                )
            )
        yield Section("Instructions", [Table((), rows, "l")])
    if len(figures.functions) > 1:
        headers = ("Function", "Instructions", "Stack", "Spill stores", "Spill loads")
        cells = [
            (
                f.name,
                number(f.instructions),
                *(number(v, "B") for v in (f.stack, f.spill_stores, f.spill_loads)),
            )
            for f in figures.functions
        ]
        yield Section("Functions", [Table(headers, cells, "cr")], open=False)
    if figures.ptx:
        usage, tables = figures.ptx, ("declared", "loads", "stores")
        spaces = [space for space in usage["bytes"] if any(usage[table][space] for table in tables)]
        cells = [
            (space, number(usage["bytes"][space], "B"), *(_counted(usage[t][space]) for t in tables))
            for space in spaces
        ]
        yield Section("PTX", [Table(("Space", "Size", "Declared", "Loads", "Stores"), cells, "lrl")])


def several(sides: Sequence[Figures]) -> Iterator[Block]:
    """Two kernels in one table, with the change from the first to the second."""
    names = [f"{position}: {side.kernel}" for position, side in enumerate(sides, 1)]
    yield from (Title(name, origin(side)) for name, side in zip(names, sides, strict=True))
    rows = headlines(sides)
    for kind in dict.fromkeys(kind for side in sides for kind in side.mix or ()):
        rows.append(
            (f"· {kind} instructions", "", [side.mix.get(kind, 0) if side.mix else None for side in sides])
        )
    cells = [
        (label, *(number(v, unit) for v in values), change(values[0], values[-1], unit))
        for label, unit, values in rows
    ]
    yield Table(("", *names, "Change"), cells, "lr")
    for name, side in zip(names, sides, strict=True):
        if side.findings:
            yield Section(f"Findings in {name}", [Findings(side.findings)])
    yield from _pressure(sides, names)
    for name, side in zip(names, sides, strict=True):
        if any(line.source for line in side.lines):
            yield Section(f"By source line, in {name}", [_by_line(side)], open=False)


def routes(
    sides: Sequence[Figures], times: Mapping[str, float], skipped: Mapping[str, str]
) -> Iterator[Block]:
    yield Title(sides[0].kernel)
    headers = (
        "Route",
        "Arch",
        "Tool",
        "Registers",
        "Spill stores",
        "Spill loads",
        "Stack",
        "Calls",
        "Instructions",
    )
    rows = [
        (
            side.route or "",
            side.arch or "",
            side.tool or "",
            number(side.registers),
            *(number(size, "B") for size in (side.spill_stores, side.spill_loads, side.stack)),
            number(side.calls),
            number(side.instructions),
            *[duration(times.get(side.route or ""))] * bool(times),
        )
        for side in sides
    ]
    yield Table((*headers, *["Time"] * bool(times)), rows, "lllr")
    yield from (Note(f"{side.route}: {'; '.join(side.notes)}") for side in sides if side.notes)
    yield from (Note(f"{route}: {reason}") for route, reason in skipped.items())
    costs = [finding for side in sides for finding in side.findings if finding.kind == "relocatable"]
    if costs:
        yield Section("Findings", [Findings(costs[:1])])


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _occupancy(figures: Figures) -> Iterator[Block]:
    filled = figures.occupancy
    if filled and filled.blocks is not None:
        step = f" One more block fits at {filled.next_registers} registers." if filled.next_registers else ""
        yield Note(
            f"At {filled.block} threads, {filled.blocks} block{'s' * (filled.blocks != 1)} ({filled.warps} "
            f"warps) fit a multiprocessor, limited by {filled.limit}.{step}"
        )
    elif filled:
        yield Note(f"{filled.warps} waves fit each SIMD unit{', limited by LDS' * bool(filled.limit)}.")
    elif figures.registers and (figures.arch or "").startswith("sm_"):
        yield Note("For occupancy, give a launch, as in kernel[grid, block](...), or block=256.")


def _by_line(figures: Figures) -> Table:
    most = max((line.live_registers or 0 for line in figures.lines), default=0)
    several_files = len({line.source.file for line in figures.lines if line.source}) > 1
    rows = []
    for line in figures.lines:
        where = "" if line.source is None else place(line.source) if several_files else str(line.source.line)
        counts = (
            line.instructions,
            line.fp64,
            line.local_accesses,
            line.global_accesses,
            line.shared_accesses,
        )
        live = line.live_registers or 0
        peak = (str(live or ""), "▇" * -(-live * _BAR_WIDTH // most)) if most else ()
        rows.append(
            (
                where,
                line.source.text if line.source else NO_SOURCE,
                *(f"{n:,}" if n else "" for n in counts),
                *peak,
            )
        )
    headers = (
        "Line",
        "Source",
        "Instr.",
        "FP64",
        "Local",
        "Global",
        "Shared",
        *("Live", "registers") * bool(most),
    )
    return Table(headers, rows, "rcrrrrrrd")


def _pressure(sides: Sequence[Figures], names: Sequence[str]) -> Iterator[Block]:
    series = [(name, side.pressure) for name, side in zip(names, sides, strict=True) if side.pressure]
    if series:
        description = (
            f"Live registers at each instruction; the peak is {max(max(live) for _, live in series)}."
        )
        yield Section("Register pressure", [Chart(functools.partial(charts.pressure, series), description)])
