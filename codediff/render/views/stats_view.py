"""Statistics of one kernel, or of several side by side."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from codediff.analysis.accesses import Access, merged
from codediff.analysis.prediction.limit import CAUSES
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
    Target,
    Title,
    change,
    duration,
    line_number,
    number,
    place,
    source_label,
)
from codediff.render.views.limit_view import bars, predicted_time

_BAR_WIDTH = 12
_NEARLY_ALL = 0.95  # of the lanes


def origin(figures: Figures) -> str:
    return str(Origin(figures.arch, figures.route, figures.tool, figures.notes))


def single(figures: Figures, target: Target | None = None) -> Iterator[Block]:
    yield Title(figures.kernel, origin(figures))
    rows = [(label, number(value, unit)) for label, unit, (value,) in headlines([figures])]
    half = (len(rows) + 1) // 2
    yield Table(
        (), [(*a, "  ", *b) for a, b in zip(rows[:half], [*rows[half:], ("", "")], strict=False)], "lrllr"
    )
    yield from _occupancy(figures)
    yield from bars(figures.limit)
    if figures.findings:
        yield Section("Findings", [Findings(figures.findings, target)])
    if figures.lines and any(line.source for line in figures.lines):
        yield Section("By source line", [_by_line(figures)])
    yield from _loops(figures)
    yield from _accesses(figures)
    yield from _pressure([figures], [figures.kernel])
    if figures.mix and figures.opcodes:
        rows = [("By class", _counted(figures.mix)), ("By opcode", _counted(figures.opcodes))]
        for kind, by_space in (("loads", figures.load_widths), ("stores", figures.store_widths)):
            for space, widths in (by_space or {}).items():
                counts = ", ".join(f"{count:,} of {bits} bits" for bits, count in widths.items())
                rows.append((f"{space.capitalize()} {kind}", counts))
        if figures.bulk_copies:
            rows.append(("Bulk copies", number(figures.bulk_copies)))
        if figures.tensor_shapes:
            rows.append(
                ("Tensor cores", ", ".join(f"{n:,} of {shape}" for shape, n in figures.tensor_shapes.items()))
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


def several(sides: Sequence[Figures], targets: Sequence[Target | None]) -> Iterator[Block]:
    """Two kernels in one table, with the change from the first to the second."""
    names = [f"{position}: {side.kernel}" for position, side in enumerate(sides, 1)]
    yield from (Title(name, origin(side)) for name, side in zip(names, sides, strict=True))
    rows = headlines(sides)
    for kind in dict.fromkeys(kind for side in sides for kind in side.mix or ()):
        rows.append(
            (f"· {kind} instructions", "", [side.mix.get(kind, 0) if side.mix else None for side in sides])
        )
    counts = [_detailed_counts(side) for side in sides]
    for label in dict.fromkeys(label for own in counts for label in own):
        values = [
            None if side.widths is None else own.get(label, 0)
            for side, own in zip(sides, counts, strict=True)
        ]
        rows.append((f"· {label}", "", list(values)))
    cells = [
        (label, *(number(v, unit) for v in values), change(values[0], values[-1], unit))
        for label, unit, values in rows
    ]
    if any(limits := [side.limit for side in sides]):
        cells.append(("Predicted time", *map(predicted_time, limits), ""))
        cells.append(("Limited by", *(CAUSES[limit.by] if limit else number(None) for limit in limits), ""))
    yield Table(("", *names, "Change"), cells, "lr")
    for name, side, target in zip(names, sides, targets, strict=True):
        if side.findings:
            yield Section(f"Findings in {name}", [Findings(side.findings, target)])
    yield from _pressure(sides, names)
    for name, side in zip(names, sides, strict=True):
        if any(line.source for line in side.lines):
            yield Section(f"By source line, in {name}", [_by_line(side)], open=False)
        for section in (*_loops(side), *_accesses(side)):
            yield Section(f"{section.title}, in {name}", section.blocks, open=False)


def routes(
    sides: Sequence[Figures], times: Mapping[str, float], skipped: Mapping[str, str], target: Target | None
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
            *([duration(times.get(side.route or ""))] if times else []),
        )
        for side in sides
    ]
    yield Table((*headers, "Time") if times else headers, rows, "lllr")
    yield from (Note(f"{side.route}: {'; '.join(side.notes)}") for side in sides if side.notes)
    yield from (Note(f"{route}: {reason}") for route, reason in skipped.items())
    costs = [finding for side in sides for finding in side.findings if finding.kind == "relocatable"]
    if costs:
        yield Section("Findings", [Findings(costs[:1], target)])


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _occupancy(figures: Figures) -> Iterator[Block]:
    filled = figures.occupancy
    if filled and filled.blocks is not None:
        if any(finding.kind == "small_grid" for finding in figures.findings):
            yield Note(
                "Occupancy is what a multiprocessor could hold. This grid does not keep them all that full."
            )
        step = f" One more block fits at {filled.next_registers} registers." if filled.next_registers else ""
        yield Note(
            f"At {filled.block} threads, {filled.blocks} block{'' if filled.blocks == 1 else 's'} ({filled.warps} "
            f"warps) fit a multiprocessor, limited by {filled.limit}.{step}"
        )
    elif filled:
        yield Note(f"{filled.warps} waves fit each SIMD unit{', limited by LDS' if filled.limit else ''}.")
    elif figures.registers and (figures.arch or "").startswith("sm_"):
        yield Note("For occupancy, give a launch, as in kernel[grid, block](...), or block=256.")


def _by_line(figures: Figures) -> Table:
    most = max((line.live_registers or 0 for line in figures.lines), default=0)
    has_lanes = any((line.active_lanes or 1) < _NEARLY_ALL for line in figures.lines)
    executed = sum(line.executed for line in figures.lines)
    several_files = len({line.source.file for line in figures.lines if line.source}) > 1
    rows = []
    for line in figures.lines:
        where = "" if line.source is None else (place if several_files else line_number)(line.source)
        share = line.executed / executed if executed else 0
        counts = (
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
                f"{line.instructions:,}" if line.instructions else "",
                f"{share:.0%}" if share >= 0.005 else "",
                *([f"{line.active_lanes:.0%}" if line.active_lanes else ""] if has_lanes else []),
                *(f"{n:,}" if n else "" for n in counts),
                *peak,
            )
        )
    headers = (
        "Line",
        "Source",
        "Instr.",
        "Of a run",
        *(["Lanes"] if has_lanes else []),
        "FP64",
        "Local",
        "Global",
        "Shared",
        *(("Live", "registers") if most else ()),
    )
    return Table(headers, rows, "rcrrrrrrr" + "r" * has_lanes + "d")


def _loops(figures: Figures) -> Iterator[Section]:
    rows = [
        (
            "  " * (loop.depth - 1) + source_label(loop.source),
            str(loop.depth),
            number(loop.instructions),
            f"{loop.unrolled}{' (remainder)' if loop.is_remainder else ''}",
            number(loop.trips),
        )
        for loop in figures.loops
    ]
    if rows:
        headers = ("Loop", "Depth", "Instructions a trip", "Iterations a trip", "Trips")
        yield Section("Loops", [Table(headers, rows, "cr")])


def _access_label(access: Access) -> str:
    verb = "atomic" if access.collisions else "store" if access.store else "load"
    meeting = f", {access.collisions:.3g} lanes on one address" if (access.collisions or 0) >= 2 else ""
    return " ".join(filter(None, (access.space, verb, access.array))) + meeting


def _accesses(figures: Figures) -> Iterator[Section]:
    rows = [
        (
            source_label(access.source),
            _access_label(access),
            *map(number, (access.bits, access.cost, access.ideal, access.ratio)),
        )
        for access in merged(figures.accesses)
    ]
    if any(access.ratio for access in figures.accesses):
        headers = ("Line", "Access", "Bits", "Sectors or passes", "Ideal", "Ratio")
        yield Section("Memory accesses, for one request of a warp", [Table(headers, rows, "clr")])
    elif rows:
        hint = (
            "For their sectors and bank conflicts, give a launch and arrays, as in kernel[grid, block](x, y)."
        )
        if any(finding.kind == "debug_build" for finding in figures.findings):
            hint = "A debug build passes its addresses through memory, so its accesses cannot be followed."
        yield Section("Memory accesses", [Note(hint)], open=False)


def _detailed_counts(figures: Figures) -> dict[str, int]:
    counts = {
        f"{space} {kind} of {bits} bits": count
        for kind, widths in (("loads", figures.load_widths), ("stores", figures.store_widths))
        for space, own in (widths or {}).items()
        for bits, count in own.items()
    }
    bulk = {"bulk copies": figures.bulk_copies} if figures.bulk_copies else {}
    return counts | bulk | (figures.tensor_shapes or {})


def _pressure(sides: Sequence[Figures], names: Sequence[str]) -> Iterator[Block]:
    series = [(name, side.pressure) for name, side in zip(names, sides, strict=True) if side.pressure]
    if series:
        description = (
            f"Live registers at each instruction; the peak is {max(max(live) for _, live in series)}."
        )
        yield Section("Register pressure", [Chart(functools.partial(charts.pressure, series), description)])
