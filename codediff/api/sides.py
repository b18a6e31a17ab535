"""Builds every kernel of one side of a review, here or in a process of its own."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from codediff.api.kernel_lists import kernels_of
from codediff.api.kernel_table import rows_of
from codediff.model.errors import Error
from codediff.results.kernel_table import Row
from codediff.review import isolation, packages, revisions
from codediff.review.progress import Report
from codediff.support.process import flags
from codediff.toolchain.acf import read_acf
from codediff.toolchain.device import gpu_arch

ISOLATING_OPTIONS = ("revision", "python", "command")
_VIEW_ONLY = ("source", "dbinfo", "context", "lines", "stalls")  # they change no build, so they miss no cache


class BuiltSide(NamedTuple):
    name: str
    rows: Sequence[Row]
    versions: Mapping[str, str] = {}
    remark: str = ""  # on how the command ended
    idle_command: Error | None = None  # if the command launched none of the kernels


def is_isolated(options: Mapping[str, Any]) -> bool:
    return any(options.get(name) is not None for name in ISOLATING_OPTIONS)


def built_side(
    target: Any, options: Mapping[str, Any], report: Report, with_code: bool, in_repository: bool = False
) -> BuiltSide:
    """A path is imported in another process, since two versions of one package cannot share one."""
    revision, python, command = (options.get(name) for name in ISOLATING_OPTIONS)
    build_options = {
        name: value
        for name, value in sorted(options.items())
        if name not in (*ISOLATING_OPTIONS, *_VIEW_ONLY)
        and value is not None
        and (name, value) != ("cleanup", True)
    }
    if not isinstance(target, str | os.PathLike):
        if is_isolated(options):
            raise Error(
                "Another process cannot be given this target.", "Give the path of its file or package."
            )
        rows = rows_of(kernels_of(target, build_options, report).members, build_options, report, with_code)
        return BuiltSide(getattr(target, "__name__", type(target).__name__.lower()), rows)
    name = str(revision or ("the working tree" if in_repository else target)) + (
        f" under {python}" if python else ""
    )
    path = packages.locate(target) or Path(target).expanduser()
    tree = str(revisions.working_tree(path)) if in_repository else None
    if in_repository and revision is None and not path.exists():
        return BuiltSide(name, [])
    request = isolation.Request(
        os.fspath(target),
        _for_any_folder(build_options),
        flags("command", command or ()),
        with_code,
        tree,
    )
    response = isolation.build(
        request,
        python and os.fspath(python),
        revision,
        lambda what, *steps: report(f"{what} in {name}", *steps),
    )
    return _side_of(response, name, request.command)


def _side_of(response: isolation.Response, name: str, command: Sequence[str]) -> BuiltSide:
    built = BuiltSide(name, response.rows, response.versions)
    if response.status is not None and not response.launches:
        idle = Error(
            f"In {name}, `{shlex.join(command)}` ended with status {response.status}, and launched none "
            f"of the kernels.\n{response.output}".strip(),
            "Give a command that launches them in its own process, and does not skip them for want of a GPU.",
        )
        return built._replace(remark=idle.cause, idle_command=idle)
    if response.status:
        excuse = "" if gpu_arch() else " Without a GPU nothing is computed, so checks of results fail."
        return built._replace(
            remark=f"The command ended with status {response.status}.{excuse} Launches after a failure are not seen."
        )
    return built


def _for_any_folder(options: Mapping[str, Any]) -> dict[str, Any]:
    """A revision is built in another working folder, where relative paths would mean other files."""
    own = {name: bytes(read_acf(options[name])) for name in ("acf", "ptxas_acf") if name in options}
    is_path = isinstance(ptxas := options.get("ptxas"), str | os.PathLike) and Path(ptxas).exists()
    return {**options, **own, **({"ptxas": str(Path(str(ptxas)).absolute())} if is_path else {})}
