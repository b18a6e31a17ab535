"""The kernels of a file that holds several, or one for several architectures; and which are whose counterparts."""

import functools
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from codediff.api.options import STAGES, has_sides, job_of, options_by_side
from codediff.frontends.registry import frontend_for
from codediff.model.job import Part, SourceFile
from codediff.model.recipe import Recipe
from codediff.results.diff import Diff
from codediff.results.file_diff import FileDiff, PartDiff

_Compare = Callable[[Any, Any, Mapping[str, Any]], Diff]


def parts_of(target: Any, options: Mapping[str, Any], with_spares: bool = False) -> list[Part]:
    """Those that `entry` and `arch` leave. Only a path, a text or CuPy's RawModule has any."""
    if not isinstance(target, str | os.PathLike | SourceFile) and type(target).__name__ != "RawModule":
        return []
    stage, platform = STAGES.get(str(options.get("type")).lower(), (None, None))
    job = replace(job_of(target, options, platform), recipe=Recipe())
    parts = [part for part in frontend_for(job).parts(job) if with_spares or not part.is_spare]
    return [part for part in parts if part.job.opened and stage in part.job.opened.stages] or parts


def diff_by_parts(left: Any, right: Any, options: Mapping[str, Any], compare: _Compare) -> Diff:
    """One diff if each side is one kernel, else one for each part."""
    by_side = zip((left, right), options_by_side(options), strict=True)
    sides = [parts_of(target, own, with_spares=not has_sides(options)) for target, own in by_side]
    ours, theirs = ([part for part in side if not part.is_spare] for side in sides)
    spares: list[PartDiff] = []
    if ours and theirs and ours[0].job.call.function.language == theirs[0].job.call.function.language:
        old, new = ([part for part in side if part.is_spare] for side in sides)
        pairs = _paired(old, new, needs_names=True)
        spares = [part for pair in pairs if (part := _part_diff(*pair, options, compare)).status != "same"]
    if not ours or not theirs or (len(ours) == len(theirs) == 1 and not spares):
        return compare(ours[0] if len(ours) == 1 else left, theirs[0] if len(theirs) == 1 else right, options)
    return FileDiff([*(_part_diff(*pair, options, compare) for pair in _paired(ours, theirs)), *spares])


def _part_diff(old: Part | None, new: Part | None, options: Mapping[str, Any], compare: _Compare) -> PartDiff:
    if old and new:
        # A library has thousands of kernels, most of them in modules that have not changed by a byte.
        is_same = not has_sides(options) and _is_same_machine_code(old, new)
        return PartDiff(
            new.name, new.arch, functools.partial(compare, old, new, options), "same" if is_same else None
        )
    only = old or new
    assert only is not None
    return PartDiff(only.name, only.arch, None, "removed" if old else "added")


def _is_same_machine_code(left: Part, right: Part) -> bool:
    ours, theirs = (replace(part.job.call.function, path=None) for part in (left, right))
    return ours.language in ("cubin", "sass") and ours == theirs and left.job.entry == right.job.entry


def _paired(
    left: Sequence[Part], right: Sequence[Part], needs_names: bool = False
) -> list[tuple[Part | None, Part | None]]:
    """By name and architecture, where a file has several of those; then by name without parameters."""
    by_name = needs_names or any(len({part.name for part in side}) > 1 for side in (left, right))
    by_arch = any(len({part.arch for part in side}) > 1 for side in (left, right))

    def arch(part: Part) -> str:
        return (part.arch or "") if by_arch else ""

    keys: list[Callable[[Part], Hashable]] = [
        lambda part: (arch(part), by_name and part.name),
        lambda part: (arch(part).rstrip("af"), by_name and part.name),
        lambda part: (arch(part).rstrip("af"), by_name and part.name.partition("(")[0]),
    ]
    partners: dict[Part, Part] = {}
    free = list(right)
    for key in keys:
        ours = _unique([part for part in left if part not in partners], key)
        found = {ours[each]: part for each, part in _unique(free, key).items() if each in ours}
        partners |= found
        taken = set(found.values())
        free = [part for part in free if part not in taken]
    return [*((part, partners.get(part)) for part in left), *((None, part) for part in free)]


def _unique(parts: Sequence[Part], key: Callable[[Part], Hashable]) -> dict[Hashable, Part]:
    groups: dict[Hashable, list[Part]] = {}
    for part in parts:
        groups.setdefault(key(part), []).append(part)
    return {each: group[0] for each, group in groups.items() if len(group) == 1}
