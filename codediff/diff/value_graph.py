"""The values that a listing's instructions read.

A value is a number: the index of the line that wrote it, times `PARTS`, plus which of that line's results
it is. What a register holds when its function starts is a negative number. Where paths meet, or a guarded
write may not happen, the register holds a `Merge` of several values, as in static single assignment form.
"""

import functools
import itertools
from dataclasses import dataclass, field

from codediff.dialects.base import Flow
from codediff.ir.ptx.flow import Block

PARTS = 1024
Origins = tuple[int, ...]
_MOST_STEPS = 32  # back through merges; what lies further says little about a read


@dataclass(eq=False, slots=True)
class Merge:
    """At a label, a value for each way in. At a guarded write, its result and what the register held."""

    line: int
    choices: list["Value"]
    is_either: bool = False  # two writes under opposite guards, whose order does not matter


Value = int | Merge


@dataclass
class Graph:
    flows: list[Flow]
    values: list[list[Value]]  # for each line, for each of its reads
    # For a call, the arguments that its callee takes; for a return, the results that some caller takes.
    passed: dict[int, dict[str, Value]] = field(default_factory=dict)
    # The function and the register behind value -1, -2, ...
    unwritten: list[tuple[str | None, str]] = field(default_factory=list)
    # The functions that code outside the listing may call.
    exported: set[str | None] = field(default_factory=set)
    # The function of each call that stays in the listing.
    callees: dict[int, str] = field(default_factory=dict)
    blocks: dict[Block, range] = field(default_factory=dict)

    @functools.cached_property
    def inputs(self) -> list[list[Origins]]:
        """For each line, for each of its reads, the nearest values that may reach it."""
        nearest = functools.cache(origins)
        return [[(v,) if isinstance(v, int) else nearest(v) for v in row] for row in self.values]


def origins(value: Value) -> Origins:
    found, pending, seen = [], [value], {value}
    for each in itertools.islice(pending, _MOST_STEPS):
        if isinstance(each, int):
            found.append(each)
        else:
            new = [choice for choice in dict.fromkeys(each.choices[:_MOST_STEPS]) if choice not in seen]
            seen.update(new)
            pending += new
    return tuple(sorted(found))


def are_opposite(first: str | None, second: str | None) -> bool:
    """Whether two guards are one predicate and its negation."""
    return bool(first and second and first != second and first.lstrip("!") == second.lstrip("!"))
