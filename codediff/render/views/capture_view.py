"""A capture: its kernels, its copies and its findings."""

from collections.abc import Iterator, Sequence

from codediff.analysis.findings import Finding
from codediff.model.code import Source
from codediff.programs.findings import by_line
from codediff.programs.records import CapturedKernel, Transfer
from codediff.render.blocks import Block, Findings, Note, Section, Table, Title, duration, number, place

_MOST_LINES = 10
_NO_GPU = (
    "There is no GPU here, so no kernel ran and nothing was computed: the program's results are not real, "
    "and no times are known. Its kernels can be inspected."
)
_NO_LAUNCH = "No launch was seen. Those of other processes, CUDA graphs and simulators never are."
_NO_LAUNCH_WITHOUT_GPU = (
    "No launch was seen. There is no GPU here, so the program may have chosen its CPU code. If your own code "
    "asked for a GPU before the capture, ask inside it, where Numba and CuPy say yes. Code that asks PyTorch "
    "needs a real GPU."
)


def view(
    kernels: Sequence[CapturedKernel],
    transfers: Sequence[Transfer],
    findings: Sequence[Finding],
    ran: bool,
    notes: Sequence[str],
) -> Iterator[Block]:
    launches, copies = sum(kernel.launches for kernel in kernels), sum(one.count for one in transfers)
    counts = counted(len(kernels), "kernel"), counted(launches, "launch", "launches")
    yield Title("Capture", " · ".join((*counts, counted(copies, "copy", "copies"))))
    if not ran and (kernels or transfers):
        yield Note(_NO_GPU, "warning")
    yield from (Note(note, "warning") for note in notes)
    if not kernels:
        yield Note(_NO_LAUNCH if ran else _NO_LAUNCH_WITHOUT_GPU)
    else:
        ordered = sorted(kernels, key=lambda kernel: kernel.time or 0, reverse=True)
        headers = ["Kernel", "Launches", "GPU time", "Share", "Launched at", "Signature"]
        yield Table(headers, [_kernel_row(kernel) for kernel in ordered], "lrrrld")
    if transfers:
        headers = ["Direction", "Copies", "Size", "Time", "Bandwidth", "Host memory", "At", ""]
        lines = by_line(transfers)
        rows = [_transfer_row(line) for line in lines[:_MOST_LINES]]
        yield Section("Copies between host and device", [Table(headers, rows, "lrrrrlld")])
        if rest := lines[_MOST_LINES:]:
            copies, size = sum(line.count for line in rest), _size(sum(line.bytes for line in rest))
            yield Note(
                f"`transfers` also has {counted(copies, 'cheaper copy', 'cheaper copies')}, of {size}."
            )
    if findings:
        yield Findings(findings)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def percentage(share: float | None) -> str:
    return "–" if share is None else f"{share:.0%}"


def shortened(text: str, most: int = 48) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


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
