"""The hardware's counters for one or two kernels."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from codediff.analysis.counters import Counters
from codediff.render import charts
from codediff.render.blocks import Block, Chart, Findings, Note, Section, Table, change, number, source_label

# (attribute, label, unit, scale)
_ROWS = (
    ("duration", "Duration", "µs", 1e6),
    ("dram_bytes", "DRAM traffic", "MB", 1e-6),
    ("bandwidth", "DRAM bandwidth", "GB/s", 1e-9),
    ("bandwidth_share", "Share of peak bandwidth", "%", 1),
    ("memory_share", "Busiest memory unit, share of peak", "%", 1),
    ("compute_share", "Compute, share of peak", "%", 1),
    ("l1_hit_rate", "L1 hit rate", "%", 1),
    ("l2_hit_rate", "L2 hit rate", "%", 1),
    ("sectors_per_load", "Sectors per global load", "", 1),
    ("sectors_per_store", "Sectors per global store", "", 1),
    ("bank_conflicts", "Shared-memory bank conflicts", "", 1),
    ("local_bytes", "Local-memory traffic", "MB", 1e-6),
    ("achieved_occupancy", "Achieved occupancy", "%", 1),
    ("theoretical_occupancy", "Theoretical occupancy", "%", 1),
)
_VERDICTS = {
    "memory": "is bound by memory: move fewer bytes, or move them in better patterns",
    "compute": "is bound by compute: do less arithmetic, or cheaper",
    "latency": "is bound by latency: no unit is busy, so give the GPU more independent work",
}
_STALLS = {
    "long_scoreboard": "global or local memory",
    "short_scoreboard": "shared memory or a special function",
    "mio_throttle": "the shared-memory queue",
    "lg_throttle": "the global-memory queue",
    "math_pipe_throttle": "a busy arithmetic unit",
    "barrier": "a barrier",
    "wait": "an earlier instruction",
    "not_selected": "their turn",
    "no_instruction": "instructions to be fetched",
    "drain": "their stores, at exit",
    "branch_resolving": "a branch's target",
    "membar": "a memory fence",
    "imc": "constant memory",
    "imc_miss": "constant memory",
    "tex_throttle": "the texture queue",
}
_SHOWN_SHARE = 1  # percent of the waiting, from which a line is listed


def view(sides: Sequence[Counters]) -> Iterator[Block]:
    names = [
        f"{position}: {side.kernel}" if len(sides) > 1 else side.kernel
        for position, side in enumerate(sides, 1)
    ]
    for name, side in zip(names, sides, strict=True):
        waits = _reasons(side.stalls)
        yield Note(f"{name} {_VERDICTS[side.verdict]}.{f' Its warps wait for {waits}.' if waits else ''}")
        if side.findings:
            yield Findings(side.findings)
    rows = []
    for attribute, label, unit, scale in _ROWS:
        values = [None if (value := getattr(side, attribute)) is None else value * scale for side in sides]
        rows.append(
            (
                label,
                *(number(value, unit) for value in values),
                *([change(values[0], values[-1], unit)] if sides[1:] else []),
            )
        )
    yield Table(("", *names, "Change") if sides[1:] else ("", *names), rows, "lr")
    for name, side in zip(names, sides, strict=True):
        cells = [
            (source_label(line.source), f"{line.share:.0f}%", _reasons(line.reasons))
            for line in side.line_stalls
            if line.share >= _SHOWN_SHARE
        ]
        if cells:
            yield Section(
                f"Where the warps of {name} wait", [Table(("Line", "Of all waiting", "For"), cells, "crl")]
            )
    if roofs := [(name, side.roofline) for name, side in zip(names, sides, strict=True) if side.roofline]:
        points = [(f"{name} ({roof.precision})", roof.intensity, roof.rate) for name, roof in roofs]
        draw = functools.partial(
            charts.roofline, points, roofs[0][1].peak_bandwidth, max(r.peak_rate for _, r in roofs)
        )
        yield Section(
            "Roofline",
            [Chart(draw, "Operations per second against operations per byte, under the GPU's limits.")],
        )


def _reasons(shares: Mapping[str, float]) -> str:
    return ", ".join(f"{_STALLS.get(reason, reason)} ({share:.0f}%)" for reason, share in shares.items())
