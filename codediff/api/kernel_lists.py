"""The kernels of a capture, a module, a package or a file, each as a target of its own."""

import contextlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from codediff.api import members as listing
from codediff.api.members import Member
from codediff.api.options import all_option_names
from codediff.api.parts import parts_of
from codediff.api.programs import capture
from codediff.frontends.common import python_stages
from codediff.frontends.numba.gpu import declared
from codediff.model.errors import Error, unknown
from codediff.results.capture import Capture
from codediff.results.kernel_table import nothing_built
from codediff.review import commands, importing, packages, progress
from codediff.review.summary import NO_KERNELS
from codediff.support.text import read_bytes
from codediff.toolchain.device import normalise_arch


class Found(NamedTuple):
    members: list[Member]
    status: int | None = None  # of the command that supplied launches
    launches: int = 0  # how many kernels were launched


def is_collection(target: Any) -> bool:
    """Whether it is a capture, a module, a Python file, a folder or a package's name."""
    return isinstance(target, Capture) or inspect.ismodule(target) or packages.locate(target) is not None


def is_all_configs(options: Mapping[str, Any]) -> bool:
    return isinstance(options.get("config"), str) and options["config"] == "all"


def kernels_of(
    target: Any,
    options: Mapping[str, Any],
    report: progress.Report = progress.ignore,
    command: Sequence[str] = (),
    ends_process: bool = False,
) -> Found:
    """Those that `entry` leaves, which may be none. `ends_process` is for a process that does nothing after this."""
    if not is_collection(target):
        if command:
            raise Error(
                f"{target} is not Python, so no command launches its kernels.", "Leave the command out."
            )
        return Found(
            [listing.of_part(part) for part in parts_of(target, options)]
            or [Member(Path(target).stem, "", target)]
        )
    _check(options)
    found = _all_of(target, report, command, ends_process)
    return found._replace(members=_chosen(found.members, options))


def required(
    target: Any, options: Mapping[str, Any], report: progress.Report = progress.ignore
) -> list[Member]:
    """A collection's kernels, or an autotuned kernel's configs. To have none is an error."""
    if not is_collection(target):
        if (configs := listing.by_config(listing.of_kernel(target))) is None:
            raise Error('config="all" is for a kernel under @triton.autotune.', "Leave config out.")
        return configs
    _check(options)
    members = _all_of(target, report).members
    if members and members[0].failure and (path := packages.locate(target)) and path.is_file():
        raise Error(
            members[0].failure.removesuffix(NO_KERNELS).strip(),
            'Correct that, or move what needs a GPU or arguments under `if __name__ == "__main__":`.',
        )
    if not (chosen := _chosen(members, options)):
        raise (
            unknown("kernel", options["entry"], (one.name for one in members))
            if members
            else nothing_built([])
        )
    return chosen


def only_kernel(target: Any, stage: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A Python file or a package stands for its kernel, in any stage that Python itself does not have."""
    path = packages.locate(target)
    if path is None or (stage in (None, *python_stages.STAGES) and not path.is_dir()):
        return target, options
    first, *others = members = required(target, options)
    if others:
        raise Error(
            f"{path} has {len(members)} kernels: {', '.join(listing.labels_of(members)[:20])}.",
            "Choose one with entry=.",
        )
    if first.failure:
        raise Error(first.failure)
    return first.target, {name: value for name, value in options.items() if name != "entry"}


def _check(options: Mapping[str, Any]) -> None:
    """A mistake in the options is no fault of each kernel's."""
    for name in options.keys() - all_option_names():
        raise unknown("option", name, all_option_names())
    if options.get("arch") is not None:
        normalise_arch(options["arch"])


def _chosen(members: Sequence[Member], options: Mapping[str, Any]) -> list[Member]:
    named = zip(members, listing.labels_of(members), strict=True)
    wanted = options.get("entry")
    chosen = [
        one
        for one, label in named
        if wanted in (None, label, one.name, one.name.removeprefix(f"{one.module}."))
    ]
    chosen = chosen or [one for one in members if one.failure]  # it may be in a module that did not import
    if is_all_configs(options):
        return [config for one in chosen for config in (not one.failure and listing.by_config(one)) or [one]]
    return chosen


def _all_of(
    target: Any, report: progress.Report, command: Sequence[str] = (), ends_process: bool = False
) -> Found:
    """Modules are imported under a capture, so that they need no GPU and their launches are seen."""
    if isinstance(target, Capture):
        return Found([listing.of_launch(kernel) for kernel in target])
    if (path := packages.locate(target)) is None:
        return Found(_qualified(listing.of_modules([vars(target)], [])))
    if not path.is_dir():
        read_bytes(path)
    modules, run = packages.modules_in(path), capture(max_bytes=0)
    run._ends_process = ends_process
    with contextlib.ExitStack() as stack:
        for context in (run, declared.surviving_failures(), contextlib.redirect_stdout(sys.stderr)):
            stack.enter_context(context)
        if inspect.ismodule(target):
            imported = importing.import_all(modules)
        else:
            imported = stack.enter_context(importing.imported_afresh(modules, report))
        at_import = len(run)
        status = commands.run(command) if command else None
    launched = [
        *run.kernels[:at_import],
        *listing.launched_from(path, imported.variables, run.kernels[at_import:]),
    ]
    failed = [listing.of_failure(module, reason) for module, reason in imported.failures.items()]
    return Found(
        [*failed, *_qualified(listing.of_modules(imported.variables, launched))], status, len(launched)
    )


def _qualified(members: Sequence[Member]) -> list[Member]:
    """A name that kernels of several modules share takes the module's before it."""
    modules = defaultdict[str, set[str]](set)
    for member in members:
        modules[member.name] |= {member.module} - {""}
    return [
        one._replace(name=f"{one.module}.{one.name}") if one.module and len(modules[one.name]) > 1 else one
        for one in members
    ]
