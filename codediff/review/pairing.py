"""Finds each kernel's counterpart on the other side of a change."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from rapidfuzz import fuzz

from codediff.review.summary import Summary

Pair = tuple[Summary | None, Summary | None]  # before and after; None for a kernel that one side lacks


def paired(before: Sequence[Summary], after: Sequence[Summary]) -> list[Pair]:
    """By name and signature. A kernel that moved to another module, or whose signature was edited, meets its namesake."""
    partners = _partners(before, after)
    gone = sorted({*range(len(before))} - {*partners.values()})
    pairs: list[Pair] = [(before[partners[j]] if j in partners else None, one) for j, one in enumerate(after)]
    pairs += ((before[i], None) for i in gone)
    return _through_failed_modules(pairs)


def _partners(before: Sequence[Summary], after: Sequence[Summary]) -> dict[int, int]:
    """For a position after the change, the one before."""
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
    return partners


def _likeness(before: Summary, after: Summary) -> float:
    return fuzz.ratio(*(f"{one.name} {one.variant} {one.module}" for one in (before, after)))


def _through_failed_modules(pairs: Sequence[Pair]) -> list[Pair]:
    """A kernel is neither new nor gone if its module does not import on the other side. It takes that reason."""
    failed = [[pair[side] for pair in pairs if pair[1 - side] is None] for side in (0, 1)]
    used = set()

    def stand_in(kernel: Summary | None, others: Sequence[Summary | None]) -> Summary | None:
        for module in filter(None, others):
            if kernel and module.is_failed_module and f"{kernel.module}.".startswith(f"{module.label}."):
                used.add(id(module))
                return kernel._replace(figures={}, findings=(), reason=module.reason.partition("\n")[0])
        return None

    whole = [(old or stand_in(new, failed[0]), new or stand_in(old, failed[1])) for old, new in pairs]
    return [(old, new) for old, new in whole if used.isdisjoint((id(old), id(new)))]
