"""`codediff stats --against base.json`: which kernels got worse since that file was written."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TextIO

from codediff.model.errors import Error
from codediff.render.segments import printable
from codediff.results.kernel_table import occupancy_of, spills_of
from codediff.support.text import read_bytes


class _Kernel(NamedTuple):
    name: str
    label: str
    variant: str
    arch: str
    spills: float | None
    stack: float
    occupancy: float | None
    findings: list[tuple[str, str, str]]  # the kind, the source line's text and the message


class Baseline:
    def __init__(self, path: str) -> None:
        try:
            self._kernels, self._failed = _read(json.loads(read_bytes(path, "baseline")))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise Error(
                f"{path} is not the statistics of any kernels ({type(error).__name__}: {str(error)[:100]}).",
                f"Write it with: codediff stats FILE --json > {path}",
            ) from None
        self._path = path

    def report(self, results: Sequence[dict[str, Any]], file: TextIO) -> int:
        """The exit status."""
        worse, notes = self._compare(results)
        verdict = f"Worse than in {self._path}:" if worse else f"No kernel is worse than in {self._path}."
        for line in (*notes, verdict, *(f"  {change}" for change in worse)):
            print(printable(" ".join(line.split("\n"))), file=file)
        return 1 if worse else 0

    def _compare(self, results: Sequence[dict[str, Any]]) -> tuple[list[str], list[str]]:
        """What got worse, and what else differs that a reader should know."""
        kernels, failed = _read(list(results))
        archs, earlier_archs = {one.arch for one in kernels}, {one.arch for one in self._kernels}
        if (
            archs
            and earlier_archs
            and not {a.rstrip("af") for a in archs} & {a.rstrip("af") for a in earlier_archs}
        ):
            raise Error(
                f"{self._path} is for {min(earlier_archs)}, and these kernels are built for {min(archs)}.",
                f"Add --arch {min(earlier_archs)}, or write the baseline again.",
            )
        left, worse, notes = list(self._kernels), list[str](), list[str]()
        pairs = {id(kernel): _take(left, kernel, exact=True) for kernel in kernels}
        for kernel in kernels:
            before = pairs[id(kernel)] or _take(left, kernel, exact=False)
            if before is None:
                notes.append(f"{kernel.label} is new.")
                before = kernel._replace(spills=0, findings=[])
            worse += (f"{kernel.label}: {change}" for change in _changes(before, kernel))
        for label, reason in failed.items():
            is_known = any(
                label in (one.label, one.name) or label.startswith(f"{one.name} (") for one in left
            )
            if is_known or (label not in self._failed and "cannot compile" in reason):
                worse.append(f"{label}: it does not compile. {reason}")
            else:
                notes.append(f"{label} is not compared. {reason}")
        notes += (
            f"{one.label} is gone." for one in left if not any(name.startswith(one.name) for name in failed)
        )
        return worse, notes


def _read(content: Any) -> tuple[list[_Kernel], dict[str, str]]:
    """From one kernel's statistics, a table's, or a list of those."""
    kernels, failed = list[_Kernel](), dict[str, str]()
    for result in content if isinstance(content, list) else [content]:
        kernels += map(_kernel, result.get("sides", [result]))
        failed |= result.get("skipped", {})
    if not kernels and not failed:
        raise ValueError("it is empty")
    return kernels, failed


def _kernel(side: dict[str, Any]) -> _Kernel:
    findings = [
        (str(one["kind"]), (one["source"] or {}).get("text", "").strip(), one["message"])
        for one in side["findings"]
    ]
    return _Kernel(
        side["kernel"],
        side.get("label", side["kernel"]),
        side.get("variant", ""),
        side["arch"] or "",
        spills_of(side),
        float(side["stack"] or 0),
        float(side["occupancy"]["ratio"])
        if side["occupancy"]
        else occupancy_of(side["arch"], side["registers"], side["shared"]),
        findings,
    )


def _take(left: list[_Kernel], kernel: _Kernel, exact: bool) -> _Kernel | None:
    """A kernel whose signature was edited is still compared with its namesake."""
    for one in left:
        is_same = (one.name, one.arch.rstrip("af")) == (kernel.name, kernel.arch.rstrip("af"))
        if is_same and (one.variant == kernel.variant or not exact):
            left.remove(one)
            return one
    return None


def _changes(before: _Kernel, after: _Kernel) -> Iterator[str]:
    if before.spills is not None and after.spills is not None and after.spills > before.spills:
        yield f"more spills, from {before.spills:,} to {after.spills:,} bytes."
    elif (
        after.spills is None and after.stack > before.stack
    ):  # a binary records only the stack that holds them
        yield f"more spills or local arrays: its stack went from {before.stack:,.0f} to {after.stack:,.0f} bytes."
    if before.occupancy is not None and after.occupancy is not None and after.occupancy < before.occupancy:
        yield f"lower occupancy, from {before.occupancy:.0%} to {after.occupancy:.0%}."
    # Lines move and are reworded, so a finding is new only if its kind has become more frequent.
    added = Counter(kind for kind, *_ in after.findings) - Counter(kind for kind, *_ in before.findings)
    earlier = {finding[:2] for finding in before.findings}
    for kind, text, message in sorted(after.findings, key=lambda finding: finding[:2] in earlier):
        if added[kind] > 0:
            added[kind] -= 1
            yield f"a new finding, {kind}{f' at `{text}`' if text else ''}. {message}"
