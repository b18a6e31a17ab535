"""Show, compare and count a kernel's code. Nothing here launches a kernel, except to time routes."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from codediff.analysis import statistics
from codediff.analysis.execution import Execution
from codediff.api import kernel_lists
from codediff.api.kernel_diff import diff_of_many
from codediff.api.kernel_lists import is_all_configs, is_collection
from codediff.api.kernel_table import rows_of
from codediff.api.members import of_part
from codediff.api.one_kernel import document_of, stats_of
from codediff.api.options import Side, has_sides, one_side, two_sides
from codediff.api.parts import diff_by_parts, parts_of
from codediff.api.sides import built_side, is_isolated
from codediff.diff import excerpt
from codediff.diff.comparison import compare
from codediff.model.code import Delta, Document
from codediff.model.errors import Error
from codediff.model.job import Platform
from codediff.pipeline import all_routes, gathering
from codediff.results.diff import Diff
from codediff.results.kernel_table import KernelTable, nothing_built
from codediff.results.listing import Listing
from codediff.results.stats import Stats, StatsTable
from codediff.review.progress import reporting
from codediff.support.process import in_parallel


def code_for(
    target: Any, /, type: str | Sequence[str] | None = None, *, linked: bool = False, **options: Any
) -> Any:
    """One stage of one kernel, as a Listing; `type="stats"` gives its Stats.

    Several stages, as in `type=("ptx", "sass")`, stand in columns that are coloured by source line.
    `linked=True` does that for the last two. `lines=35` keeps only what that source line became.
    """
    stages = list(type) if isinstance(type, list | tuple) and type else [type]
    target, options = kernel_lists.only_kernel(target, stages[-1], options)
    side = one_side(target, {**options, "type": stages[-1]}, also=("linked",))
    if side.stage == "stats":
        return stats_of(side.compilation)
    earlier = [one_side(target, {**options, "type": stage}).stage for stage in stages[:-1]]
    if linked and not earlier:
        own = side.compilation.frontend.stages
        earlier = list(own[: own.index(side.stage)][-1:]) or [side.stage]
    document = side.compilation.document(side.stage, side.cleanup)
    beside = [side.compilation.document(stage, side.cleanup) for stage in earlier if stage != side.stage]
    *beside, document = excerpt.of_documents([*beside, document], [side.lines] * (len(beside) + 1))
    return Listing(side.compilation, document, side.with_source, beside, side.stalls)


def code_diff(
    left: Any, right: Any = None, /, type: str | None = None, *, progress: bool = False, **options: Any
) -> Diff:
    """Two kernels side by side; or one, with options that end in `_1` and `_2` for the two sides.

    Files of several kernels or architectures are compared part by part, and give a FileDiff.
    So are two captures, modules, packages or Python files of kernels. `revision_1=` takes a side from git.
    """
    if right is None and not has_sides(options) and options.get("edits") is not None:  # a finding's `fix`
        options["edits_2"] = options.pop("edits")
    if right is None and not has_sides(options):
        raise Error(
            "A diff needs two sides.",
            "Give two targets, or one with an option for one side, such as max_registers_2=64 or "
            "acf_2='best.acf'.",
        )
    right, options = left if right is None else right, {**options, "type": type}
    many = diff_of_many(left, right, options, progress)
    return diff_by_parts(left, right, options, _diff_of) if many is None else many


def cuda_stats(target: Any, other: Any = None, /, *, progress: bool = False, **options: Any) -> Any:
    """A kernel's Stats. Two targets, `_1` and `_2` options or `route="all"` give a StatsTable.

    So do a capture, a module, a package, a file of several kernels and `config="all"`, with a side for each kernel.
    """
    # A plain function is taken for a CUDA kernel; a front end that knows better ignores the hint.
    platform: Platform = "cuda"
    if other is not None or has_sides(options):
        sides = two_sides([target] if other is None else [target, other], options, platform)
        return StatsTable(in_parallel(*(functools.partial(stats_of, side.compilation) for side in sides)))
    if options.get("route") != "all":
        return _stats_or_table(target, options, progress)
    built, skipped = all_routes.build(one_side(target, {**options, "route": None}, platform).compilation)
    routes = in_parallel(
        *(functools.partial(stats_of, compilation, with_pressure=False) for compilation in built)
    )
    times, untimed = all_routes.time(built)
    return StatsTable(routes, times, {**skipped, **untimed})


def _stats_or_table(target: Any, options: Mapping[str, Any], progress: bool) -> KernelTable | Stats:
    """A table, unless the target is one kernel or a file of one."""
    with reporting(progress) as report:
        if is_isolated(options):
            built = built_side(target, options, report, with_code=False)
            if built.idle_command or not built.rows:
                raise built.idle_command or nothing_built([], options.get("entry"))
            return KernelTable(built.rows, is_all_configs(options), built.remark)
        if is_collection(target) or is_all_configs(options):
            members = kernel_lists.required(target, options, report)
        elif len(parts := parts_of(target, options)) > 1:
            members = list(map(of_part, parts))
        else:  # a file's one part holds its compile
            return stats_of(one_side(parts[0] if parts else target, options, "cuda").compilation)
        return KernelTable(rows_of(members, options, report), is_all_configs(options))


def _diff_of(left: Any, right: Any, options: Mapping[str, Any]) -> Diff:
    sides = two_sides([left, right], options)
    documents = in_parallel(*(functools.partial(document_of, side) for side in sides))
    comparison = excerpt.of_comparison(compare(*documents), [side.lines for side in sides])
    listings = [
        Listing(side.compilation, document, side.with_source, stalls=side.stalls)
        for side, document in zip(sides, (comparison.left, comparison.right), strict=True)
    ]
    context, with_source = max(side.context for side in sides), any(side.with_source for side in sides)
    return Diff(listings[0], listings[1], comparison, _deltas(sides, documents), context, with_source)


def _deltas(sides: Sequence[Side], documents: Sequence[Document]) -> list[Delta]:
    """The statistics that changed. Those of a PTX diff come from the binaries, where they can be built."""
    figures = []
    for side, document in zip(sides, documents, strict=True):
        is_machine_code = side.stage == gathering.machine_stage(side.compilation)
        if not is_machine_code and side.stage != "ptx":
            return []
        try:
            figures.append(_figures(side, document if is_machine_code else None))
        except Error:  # PTX can be compared without a working ptxas
            return []
    return statistics.changes(*figures)


def _figures(side: Side, machine: Document | None) -> statistics.Figures:
    evidence = gathering.brief(side.compilation, machine)
    execution = Execution(gathering.with_launch(side.compilation, lambda: evidence))
    return statistics.with_traffic(statistics.headline_figures(evidence), execution)
