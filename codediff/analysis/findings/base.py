"""A finding, and what the rules share."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from codediff.analysis.accesses import Access, Lanes
from codediff.model.code import Source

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
    gain: float | None = field(default=None, compare=False)  # the predicted speed-up, of `fix` if any
    is_guess: bool = field(default=False, repr=False)  # the arguments do not tell how often the code runs
    _lanes: Lanes | None = field(default=None, compare=False, repr=False)  # for a picture


def times(factor: float) -> str:
    """A speed-up in words, with no more digits than a prediction has."""
    return f"{float(f'{factor:.2g}') if factor < 3 or factor >= 10 else round(factor):,g} times"


def busiest(counts: Mapping[Source | None, float]) -> list[Source | None]:
    """Code without a line counts only where there is no other."""
    ranked = sorted(counts, key=lambda source: -counts[source])
    return [source for source in ranked if source or len(counts) == 1][:MOST_OF_A_KIND]


def commonest(sources: Iterable[Source | None]) -> Source | None:
    return next(iter(busiest(Counter(sources))), None)


def described(access: Access) -> str:
    """An access in words, as in "load from `a`"."""
    verb = "update of" if access.collisions else "store to" if access.store else "load from"
    return f"{verb} `{access.array}`" if access.array else f"{verb} {access.space} memory"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
