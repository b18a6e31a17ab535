"""The statistics of many kernels, in one table."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from codediff.api import kernel_lists
from codediff.api.kernel_lists import Member
from codediff.api.options import all_option_names, one_side
from codediff.api.parts import parts_of
from codediff.api.targets import call
from codediff.model.errors import Error, unknown
from codediff.pipeline.compilation import Compilation
from codediff.results.kernel_table import KernelTable, Row
from codediff.results.stats import Stats
from codediff.support.labels import unique_labels
from codediff.support.process import in_parallel
from codediff.toolchain.device import normalise_arch

_MOST_KERNELS = 1000
_MOST_THREADS = 8
_NO_ARGUMENTS = (
    "Its arguments are not known. Declare a signature, or add a line such as "
    "`example = codediff.call(kernel)[grid, block](x, y)` to its module, or capture a program that launches it."
)


def stats_or_table(
    target: Any, options: Mapping[str, Any], stats_of: Callable[[Compilation], Stats]
) -> KernelTable | Stats:
    """A table, unless the target is one kernel or a file of one."""
    all_configs = isinstance(options.get("config"), str) and options["config"] == "all"
    members, wanted = kernel_lists.members_of(target), options.get("entry")
    shared = {
        name: value
        for name, value in options.items()
        if name != "entry" and not (all_configs and name == "config")
    }
    if members is not None:
        members = _checked(members, wanted, shared)
        if all_configs:
            members = [one for member in members for one in kernel_lists.by_config(member) or [member]]
    elif all_configs:
        members = kernel_lists.by_config(Member(kernel_lists.name_of(call(target).function), "", target))
        if members is None:
            raise Error('config="all" is for a kernel under @triton.autotune.', "Leave config out.")
    elif len(parts := parts_of(target, options)) > 1:
        members = [Member(part.name, part.arch or "", part) for part in parts]
    else:  # a file's one part holds its compile
        return stats_of(one_side(parts[0] if parts else target, options, "cuda").compilation)
    if len(members) > _MOST_KERNELS:
        raise Error(
            f"There are {len(members):,} kernels, over the limit of {_MOST_KERNELS:,} for one table.",
            "Choose some with entry= or arch=.",
        )
    rows: list[Any] = [None] * len(members)
    waiting = iter(list(enumerate(members)))

    def work() -> None:
        for index, member in waiting:
            rows[index] = _row(member, shared, stats_of)

    in_parallel(*(work for _ in range(min(len(members), os.cpu_count() or 1, _MOST_THREADS) or 1)))
    labels = unique_labels([(row.name, row.variant) for row in rows])
    labelled = [row._replace(label=label) for row, label in zip(rows, labels, strict=True)]
    return KernelTable(labelled, keep_order=all_configs)


def _checked(members: list[Member], wanted: Any, options: Mapping[str, Any]) -> list[Member]:
    """A mistake in the options is no fault of each kernel's."""
    for name in options.keys() - all_option_names():
        raise unknown("option", name, all_option_names())
    if options.get("arch") is not None:
        normalise_arch(options["arch"])
    if not members:
        raise Error(
            "There is no kernel here.",
            "A capture must launch one. A module must hold one, under its compiler's decorator.",
        )
    chosen = [member for member in members if wanted in (None, member.name)]
    if not chosen:
        raise unknown("kernel", wanted, (member.name for member in members))
    return chosen


def _row(member: Member, options: Mapping[str, Any], stats_of: Callable[[Compilation], Stats]) -> Row:
    row = functools.partial(Row, member.name, member.name, member.variant, member.time)
    try:
        return row(stats_of(one_side(member.target, {**options, **member.options}, "cuda").compilation), "")
    except Error as error:
        lacks_arguments = not member.variant and error.fix.startswith("Write a call")
        return row(None, _NO_ARGUMENTS if lacks_arguments else error.cause)
