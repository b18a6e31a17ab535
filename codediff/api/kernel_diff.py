"""The diff of two captures, modules, packages, revisions or environments."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from codediff.analysis import statistics
from codediff.api.kernel_lists import is_all_configs, is_collection
from codediff.api.options import options_by_side
from codediff.api.sides import BuiltSide, built_side, is_isolated
from codediff.diff import excerpt
from codediff.diff.comparison import compare
from codediff.frontends.common import python_stages
from codediff.model.errors import Error, whole_number
from codediff.results.diff import Diff
from codediff.results.kernel_diff import KernelChange, KernelDiff
from codediff.results.kernel_table import KernelTable, Row, nothing_built
from codediff.results.listing import Listing
from codediff.review import gate, packages
from codediff.review.pairing import paired
from codediff.review.progress import reporting
from codediff.review.summary import NO_KERNELS
from codediff.support.process import in_parallel


def diff_of_many(left: Any, right: Any, options: Mapping[str, Any], progress: bool) -> KernelDiff | None:
    """None if the targets are single kernels, or Python files that hold no kernel."""
    by_side = options_by_side(options)
    is_wanted = any(map(is_isolated, by_side))
    if not (is_wanted or _are_collections((left, right), by_side)):
        return None
    in_repository = any(own.get("revision") is not None for own in by_side)
    with reporting(progress) as report:
        build = functools.partial(built_side, report=report, with_code=True, in_repository=in_repository)
        sides = in_parallel(
            *(functools.partial(build, *pair) for pair in zip((left, right), by_side, strict=True))
        )
    are_files = not is_wanted and all(
        (path := packages.locate(one)) and path.is_file() for one in (left, right)
    )
    has_kernels = any(not row.reason.endswith(NO_KERNELS) for side in sides for row in side.rows)
    if are_files and not (has_kernels or options.get("type") or options.get("entry")):
        return None
    if error := _lack_of_code(sides, right, options.get("entry")):
        raise Error(
            error.cause, error.fix + '\nTo compare the files themselves, give type="bytecode".' * are_files
        )
    parts = list(_parts(sides, by_side))
    tables = [KernelTable(side.rows, is_all_configs(options)) for side in sides]
    return KernelDiff(
        parts, tables, f"From {sides[0].name} to {sides[1].name}", list(dict.fromkeys(_remarks(sides)))
    )


def _are_collections(targets: Sequence[Any], by_side: Sequence[Mapping[str, Any]]) -> bool:
    """A Python file is not run unless it may hold kernels, and machine code is wanted."""
    if not all(map(is_collection, targets)):
        return False
    files = [path for path in map(packages.locate, targets) if path and not path.is_dir()]
    if len(files) < len(targets):
        return True
    stages = [own.get("type") for own in by_side]
    if any(stage in python_stages.STAGES for stage in stages) or not all(file.is_file() for file in files):
        return False
    return any(stages) or any(map(packages.imports_a_compiler, files))


def _lack_of_code(sides: Sequence[BuiltSide], target: Any, entry: object) -> Error | None:
    """Why there is nothing to compare. One side may well have no kernels."""
    rows = [row for side in reversed(sides) for row in side.rows]
    idle = [side.idle_command for side in sides if side.rows or side.idle_command]
    if idle and all(idle):
        return idle[-1]
    if not rows and not is_collection(target) and not Path(target).exists():
        return Error(
            f"{target} exists on neither side.", f"Check the path; the working folder is {Path.cwd()}."
        )
    return None if any(row.stats for row in rows) else nothing_built(rows, entry)


def _parts(sides: Sequence[BuiltSide], by_side: Sequence[Mapping[str, Any]]) -> Iterator[KernelChange]:
    summaries = [[row.summary() for row in side.rows] for side in sides]
    rows = {
        id(one): row
        for own, side in zip(summaries, sides, strict=True)
        for one, row in zip(own, side.rows, strict=True)
    }
    for was, now in paired(*summaries):
        before, after = rows.get(id(was)), rows.get(id(now))
        diff = _diff(before, after, by_side) if before and after else None
        if all(side is None or side.holds_no_kernel for side in (was, now)):
            status = "skipped"
        elif was is None or now is None:
            status = "removed" if was else "added"
        elif diff:
            status = "same" if diff.identical else "changed"
        else:
            is_same_source = before and after and not before.code and before.fingerprint == after.fingerprint
            status = "skipped" if is_same_source else "changed"
        yield KernelChange(gate.judged(was, now), diff, status)


def _diff(before: Row, after: Row, by_side: Sequence[Mapping[str, Any]]) -> Diff | None:
    if not (before.code and after.code and before.stats and after.stats):
        return None
    view = {name: value for own in by_side for name, value in own.items() if value is not None}
    lines = [None if own.get("lines") is None else excerpt.line_ranges(own["lines"]) for own in by_side]
    comparison = excerpt.of_comparison(compare(before.code, after.code), lines)
    with_source = bool(view.get("source") or view.get("dbinfo"))
    left, right = (
        Listing(stats._compilation, document, with_source, stalls=bool(view.get("stalls")))
        for stats, document in ((before.stats, comparison.left), (after.stats, comparison.right))
    )
    context = whole_number("context", view.get("context", 3), 0)
    return Diff(left, right, comparison, statistics.changes(before.stats, after.stats), context, with_source)


def _remarks(sides: Sequence[BuiltSide]) -> Iterator[str]:
    """What differs between the two environments, and how the command ended in each."""
    old, new = map(_tools, sides)
    if changed := [
        f"{name} {old[name]} → {new[name]}" for name in old if new.get(name, old[name]) != old[name]
    ]:
        yield f"The tools differ: {'; '.join(changed)}."
    yield from filter(None, (side.remark for side in sides))


def _tools(side: BuiltSide) -> dict[str, str]:
    assemblers = sorted({row.stats.tool for row in side.rows if row.stats and row.stats.tool})
    return {**side.versions, **({"assembler": " and ".join(assemblers)} if assemblers else {})}
