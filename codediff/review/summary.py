"""What a review knows of one kernel: its identity, and the figures that are compared."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from codediff.analysis.occupancy import occupancy

ASSUMED_BLOCK = 256
NO_ARGUMENTS = (
    "Its arguments are not known. Declare a signature, or add a line such as "
    "`example = codediff.call(kernel)[grid, block](x, y)` to its module, or capture a program that launches it: "
    "on the command line, add `-- pytest tests` or `-- python script.py`."
)
NO_KERNELS = "It seems to define no kernel."  # ends the reason of a module that did not import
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

    @property
    def is_failed_module(self) -> bool:
        """Whether it stands for a module that did not import. Its label is then the module's name."""
        return self.reason.startswith("Importing ")

    @property
    def holds_no_kernel(self) -> bool:
        return self.reason.endswith(NO_KERNELS)


def summary_of(side: Mapping[str, Any]) -> Summary:
    """A kernel's summary, from its statistics as JSON, whole or as a baseline has them."""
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
    """A kernel's spills in bytes or, for AMD's GPUs, in registers."""
    counts = [figures.get(name) for name in ("spill_stores", "spill_loads", "vgpr_spills", "sgpr_spills")]
    return None if counts.count(None) == len(counts) else sum(count or 0 for count in counts)


def occupancy_of(arch: str | None, registers: int | None, shared: int | None) -> float | None:
    """For a kernel whose launch is not known."""
    if not (arch and arch.startswith("sm_") and registers):
        return None
    assumed = occupancy(arch, registers, shared or 0, ASSUMED_BLOCK)
    return assumed.ratio if assumed else None
