"""A capture: where its time went, its kernels, its copies and its findings."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codediff.analysis.findings import Finding
from codediff.model.code import Source
from codediff.programs.account.summary import Summary
from codediff.programs.account.timeline import Timeline
from codediff.programs.findings import by_line
from codediff.programs.records import CapturedKernel, OtherKernel, Transfer
from codediff.render import charts
from codediff.render.blocks import (
    Block,
    Chart,
    Findings,
    Note,
    Section,
    Table,
    Title,
    counted,
    duration,
    number,
    percentage,
    place,
    shortened,
)

_MOST_LINES, _BINS = 10, 180
_PARTS = {
    "gpu": ("GPU work", "a kernel is running"),
    "capturing": ("Capturing", "codediff copies a launch's arguments"),
    "copies": ("Copies", "data are copied or filled"),
    "compiling": ("Compiling", "the GPU idles during a compile or autotuning"),
    "launching": ("Launching", "the GPU idles while a launch is prepared"),
    "waiting": ("Waiting", "the host synchronises with an idle GPU"),
    "host": ("Other host code", "the GPU idles for any other reason"),
}
_PARTIAL_PARTS = {
    "capturing": _PARTS["capturing"],
    "copies": ("Copies", "the host is in a copy that was seen"),
    "compiling": ("Compiling", "the host compiles or autotunes"),
    "launching": ("Launching", "the host is in a launch that was seen"),
    "host": ("Not known", "GPU work, waiting and other host code"),
}
_NO_GPU = (
    "There is no GPU here, so no kernel ran and nothing was computed: the program's results are not real, "
    "and no times are known. Its kernels can be inspected."
)
_PARTIAL = (
    "This account is partial. {} It has only the kernels and copies that passed codediff's hooks, with estimated "
    "times, so it cannot tell what bounds the program."
)
_NO_LAUNCH = "No kernel ran in this process. Those of other processes and of simulators are never seen."
_NO_LAUNCH_SEEN = "No launch was seen. Those of other processes, CUDA graphs and simulators are not."
_NO_LAUNCH_WITHOUT_GPU = (
    "No launch was seen. There is no GPU here, so the program may have chosen its CPU code. If your own code "
    "asked for a GPU before the capture, ask inside it, where Numba and CuPy say yes. Code that asks PyTorch "
    "needs a real GPU."
)


class Report(NamedTuple):
    summary: Summary
    timeline: Timeline | None  # None without a GPU
    partial: str | None
    findings: Sequence[Finding]
    warnings: Sequence[str]


def view(report: Report) -> Iterator[Block]:
    (kernels, others, transfers), timeline = report.summary, report.timeline
    launches = sum(kernel.launches for kernel in kernels) + sum(other.launches for other in others)
    counts = (
        counted(len(kernels) + len(others), "kernel"),
        counted(launches, "launch", "launches"),
        counted(sum(one.count for one in transfers), "copy", "copies"),
    )
    yield Title("Capture", " · ".join((*([duration(timeline.wall)] if timeline else []), *counts)))
    if timeline:
        yield from _split(timeline, report.partial)
    elif kernels or transfers:
        yield Note(_NO_GPU, "warning")
    yield from (Note(warning, "warning") for warning in report.warnings)
    if kernels:
        ordered = sorted(kernels, key=lambda kernel: kernel.time or 0, reverse=True)
        headers = ["Kernel", "Launches", "GPU time", "Share", "Launched at", "Signature"]
        table = Table(headers, [_kernel_row(kernel) for kernel in ordered], "lrrrld")
        yield Section("Kernels that can be inspected and tuned", [table]) if timeline else table
    elif not others:
        yield Note(
            _NO_LAUNCH_WITHOUT_GPU if not timeline else _NO_LAUNCH_SEEN if report.partial else _NO_LAUNCH
        )
    if others:
        yield Section("Other kernels, which codediff cannot compile", [_others(others)])
    if transfers:
        yield Section("Copies between host and device", list(_transfers(transfers)))
    if report.findings:
        yield Findings(report.findings)


def _split(timeline: Timeline, partial: str | None) -> Iterator[Block]:
    split, wall = timeline.split(), timeline.wall or 1
    if partial:
        split["host"] += split["gpu"] + split["waiting"]  # CUPTI may have been lost on the way
        yield Note(_PARTIAL.format(partial), "warning")
    parts = _PARTIAL_PARTS if partial else _PARTS
    rows = [
        (parts[part][0], duration(split[part]), percentage(split[part] / wall), parts[part][1])
        for part in sorted(parts, key=lambda part: part == "capturing")
        if part != "capturing" or split[part] >= wall / 200
    ]
    yield Table(("Wall time", "", "Share", "When"), rows, "lrrd")
    if not partial:
        shown = {row[0] for row in rows}
        labelled = [
            (parts[part][0] if parts[part][0] in shown else "", shares)
            for part, shares in timeline.shares(_BINS).items()
        ]
        yield Chart(lambda: charts.timeline(wall, labelled), "The parts of the wall time, from start to end")


def _others(others: Sequence[OtherKernel]) -> Table:
    shown, rest = list(others[:_MOST_LINES]), others[_MOST_LINES:]
    if rest:
        sums = (
            sum(one.launches for one in rest),
            sum(one.time for one in rest),
            sum(one.share for one in rest),
        )
        shown.append(OtherKernel(f"{len(rest):,} more", *sums))
    rows = [
        (
            shortened(_without_namespaces(one.name), 72),
            number(one.launches),
            duration(one.time),
            percentage(one.share),
        )
        for one in shown
    ]
    return Table(("Kernel", "Launches", "GPU time", "Share"), rows, "lrrr")


def _without_namespaces(name: str) -> str:
    return re.sub(r"(\w+|\(anonymous namespace\))::", "", name)


def _transfers(transfers: Sequence[Transfer]) -> Iterator[Block]:
    headers, lines = (
        ["Direction", "Copies", "Size", "Time", "Bandwidth", "Host memory", "At", ""],
        by_line(transfers),
    )
    yield Table(headers, [_transfer_row(line) for line in lines[:_MOST_LINES]], "lrrrrlld")
    if rest := lines[_MOST_LINES:]:
        copies, size = sum(line.count for line in rest), _size(sum(line.bytes for line in rest))
        yield Note(
            f"The capture's transfers also have {counted(copies, 'cheaper copy', 'cheaper copies')}, of {size}."
        )


def _kernel_row(kernel: CapturedKernel) -> tuple[str, ...]:
    times = duration(kernel.time), percentage(kernel.share)
    return kernel.name, number(kernel.launches), *times, _at(kernel.source), shortened(kernel.signature)


def _transfer_row(line: Transfer) -> tuple[str, ...]:
    return (
        line.direction.replace("_", " "),
        number(line.count),
        _size(line.bytes),
        duration(line.time),
        "–" if line.bandwidth is None else f"{_size(line.bandwidth)}/s",
        "pinned" if line.pinned else "pageable",
        _at(line.source),
        "hidden in the launch" if line.hidden else "",
    )


def _size(size: float) -> str:
    scale, unit = next(item for item in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (0, "B")) if size >= item[0])
    return number(size / (scale or 1), unit)


def _at(source: Source | None) -> str:
    return place(source) if source else ""
