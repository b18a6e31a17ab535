"""Nsight Compute's counters as figures, a verdict and findings."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from codediff.analysis.findings.base import MOST_OF_A_KIND, WASTE, WASTED_SHARE, Finding
from codediff.analysis.warps.traffic import SECTOR
from codediff.model.code import Document, Line, Source
from codediff.model.errors import Error

_BUSY = 60.0  # percent of a unit's peak; with every unit under it, the kernel is waiting
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_STALL_COLUMN = re.compile(r"stall_(\w+)")
# The source page shortens the names that the metrics spell out.
_FULL_NAMES = {
    "long_sb": "long_scoreboard",
    "short_sb": "short_scoreboard",
    "lg": "lg_throttle",
    "mio": "mio_throttle",
    "tex": "tex_throttle",
    "math": "math_pipe_throttle",
    "no_inst": "no_instruction",
}
SECTORS, PASSES = "L2 Theoretical Sectors Global", "L1 Wavefronts Shared"


@dataclass(frozen=True)
class Roofline:
    precision: str
    intensity: float  # operations per DRAM byte
    rate: float  # operations per second
    peak_rate: float
    peak_bandwidth: float  # bytes per second


@dataclass(frozen=True)
class LineStalls:
    """Where warps were found waiting. A warp that waits for a load stands at the first use of its value."""

    source: Source | None
    share: float  # of all the kernel's waiting
    reasons: dict[str, float]  # the top ones, as shares of this line's


@dataclass(frozen=True)
class Counters:
    """Shares are percentages. A counter that this GPU lacks is None."""

    kernel: str
    duration: float  # seconds
    dram_bytes: float | None
    dram_share: float | None
    memory_share: float | None  # of the busiest part of the memory system
    compute_share: float | None
    l1_hit_rate: float | None
    l2_hit_rate: float | None
    sectors_per_load: float | None
    sectors_per_store: float | None
    bank_conflicts: float | None
    local_bytes: float | None
    achieved_occupancy: float | None
    theoretical_occupancy: float | None
    stalls: dict[str, float]  # the top reasons, as shares of all waiting
    roofline: Roofline | None
    verdict: str  # memory, compute or latency
    findings: list[Finding]
    bandwidth: float | None = None  # to and from DRAM, in bytes a second
    peak_bandwidth: float | None = None
    bandwidth_share: float | None = None
    line_stalls: tuple[LineStalls, ...] = ()  # the most first


def read(name: str, raw_page: str, source_page: str, sass: Document | None) -> Counters:
    metrics = metrics_of(raw_page)

    def total(*names: str) -> float | None:
        return sum(metrics[name] for name in names) if all(name in metrics for name in names) else None

    def sectors(operation: str) -> float | None:
        requests = metrics.get(f"l1tex__t_requests_pipe_lsu_mem_global_op_{operation}.sum")
        moved = metrics.get(f"l1tex__t_sectors_pipe_lsu_mem_global_op_{operation}.sum")
        return moved / requests if requests and moved is not None else None

    memory, compute = (
        metrics.get(f"{unit}_throughput.avg.pct_of_peak_sustained_elapsed")
        for unit in ("gpu__compute_memory", "sm_")
    )
    dram = total("dram__bytes_read.sum", "dram__bytes_write.sum")
    if dram is None:  # as GeForce RTX 50 names them
        dram = total("dram__bytes_op_read.sum", "dram__bytes_op_write.sum")
    duration, lines = metrics["gpu__time_duration.sum"] * 1e-9, by_source(source_page, sass)
    bandwidth, peak = None if dram is None else dram / duration, _peak_bandwidth(metrics) or None
    local = total(*(f"l1tex__t_sectors_pipe_lsu_mem_local_op_{operation}.sum" for operation in ("ld", "st")))
    return Counters(
        kernel=name,
        duration=duration,
        dram_bytes=dram,
        dram_share=metrics.get("gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"),
        memory_share=memory,
        compute_share=compute,
        l1_hit_rate=metrics.get("l1tex__t_sector_hit_rate.pct"),
        l2_hit_rate=metrics.get("lts__t_sector_hit_rate.pct"),
        sectors_per_load=sectors("ld"),
        sectors_per_store=sectors("st"),
        bank_conflicts=metrics.get("l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"),
        local_bytes=local and local * SECTOR,
        achieved_occupancy=metrics.get("sm__warps_active.avg.pct_of_peak_sustained_active"),
        theoretical_occupancy=metrics.get("sm__maximum_warps_per_active_cycle_pct"),
        stalls=(stalls := _stalls(metrics)),
        roofline=_roofline(metrics, dram),
        verdict=_verdict(memory or 0, compute or 0, stalls),
        findings=list(_findings(lines)),
        bandwidth=bandwidth,
        peak_bandwidth=peak,
        bandwidth_share=100 * bandwidth / peak if peak and bandwidth is not None else None,
        line_stalls=_line_stalls(lines),
    )


def _verdict(memory: float, compute: float, stalls: Mapping[str, float]) -> str:
    if max(memory, compute) < _BUSY:
        return "latency"
    waits_for_memory = next(iter(stalls), "") in ("long_scoreboard", "lg_throttle", "mio_throttle")
    return "memory" if memory >= compute or (memory >= _BUSY and waits_for_memory) else "compute"


def _rows(page: str) -> list[list[str]]:
    """ncu's own messages start with `==`. A last line with no end was cut short."""
    lines = [line for line in page.splitlines(keepends=True) if line.startswith('"') and line.endswith("\n")]
    try:
        return list(csv.reader(io.StringIO("".join(lines)), strict=True))
    except csv.Error:
        return []


def _number(text: str) -> float | None:
    try:
        value = float(text.replace(",", ""))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def metrics_of(page: str) -> dict[str, float]:
    rows = _rows(page)
    whole = len(rows) == 3 and len(rows[0]) == len(rows[2])  # names, units, values
    pairs = zip(rows[0], map(_number, rows[2]), strict=True) if whole else ()
    metrics = {name: value for name, value in pairs if value is not None}
    if not metrics.get("gpu__time_duration.sum"):
        raise Error(
            "Nsight Compute's report has no counters for the kernel.", "Check that ncu supports this GPU."
        )
    return metrics


def _stalls(metrics: Mapping[str, float]) -> dict[str, float]:
    waits = {
        match[1]: value for name, value in metrics.items() if (match := _STALL.fullmatch(name)) and value > 0
    }
    waits.pop("selected", None)  # that warp is running
    return _top(waits)


def _top(waits: Mapping[str, float]) -> dict[str, float]:
    return {
        name: 100 * waits[name] / sum(waits.values()) for name in sorted(waits, key=lambda n: -waits[n])[:3]
    }


def _line_stalls(lines: Mapping[Source | None, Mapping[str, float]]) -> tuple[LineStalls, ...]:
    waits = {
        source: {
            _FULL_NAMES.get(match[1], match[1]): count
            for name, count in own.items()
            if count and (match := _STALL_COLUMN.fullmatch(name)) and match[1] != "selected"
        }
        for source, own in lines.items()
    }
    whole = sum(sum(own.values()) for own in waits.values())
    found = (
        LineStalls(source, 100 * sum(own.values()) / whole, _top(own)) for source, own in waits.items() if own
    )
    return tuple(sorted(found, key=lambda line: -line.share))


def _peak_bandwidth(metrics: Mapping[str, float]) -> float:
    return metrics.get("dram__bytes.sum.peak_sustained", 0) * metrics.get(
        "dram__cycles_elapsed.avg.per_second", 0
    )


def _roofline(metrics: Mapping[str, float], dram: float | None) -> Roofline | None:
    """In the precision that the kernel uses most; in instructions, if it does no floating-point arithmetic."""

    def get(name: str) -> float:
        return metrics.get(name, 0.0)

    def per_cycle(letter: str) -> float:
        weights = {"add": 1, "mul": 1, "fma": 2}
        name = "smsp__sass_thread_inst_executed_op_{}_pred_on.sum.per_cycle_elapsed"
        return sum(weight * get(name.format(letter + operation)) for operation, weight in weights.items())

    precision, letter = max((("float32", "f"), ("float64", "d")), key=lambda pair: per_cycle(pair[1]))
    done, peak = (
        per_cycle(letter),
        2 * get(f"sm__sass_thread_inst_executed_op_{letter}fma_pred_on.sum.peak_sustained"),
    )
    if not done:
        precision, peak = "thread instructions", 4 * 32 * get("device__attribute_multiprocessor_count")
        done = 32 * get("smsp__inst_executed.sum") / (get("sm__cycles_elapsed.avg") or math.inf)
    clock = get("sm__cycles_elapsed.avg.per_second")
    bandwidth = _peak_bandwidth(metrics)
    if not (dram and done and peak and clock and bandwidth):
        return None
    return Roofline(
        precision,
        done * clock * get("gpu__time_duration.sum") * 1e-9 / dram,
        done * clock,
        peak * clock,
        bandwidth,
    )


def by_source(page: str, sass: Document | None) -> dict[Source | None, dict[str, float]]:
    """The per-instruction counters, summed by source line. ncu lists the kernel's instructions in order."""
    rows = _rows(page)
    header = next((row for row in rows if row[:1] == ["Address"]), [])
    lines: list[Line] = [line for line in (sass.lines if sass else ()) if line.instruction]
    totals: dict[Source | None, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for position, row in enumerate(
        row for row in rows if len(row) == len(header) > 1 and row[0].startswith("0x")
    ):
        line = lines[position] if position < len(lines) else None
        agrees = line and line.instruction and line.instruction.opcode in row[1]
        for name, text in zip(header, row, strict=True):
            if name.startswith((SECTORS, PASSES, "stall_")):
                totals[line.source if line and agrees else None][name] += _number(text) or 0
    return totals


def _findings(totals: Mapping[Source | None, Mapping[str, float]]) -> Iterator[Finding]:
    for source, factor in _wasteful(totals, SECTORS):
        yield _finding(
            "uncoalesced",
            f"Global accesses here move {factor:.1f} times the sectors that their data needs.",
            "Let neighbouring threads (threadIdx.x) touch neighbouring elements, or stage the data through shared memory.",
            source,
        )
    for source, factor in _wasteful(totals, PASSES):
        yield _finding(
            "bank_conflict",
            f"Shared-memory accesses here take {factor:.1f} times the passes that they need, because threads of a "
            "warp hit the same bank.",
            "Pad the array's last dimension by one, or swizzle the index.",
            source,
        )


def _finding(kind: str, evidence: str, remedy: str, source: Source | None) -> Finding:
    return Finding(kind, f"{evidence} {remedy}", source, by_hand=remedy)


def _wasteful(
    totals: Mapping[Source | None, Mapping[str, float]], counter: str
) -> list[tuple[Source | None, float]]:
    pairs = {source: (own.get(counter, 0), own.get(f"{counter} Ideal", 0)) for source, own in totals.items()}
    traffic = sum(actual for actual, _ in pairs.values())
    worst = sorted(pairs.items(), key=lambda item: item[1][1] - item[1][0])[:MOST_OF_A_KIND]
    return [
        (source, actual / ideal)
        for source, (actual, ideal) in worst
        if ideal and actual >= WASTE * ideal and actual - ideal >= WASTED_SHARE * traffic
    ]
