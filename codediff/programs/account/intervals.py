"""Sets of instants, as sorted intervals that do not overlap."""

from typing import Any

import numpy as np

from codediff.programs.account.events import Floats, Table


class Intervals:
    def __init__(self, starts: Floats, ends: Floats) -> None:
        """The union of those given, in any order."""
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], np.maximum.accumulate(ends[order])
        is_first = np.concatenate(([True], starts[1:] > ends[:-1]))[: len(starts)]
        self.starts, self.ends = starts[is_first], ends[np.roll(is_first, -1)]

    @classmethod
    def of(cls, *tables: Table) -> "Intervals":
        return cls(*(np.concatenate([table[edge] for table in tables]) for edge in ("start", "end")))

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals(np.concatenate((self.starts, other.starts)), np.concatenate((self.ends, other.ends)))

    def before(self, times: Any) -> Floats:
        """The seconds of the set that lie before each time."""
        return accumulated(times, self.starts, self.ends, self.ends - self.starts)


def accumulated(times: Any, starts: Floats, ends: Floats, amounts: Floats) -> Floats:
    """The sum of the amounts so far, each of which accrues evenly over its interval."""
    if not len(starts):
        return np.zeros(np.shape(times))
    totals = np.cumsum(amounts)
    edges = np.maximum.accumulate(np.column_stack((starts, ends)).ravel())
    return np.asarray(np.interp(times, edges, np.column_stack((totals - amounts, totals)).ravel()))
