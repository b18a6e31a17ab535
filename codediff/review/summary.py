"""What a review knows of one kernel, and which kernels on two sides are counterparts."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from rapidfuzz import fuzz

from codediff.analysis.occupancy import occupancy

ASSUMED_BLOCK = 256
NO_ARGUMENTS = (
    "Its arguments are not known. Declare a signature, or add a line such as "
    "`example = codediff.call(kernel)[grid, block](x, y)` to its module, or capture a program that launches it: "
    "on the command line, add `-- pytest tests` or `-- python script.py`."
)
_FOLDERS = re.compile(r"(?<![\w.)\]])(?:[A-Za-z]:)?[/\\](?:[^\s/\\\"':]+[/\\])+")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Remark(NamedTuple):
    """A finding, without its line's number, which any edit above it changes."""

    kind: str
    line: str
    message: str = ""


class Summary(NamedTuple):
    name: str
    label: str
    module: str = ""
    variant: str = ""
    arch: str = ""
    figures: Mapping[str, float] = {}  # those that are known
    findings: tuple[Remark, ...] = ()
    gpu: str = ""  # for which its time is predicted
    reason: str = ""  # why it has no statistics

    @property
    def lacks_arguments(self) -> bool:
        return self.reason.startswith(NO_ARGUMENTS.partition(".")[0])


def summary_of(side: Mapping[str, Any]) -> Summary:
    """From a kernel's statistics as JSON, whole or as a baseline has them."""
    limit, known = side.get("limit") or {}, side.get("occupancy") or {}
    figures = {
        "time": limit.get("seconds"),
        "instructions": side.get("instructions"),
        "sectors": side.get("global_sectors"),
        "passes": side.get("shared_passes"),
        "registers": side.get("registers") or side.get("vgprs"),
        "spills": spills_of(side),
        "stack": side.get("stack"),
        "occupancy": known.get(
            "ratio", occupancy_of(side["arch"], side.get("registers"), side.get("shared"))
        ),
    }
    if not all(isinstance(value, int | float | None) for value in figures.values()):
        raise TypeError(f"a figure of {side['kernel']} is not a number")
    findings = (
        Remark(str(one["kind"]), (one.get("source") or {}).get("text", "").strip(), one.get("message", ""))
        for one in side["findings"]
    )
    return Summary(
        str(side["kernel"]),
        portable(side.get("label", side["kernel"])),
        str(side.get("module", "")),
        portable(side.get("variant", "")),
        str(side["arch"] or ""),
        {name: value for name, value in figures.items() if value is not None},
        tuple(findings),
        str(limit.get("gpu", "")),
    )


def portable(text: str) -> str:
    """The text without what differs from one machine or run to the next: absolute folders and addresses."""
    return _ADDRESS.sub("", _FOLDERS.sub("", text))


def spills_of(figures: Mapping[str, Any]) -> int | None:
    """In bytes; for AMD's GPUs, in registers."""
    counts = [figures.get(name) for name in ("spill_stores", "spill_loads", "vgpr_spills", "sgpr_spills")]
    return None if counts.count(None) == len(counts) else sum(count or 0 for count in counts)


def occupancy_of(arch: str | None, registers: int | None, shared: int | None) -> float | None:
    """For a kernel whose launch is not known."""
    if not (arch and arch.startswith("sm_") and registers):
        return None
    assumed = occupancy(arch, registers, shared or 0, ASSUMED_BLOCK)
    return assumed.ratio if assumed else None


def paired(before: Sequence[Summary], after: Sequence[Summary]) -> list[tuple[int | None, int | None]]:
    """The positions of counterparts, by name and signature. None stands for a kernel that one side lacks.

    A kernel that moved to another module, or whose signature was edited, still meets its namesake.
    """
    by_arch = any(len({one.arch.rstrip("af") for one in side if one.arch}) > 1 for side in (before, after))

    def name(one: Summary) -> Hashable:
        """C++'s names hold their parameters."""
        return one.name.partition("(")[0], by_arch and one.arch.rstrip("af")

    keys: list[Callable[[Summary], Hashable]] = [
        # Equal figures come first, so that two launches of one kernel may change places.
        lambda one: (name(one), one.name, one.variant, one.module, *one.figures.items()),
        lambda one: (name(one), one.name, one.variant, one.module),
        lambda one: (name(one), one.name, one.variant, *one.figures.items()),
        lambda one: (name(one), one.module),
        lambda one: (name(one), one.name, one.variant),
        name,
    ]
    partners: dict[int, int] = {}
    for key in keys:
        free = defaultdict(list)
        for i in sorted({*range(len(before))} - {*partners.values()}):
            free[key(before[i])].append(i)
        candidates = [(i, j) for j, one in enumerate(after) if j not in partners for i in free[key(one)]]
        taken = set()
        for i, j in sorted(candidates, key=lambda pair: -_likeness(before[pair[0]], after[pair[1]])):
            if i not in taken and j not in partners:
                partners[j] = i
                taken.add(i)
    gone = sorted({*range(len(before))} - {*partners.values()})
    return [*((partners.get(j), j) for j in range(len(after))), *((i, None) for i in gone)]


def _likeness(before: Summary, after: Summary) -> float:
    return fuzz.ratio(*(f"{one.name} {one.variant} {one.module}" for one in (before, after)))
