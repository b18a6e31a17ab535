"""What slows a whole program, outside its kernels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from codediff.analysis.findings import Finding
from codediff.model.code import Source
from codediff.programs.records import CapturedKernel, OtherKernel, Transfer

_REPEATS = 8
_LEAST_SECONDS = 1e-3  # less is not worth anybody's attention
_LARGE_COPY = 2**20  # pinning pays from about here
_MANY_LAUNCHES, _NOTABLE_SHARE = 100, 0.2
_MOST_OF_A_KIND = 3


def find(
    kernels: Sequence[CapturedKernel],
    others: Sequence[OtherKernel],
    transfers: Sequence[Transfer],
    split: Mapping[str, float] | None,
) -> list[Finding]:
    """`split` is None unless the account is whole. Without it, nothing is said of what bounds the program."""
    repeated = _repeated(kernels, transfers, split["gpu"] if split else _seconds(kernels))
    if split is None:
        return list(repeated)
    return [
        *_copies_dominate(by_line(transfers), split),
        *repeated,
        *_launch_bound([*kernels, *others], split),
    ]


def by_line(transfers: Sequence[Transfer]) -> list[Transfer]:
    """The sum of each line's like copies, costliest first."""
    sums: dict[object, Transfer] = {}
    for one in transfers:
        key = one.source, one.direction, one.pinned, one.hidden
        if earlier := sums.get(key):
            seconds = None if one.time is earlier.time is None else (one.time or 0) + (earlier.time or 0)
            one = replace(one, bytes=one.bytes + earlier.bytes, time=seconds, count=one.count + earlier.count)
        sums[key] = one
    return sorted(sums.values(), key=lambda line: (line.time or 0, line.bytes), reverse=True)


def _seconds(items: Sequence[CapturedKernel | Transfer]) -> float:
    return sum(item.time or 0 for item in items)


def _copies_dominate(lines: Sequence[Transfer], split: Mapping[str, float]) -> Iterator[Finding]:
    copying, computing = _seconds(lines), split["gpu"]
    if copying > max(computing, _LEAST_SECONDS) and split["copies"] > split["launching"]:
        worst = lines[0]
        if worst.hidden:
            fix = "A host array is copied to the GPU and back at each launch: pass a device array."
        elif not worst.pinned and worst.bytes / worst.count >= _LARGE_COPY:
            fix = "Keep the data on the GPU for longer, or copy through pinned memory (cuda.pinned_array)."
        else:
            fix = "Keep the data on the GPU for longer, and copy only what the host needs."
        yield Finding(
            "copies_dominate",
            f"Copies between host and device take {copying * 1e3:,.1f} ms and the kernels "
            f"{computing * 1e3:,.1f} ms, so faster kernels would gain little. {fix}",
            worst.source,
            by_hand=fix,
        )


def _repeated(
    kernels: Sequence[CapturedKernel], transfers: Sequence[Transfer], computing: float
) -> Iterator[Finding]:
    """The many arrays of one launch are not a loop."""
    seen: list[Source | None] = []
    for line in (line for line in by_line(transfers) if line.source):
        launches = sum(kernel.launches for kernel in kernels if kernel.source == line.source)
        rounds = min(line.count, launches) if line.hidden and launches else line.count
        is_negligible = line.time is not None and line.time < computing / 20
        if rounds < _REPEATS or is_negligible or line.source in seen or len(seen) == _MOST_OF_A_KIND:
            continue
        seen.append(line.source)
        if line.hidden:
            cause = "Each launch here copies its host arrays to the GPU and back"
            fix = "Copy them once before the loop with cuda.to_device, and back once after it."
        elif line.direction == "host_to_device":
            cause = "This line copies to the GPU again and again"
            fix = "If the data stay the same, copy them once before the loop; else send more at a time."
        else:
            cause = "This line copies to the host again and again, and waits for the GPU each time"
            fix = "Keep the results on the GPU until the loop ends, or look at them less often."
        yield Finding(
            "repeated_copy",
            f"{cause}: {line.count:,} copies, {line.bytes:,} bytes in all. {fix}",
            line.source,
            by_hand=fix,
        )


def _launch_bound(
    kernels: Sequence[CapturedKernel | OtherKernel], split: Mapping[str, float]
) -> Iterator[Finding]:
    """The GPU ends the kernels sooner than the host can launch the next."""
    launches = sum(kernel.launches for kernel in kernels)
    least = max(split["gpu"] + split["copies"], _NOTABLE_SHARE * (sum(split.values()) - split["compiling"]))
    if launches >= _MANY_LAUNCHES and split["launching"] > least:
        most = max(kernels, key=lambda kernel: kernel.launches)
        source = most.source if isinstance(most, CapturedKernel) else None
        yield Finding(
            "launch_overhead",
            f"The program is bound by launch overhead: the GPU idles for {split['launching'] * 1e3:,.1f} ms while "
            f"the host makes {launches:,} launches{f', most of {most.name}' if source else ''}, and works for "
            f"{split['gpu'] * 1e3:,.1f} ms. Give each launch more work, move the loop into the kernel, fuse "
            "kernels, or replay them as a CUDA graph.",
            source,
        )
