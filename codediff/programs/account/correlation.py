"""Joins work on the GPU to the API call that queued it, and that call to the hook that it was made under."""

from typing import Any

import numpy as np

from codediff.programs.account.events import Events, Floats, Kind, Table, of_kind

OURS = -2  # the owner of the copies that codediff itself makes


def calls_of(work: Table, calls: Table) -> tuple[Any, Table]:
    """Which rows of `work` have their call among `calls`, and those calls."""
    if not len(calls):
        return np.zeros(len(work), bool), calls
    calls = calls[np.argsort(calls["correlation"])]
    nearest = calls[np.minimum(np.searchsorted(calls["correlation"], work["correlation"]), len(calls) - 1)]
    is_found = nearest["correlation"] == work["correlation"]
    return is_found, nearest[is_found]


def assign_owners(events: Events) -> None:
    """Fills in the owner of each row of work that was queued under a hook."""
    spans, calls, work = events
    is_found, queuing = calls_of(work, calls)
    owners = work["owner"][is_found]
    # A later kind overrules: an autotuner's trials, for one, are made inside the program's launch.
    for kind in (Kind.LAUNCH, Kind.COPY, Kind.COMPILE, Kind.CAPTURE):
        around = _enclosing(queuing, of_kind(spans, kind))
        applies = ~np.isnan(around)
        if kind in (Kind.LAUNCH, Kind.COPY):
            applies &= work["kind"][is_found] == kind
        owners[applies] = around[applies]
    work["owner"][is_found] = owners


def _enclosing(calls: Table, spans: Table) -> Floats:
    """The owner of the span in which each call began on its thread; NaN for none."""
    owners = np.full(len(calls), np.nan)
    for thread in np.unique(spans["thread"]):
        own = spans[spans["thread"] == thread]
        own = own[np.argsort(own["start"])]
        (rows,) = np.nonzero(calls["thread"] == thread)
        times = (calls["start"][rows] + calls["end"][rows]) / 2
        latest = np.searchsorted(own["start"], times) - 1
        is_inside = (latest >= 0) & (times <= np.maximum.accumulate(own["end"])[latest])
        owners[rows[is_inside]] = own["owner"][latest[is_inside]]
    return owners
