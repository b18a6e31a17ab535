"""A capture's kernels and copies: counted and timed by CUPTI's records if those are whole, else by the hooks."""

import collections
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from codediff.programs.account import activity
from codediff.programs.account.correlation import OURS
from codediff.programs.account.events import NOBODY, Kind
from codediff.programs.account.ledger import Total
from codediff.programs.recorder import Recorder, SeenCopies, SeenKernel
from codediff.programs.records import CapturedKernel, OtherKernel, Transfer
from codediff.programs.series import Series
from codediff.toolchain.symbols import demangle, short_name


class Summary(NamedTuple):
    kernels: list[CapturedKernel]
    others: list[OtherKernel]
    transfers: list[Transfer]


def summarise(recorder: Recorder, is_whole: bool) -> Summary:
    seen, copies = list(recorder.kernels.values()), list(recorder.copies.values())
    totals = collections.defaultdict[tuple[Kind, object], Total](Total)  # by owner; else by what it is
    for (kind, owner, label), total in recorder.ledger.totals.items():
        if owner != OURS:
            totals[kind, _unowned(activity.meaning(label), seen) if owner == NOBODY else owner] += total
    kernels = [_kernel(one, totals[Kind.LAUNCH, one.number], is_whole) for one in seen]
    transfers = [_transfer(one, totals[Kind.COPY, one.number]) for one in copies]
    others = []
    for (_, what), total in totals.items() if is_whole else ():
        if isinstance(what, str):
            others.append(OtherKernel(what, total.count, total.seconds))
        elif isinstance(what, activity.CopyClass) and what.direction:
            transfers.append(
                Transfer(what.direction, total.bytes, what.pinned, total.seconds, None, total.count)
            )
    others.sort(key=lambda other: -other.time)
    seconds = sum(one.time or 0 for one in kernels) + sum(other.time for other in others)
    return Summary(
        [replace(one, share=one.time / seconds) if one.time else one for one in kernels],
        [replace(other, share=other.time / (seconds or 1)) for other in others],
        transfers,
    )


def _unowned(what: activity.Symbol | activity.CopyClass, seen: list[SeenKernel]) -> object:
    """A graph's replay passes no hook, so it goes to the one captured kernel of its name, if there is one."""
    if isinstance(what, activity.CopyClass):
        return what
    namesakes = [kernel for kernel in seen if kernel.name == short_name(what.name)] if what.in_graph else []
    return namesakes[0].number if len(namesakes) == 1 else demangle(what.name)


def _kernel(seen: SeenKernel, total: Total, is_whole: bool) -> CapturedKernel:
    series = list(seen.by_size.values())
    launches = total.count if is_whole else sum(one.count for one in series)
    seconds = _seconds(series, total, launches)
    return CapturedKernel(seen.name, seen.signature, launches, seconds, seen.source, seen.typical.call)


def _transfer(seen: SeenCopies, total: Total) -> Transfer:
    first, count = seen.first, seen.series.count
    seconds = _seconds([seen.series], total, max(count, total.count))
    return Transfer(first.direction, seen.bytes, first.pinned, seconds, seen.source, count, first.hidden)


def _seconds(series: Iterable[Series], recorded: Total, count: int) -> float | None:
    """Of `count`, from the records that there are, or else from the stopwatch's samples."""
    if recorded.count:
        return recorded.seconds * count / recorded.count
    sampled = [total for one in series if (total := one.total) is not None]
    return sum(sampled) if sampled else None
