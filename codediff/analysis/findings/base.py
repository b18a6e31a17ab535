"""A finding, and what the rules share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from codediff.analysis.accesses import Access, Lanes, merged, total
from codediff.analysis.execution import Execution
from codediff.analysis.rewrites.expressions import with_options
from codediff.analysis.rewrites.source import source_of_kernel
from codediff.analysis.warps.requests import Traffic
from codediff.analysis.warps.sites import Site
from codediff.ir.ptx.launch_shape import AXES, specials
from codediff.model.code import Source
from codediff.model.geometry import Dim3, Launch, Reshape, dims_text

MOST_OF_A_KIND = 3
WASTE = 1.8  # times the ideal, from which an access pattern is reported
WASTED_SHARE = 0.1  # of the kernel's traffic in that space, that the waste must amount to


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str  # the evidence, the remedy, and what that would gain
    source: Source | None = None
    # Options for `code_diff` or `bench` that show the remedy.
    fix: dict[str, Any] | None = field(default=None, hash=False)
    # The share of the kernel's time that is at stake; over 1 if it cannot run at all.
    weight: float = field(default=0.0, compare=False, repr=False)
    by_hand: str = field(default="", repr=False)  # what to write in the kernel and its launch; code is fenced
    gain: float | None = field(
        default=None, compare=False
    )  # the predicted speed-up: of `fix`, if there is one
    is_guess: bool = field(
        default=False, repr=False
    )  # the arguments do not tell how often much of the code runs
    _lanes: Lanes | None = field(default=None, compare=False, repr=False)  # for a picture


def times(factor: float) -> str:
    """With no more digits than a prediction has."""
    return f"{float(f'{factor:.2g}') if factor < 3 or factor >= 10 else round(factor):,g} times"


def in_language(execution: Execution, other: str, **texts: str) -> str:
    """The text for numba, triton or cpp, if the kernel is in one for which there is a text."""
    return texts.get(execution.language, other)


def with_steps(lead: str, steps: str | None, otherwise: str) -> str:
    return f"{lead} {steps}".rstrip() if steps else otherwise


def launch_text(execution: Execution, launch: Launch) -> str:
    """A sentence that gives a launch, as its author would write it."""
    if kernel := source_of_kernel(execution):
        return kernel.launch(launch.grid, launch.block).rstrip()
    grid, block = (
        f"dim3{sizes}" if execution.language == "cpp" else sizes for sizes in (launch.grid, launch.block)
    )
    return f"For these sizes, launch it with a grid of {grid} and a block of {block}."


def in_blocks_of(launch: Launch, block: Dim3) -> Launch:
    """The same threads, and the few more that fill the last blocks."""
    return Reshape(block).launch(launch)


def other_blocks(execution: Execution, block: Dim3) -> str:
    """How to launch the same threads in such blocks."""
    launch = execution.evidence.launch
    assert launch is not None
    other = in_blocks_of(launch, block)
    test = (
        f"The new grid has a few more threads than the old one's {dims_text(launch.extents)}. Unless the kernel tests its "
        "indices against its arrays' ends, add such a test. "
    )
    return ("" if other.extents == launch.extents else test) + launch_text(execution, other)


def busiest(counts: Mapping[Source | None, float]) -> list[Source | None]:
    """Code without a line counts only where there is no other."""
    ranked = sorted(counts, key=lambda source: -counts[source])
    return [source for source in ranked if source or len(counts) == 1][:MOST_OF_A_KIND]


def commonest(sources: Iterable[Source | None]) -> Source | None:
    return next(iter(busiest(Counter(sources))), None)


class Waste(NamedTuple):
    """An array's loads, or its stores, that cost far more than the ideal."""

    worst: Access  # those of the line that wastes most
    accesses: list[Access]

    def mended(self, execution: Execution) -> dict[Site, Traffic]:
        """Their traffic if it were ideal."""
        return {a._site: execution.run.traffic[a._site].coalesced() for a in self.accesses if a._site}


def wasteful(accesses: Sequence[Access], space: str) -> list[Waste]:
    """By array, however its accesses are spread over the lines. The most wasteful first."""
    own, groups = [access for access in accesses if access.space == space and access.ratio], defaultdict(list)
    for access in own:
        if (access.ratio or 0) >= WASTE:
            groups[access.array or (access._lanes and access._lanes.region), access.store].append(access)
    kept = [group for group in groups.values() if _excess(group) >= WASTED_SHARE * total(own)[0]]
    kept.sort(key=_excess, reverse=True)
    return [
        Waste(max(merged(group), key=lambda line: _excess([line])), group) for group in kept[:MOST_OF_A_KIND]
    ]


def _excess(accesses: Sequence[Access]) -> float:
    cost, ideal = total(accesses)
    return cost - ideal


def lane_step(lanes: Lanes | None) -> int | None:
    """The bytes from one lane's address to the next's, if most neighbours agree."""
    offsets = lanes.offsets if lanes else ()
    steps = Counter(b - a for a, b in pairwise(offsets) if a is not None and b is not None)
    step, count = steps.most_common(1)[0] if steps else (0, 0)
    return abs(step) if step and count > steps.total() / 2 else None


def described(access: Access) -> str:
    """As in "load from `a`"."""
    verb = "update of" if access.collisions else "store to" if access.store else "load from"
    return f"{verb} `{access.array}`" if access.array else f"{verb} {access.space} memory"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def takes_other_blocks(execution: Execution) -> bool:
    """Whether the user, and not only the edit `block_shape`, may launch it so: it asks for its block's sizes."""
    read = {
        name
        for each in (execution.kernel.instructions if execution.kernel else ())
        for name in specials(each)
    }
    asks = all(f"%ntid.{axis}" in read for axis in AXES if f"%tid.{axis}" in read)
    return asks and bool(execution.evidence.offered(["block_shape"]))


def capped_by_hand(execution: Execution, registers: int | None) -> str:
    """Launch bounds would override the cap."""
    plain = in_language(
        execution,
        f"Give the compiler a cap of {registers} registers.",
        numba=f"Write `max_registers={registers}` in the kernel's `@cuda.jit(...)`, in place of any `launch_bounds`.",
        triton=f"Pass `maxnreg={registers}` in the launch, which is Triton's name for max_registers.",
        cpp=f"Write `__maxnreg__({registers})` before the kernel's name, in place of any `__launch_bounds__`.",
    )
    steps = with_options(execution, max_registers=registers, launch_bounds=None)
    return with_steps(f"Allow each thread {registers} registers.", steps, plain)


def sharing_edit(execution: Execution, *names: str) -> dict[str, Any] | None:
    """The fix with the first of these edits that applies. Each builds on the exact edits' loops and indices."""
    offered = (name for name in names if execution.evidence.offered([name]))
    return next(({"edits": ["exact", name]} for name in offered), None)


def register_cap(registers: int | None) -> dict[str, Any] | None:
    """The fix that gives the kernel this many registers at most."""
    return {"edits": {"max_registers": registers}} if registers else None
