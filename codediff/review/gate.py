"""The rules by which a kernel is worse than it was."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from codediff.model.errors import Error, unknown
from codediff.render.blocks import duration, number, percentage
from codediff.review.baseline import Baseline
from codediff.review.pairing import paired
from codediff.review.summary import Summary


class Figure(NamedTuple):
    title: str
    text: Callable[[float], str] = number


FIGURES = {
    "time": Figure("Predicted time", duration),
    "instructions": Figure("Instructions"),
    "sectors": Figure("Global sectors"),
    "passes": Figure("Shared-memory passes"),
    "registers": Figure("Registers"),
    "spills": Figure("Spills"),
    "occupancy": Figure("Occupancy", percentage),
}
# In percent. These figures drift a little with any edit, so only growth past a threshold counts.
THRESHOLDS: Mapping[str, float] = dict.fromkeys(("time", "instructions", "sectors", "passes"), 10.0)
_PREDICTED = ("time", "sectors", "passes")  # another release may predict these a little differently
_ROUNDING = 0.005  # a baseline keeps three digits of a time


class Change(NamedTuple):
    """One kernel on the two sides, and each way in which it got worse."""

    before: Summary | None
    after: Summary | None
    regressions: tuple[str, ...]

    @property
    def kernel(self) -> Summary:
        kernel = self.after or self.before
        assert kernel is not None
        return kernel

    @property
    def severity(self) -> tuple[bool, float]:
        """Regressions first; then by how much the time grew, or the figure that grew most."""
        if not (self.before and self.after):
            return bool(self.regressions), float(self.after is not None)
        old, new = self.before.figures, self.after.figures
        growth = {name: new[name] / old[name] for name in THRESHOLDS if old.get(name) and name in new}
        is_lost = bool(self.regressions and self.after.reason)
        return bool(self.regressions), math.inf if is_lost else growth.get(
            "time", max(growth.values(), default=0)
        )


def thresholds_from(given: Sequence[str]) -> dict[str, float]:
    """From words such as `25`, for every figure, and `instructions=50%`, for one."""
    thresholds = dict(THRESHOLDS)
    words = [word.strip() for text in given for word in text.split(",")]
    for name, _, percent in sorted(
        (word.rpartition("=") for word in words), key=lambda parts: bool(parts[0])
    ):
        if name and name not in THRESHOLDS:
            raise unknown("figure", name, THRESHOLDS)
        if not re.fullmatch(r"(\d+\.?\d*|\.\d+|inf)%?", percent):
            raise Error(f"The threshold is {percent!r}.", "Give a percentage, as in 25 or instructions=50.")
        thresholds |= dict.fromkeys([name] if name else THRESHOLDS, float(percent.removesuffix("%")))
    return thresholds


def changes_since(
    baseline: Baseline, kernels: Sequence[Summary], thresholds: Mapping[str, float]
) -> list[Change]:
    """Every kernel of either side, worst first."""
    then, now = ({one.arch for one in side if one.arch} for side in (baseline.kernels, kernels))
    if then and now and not {arch.rstrip("af") for arch in then} & {arch.rstrip("af") for arch in now}:
        raise Error(
            f"{baseline.name} is for {min(then)}, and these kernels are built for {min(now)}.",
            f"Add --arch {min(then)}, or write the baseline again.",
        )
    changes = (judged(*pair, thresholds, baseline.kinds) for pair in paired(baseline.kernels, kernels))
    return sorted(changes, key=lambda change: change.severity, reverse=True)


def judged(
    before: Summary | None,
    after: Summary | None,
    thresholds: Mapping[str, float] = THRESHOLDS,
    kinds: frozenset[str] | None = None,
) -> Change:
    """`kinds` are the findings that were looked for before, if an older release looked."""
    if after is None or after.holds_no_kernel:
        return Change(before, after, ())
    if after.reason:
        return Change(before, after, tuple(_failures(before, after)))
    # A kernel that has no earlier figures is held to having no spills and no findings.
    earlier = before if before and not before.reason else after._replace(figures={"spills": 0}, findings=())
    regressions = (*_growth(earlier, after, thresholds), *_resources(earlier, after))
    return Change(before, after, (*regressions, *_new_findings(earlier, after, kinds)))


def _failures(before: Summary | None, after: Summary) -> Iterator[str]:
    was_built = before is not None and not before.reason
    if after.lacks_arguments and was_built:
        yield f"it can no longer be judged. {after.reason}"
    elif not after.lacks_arguments and (before is None or was_built or before.lacks_arguments):
        yield f"it does not {'import' if after.is_failed_module else 'compile'}. {after.reason}"


def _growth(before: Summary, after: Summary, thresholds: Mapping[str, float]) -> Iterator[str]:
    if lost := [
        FIGURES[name].title.lower() for name in thresholds if name in before.figures.keys() - after.figures
    ]:
        yield (
            f"it can no longer be judged, since these are not known now: {', '.join(lost)}. Its launch is gone, or its "
            "loops or addresses now depend on data."
        )
    for name, percent in thresholds.items():
        old, new, (title, text) = before.figures.get(name), after.figures.get(name), FIGURES[name]
        is_comparable = name != "time" or before.gpu == after.gpu
        if old and new and is_comparable and new > old * (1 + percent / 100 + _ROUNDING * (name == "time")):
            yield f"{title.lower()} grew from {text(old)} to {text(new)}, by {new / old - 1:,.0%}."


def _resources(before: Summary, after: Summary) -> Iterator[str]:
    old, new = before.figures, after.figures
    if new.get("spills", 0) > old.get("spills", math.inf):
        yield f"more spills, from {old['spills']:,} to {new['spills']:,} bytes."
    elif "spills" not in new and new.get("stack", 0) > old.get(
        "stack", math.inf
    ):  # all that a binary records
        yield f"more spills or local arrays: its stack went from {old['stack']:,} to {new['stack']:,} bytes."
    if new.get("occupancy", math.inf) < old.get("occupancy", 0):
        yield f"lower occupancy, from {old['occupancy']:.0%} to {new['occupancy']:.0%}."


def _new_findings(before: Summary, after: Summary, kinds: frozenset[str] | None) -> Iterator[str]:
    """Lines move and are reworded, so a finding is new only if its kind has become more frequent."""
    compiled = {name: value for name, value in before.figures.items() if name not in _PREDICTED}
    is_unchanged = "instructions" in compiled and compiled.items() <= after.figures.items()
    if kinds is not None and is_unchanged:  # it is the rules that have changed
        return
    added = Counter(one.kind for one in after.findings) - Counter(one.kind for one in before.findings)
    earlier = {one[:2] for one in before.findings}
    for kind, line, message in sorted(after.findings, key=lambda one: one[:2] in earlier):
        if added[kind] > 0 and (kinds is None or kind in kinds):
            added[kind] -= 1
            yield f"a new finding, {kind}{f' at `{line}`' if line else ''}. {message}"
