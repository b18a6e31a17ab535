"""A finding, and what the rules share."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from codediff.analysis.accesses import Access, Lanes, merged, total
from codediff.analysis.execution import Execution
from codediff.ir.ptx.launch_shape import AXES, specials
from codediff.model.code import Source

MOST_OF_A_KIND = 3
WASTE = 1.8  # times the ideal, from which an access pattern is reported
WASTED_SHARE = 0.1  # of the kernel's traffic in that space, that the waste must amount to


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str  # the evidence, then the remedy
    source: Source | None = None
    # Options for `code_diff` or `bench` that show the remedy.
    fix: dict[str, Any] | None = field(default=None, hash=False)
    # Roughly the share of the kernel's time that is at stake; over 1 if it cannot run at all.
    weight: float = field(default=0.0, compare=False, repr=False)
    _lanes: Lanes | None = field(default=None, compare=False, repr=False)  # for a picture


def busiest(counts: Mapping[Source | None, float]) -> list[Source | None]:
    """Code without a line counts only where there is no other."""
    ranked = sorted(counts, key=lambda source: -counts[source])
    return [source for source in ranked if source or len(counts) == 1][:MOST_OF_A_KIND]


def commonest(sources: Iterable[Source | None]) -> Source | None:
    return next(iter(busiest(Counter(sources))), None)


def wasteful(accesses: Sequence[Access], space: str) -> list[tuple[Access, float]]:
    """The worst accesses by line and array, each with the sectors or passes that it wastes."""
    own = merged(access for access in accesses if access.space == space and access.ratio)
    pairs = [(access, (sums := total([access]))[0] - sums[1]) for access in own]
    least = WASTED_SHARE * total(own)[0]
    kept = [(access, waste) for access, waste in pairs if (access.ratio or 0) >= WASTE and waste >= least]
    return sorted(kept, key=lambda pair: -pair[1])[:MOST_OF_A_KIND]


def lane_step(lanes: Lanes | None) -> int | None:
    """The bytes from one lane's address to the next's, if most neighbours agree."""
    offsets = lanes.offsets if lanes else ()
    steps = Counter(b - a for a, b in pairwise(offsets) if a is not None and b is not None)
    step, count = steps.most_common(1)[0] if steps else (0, 0)
    return abs(step) if step and count > steps.total() / 2 else None


def described(access: Access) -> str:
    """As in "load from `a`"."""
    is_atomic = access._statement is not None and access._statement.opcode in ("atom", "red")
    verb = "update of" if is_atomic else "store to" if access.store else "load from"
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


def register_cap(registers: int | None) -> dict[str, Any] | None:
    """The fix that gives the kernel this many registers at most."""
    return {"edits": {"max_registers": registers}} if registers else None
