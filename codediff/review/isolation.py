"""Builds one side of a review in a process of its own: a revision, another Python, or a package under a command."""

import json
import math
import os
import pickle
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from codediff.model.errors import Error
from codediff.review import packages, revisions, transport
from codediff.review.progress import Report
from codediff.support import cache, process
from codediff.toolchain import tools
from codediff.toolchain.device import gpu_arch

_REQUEST, RESPONSE, PROGRESS = "request", "response", "progress"  # files in the scratch folder
_SHELL_STATE = ("_", "OLDPWD", "SHLVL", "COLUMNS", "LINES")  # variables that change from command to command
_LAST_LINES = 12


@dataclass(frozen=True)
class Request:
    target: str  # a path or an importable name
    options: Mapping[str, Any]
    command: tuple[str, ...] = ()
    with_code: bool = False  # each kernel's listing too, for a diff
    tree: str | None = None  # the working tree, where a side is a revision
    checkout: str | None = None  # the copy of this side's revision


class Response(NamedTuple):
    rows: Any = ()  # one for each kernel, as a table has them
    versions: Mapping[str, str] = {}  # of Python, and of the compilers that were used
    status: int | None = None  # the command's
    launches: int = 0  # of the target's kernels, by the command
    error: tuple[str, str] | None = None
    read: Mapping[
        str, tuple[int, int] | None
    ] = {}  # the stamp of each file that it rests on, outside the revision
    output: str = ""  # the end of what the process printed


def build(request: Request, python: str | None, revision: str | None, report: Report) -> Response:
    """A revision's response is kept in the cache, for as long as nothing that it rests on changes."""
    python = None if python is None else _interpreter(python)
    if revision is None:
        with process.scratch({}) as scratch:
            return _run(request, python, scratch, Path.cwd(), report)
    path = (packages.locate(request.target) or Path(request.target).expanduser()).resolve()
    found = revisions.resolve(path, revision)
    built = [
        file
        for folder in _packages_at(path, found.tree)
        for file in revisions.built_modules(found.tree, folder)
    ]
    variables = sorted(item for item in os.environ.items() if item[0] not in _SHELL_STATE)
    key = (
        "review",
        found,
        path,
        Path.cwd(),
        request,
        python or (sys.executable, sys.path),
        variables,
        gpu_arch(),
    )

    def make() -> bytes:
        return transport.dumps(
            _run_in_revision(replace(request, target=str(path)), python, found, built, report)
        )

    response: Response = transport.loads(cache.cached((*key, stamps(built)), make, _is_current))
    return response


def read_request(scratch: Path) -> Request:
    request: Request = pickle.loads((scratch / _REQUEST).read_bytes())
    return request


def stamps(files: Iterable[str | Path]) -> dict[str, tuple[int, int] | None]:
    """Each file's time of change and size; None where it does not exist."""
    found = {str(file): os.stat(file) if os.path.exists(file) else None for file in files}  # noqa: PTH110, PTH116
    return {file: status and (status.st_mtime_ns, status.st_size) for file, status in found.items()}


def _is_current(data: bytes) -> bool:
    try:
        response = transport.loads(data)
    except (pickle.UnpicklingError, AttributeError, ImportError, TypeError):  # another codediff wrote it
        return False
    return stamps(response.read) == response.read and not any(row.may_pass for row in response.rows)


def _packages_at(path: Path, tree: Path) -> set[Path]:
    """The folder of each top-level package that the target's modules belong to."""
    modules = packages.modules_in(path) if packages.locate(path) else []
    folders = {module.root / module.name.partition(".")[0] for module in modules}
    return {folder for folder in folders if folder.is_dir() and folder.is_relative_to(tree)}


def _run_in_revision(
    request: Request, python: str | None, revision: revisions.Revision, built: list[Path], report: Report
) -> Response:
    with process.scratch({}) as scratch:
        checkout = scratch.resolve() / "checkout" / revision.tree.name
        revisions.export(revision, checkout)

        def moved(path: Path) -> Path:
            return checkout / path.relative_to(revision.tree) if path.is_relative_to(revision.tree) else path

        def in_revision(word: str) -> str:
            return word.replace(f"{revision.tree}{os.sep}", f"{checkout}{os.sep}")

        target = moved(Path(request.target))
        if not target.exists():
            return Response()
        # A test that is newer than the revision is taken from the working tree.
        named = (
            Path(os.path.normpath(Path.cwd() / word.partition("::")[0]))
            for word in request.command[1:] or request.command
        )
        copied = [path for path in (*built, *named) if _copy_if_missing(path, moved(path))]
        moved(Path.cwd()).mkdir(parents=True, exist_ok=True)
        options = dict(request.options)
        if "options" in options:  # the folders of headers
            options["options"] = tuple(map(in_revision, process.flags("options", options["options"])))
        own = Request(
            str(target),
            options,
            tuple(map(in_revision, request.command)),
            request.with_code,
            str(revision.tree),
            str(checkout),
        )
        response = _run(own, python, scratch, moved(Path.cwd()), report)
    inside = (file for path in copied for file in path.rglob("*"))
    return response._replace(read={**response.read, **stamps((*copied, *inside))})


def _copy_if_missing(path: Path, copy: Path) -> bool:
    if not os.path.exists(path) or copy.exists():  # noqa: PTH110 - unlike Path's, it never raises
        return False
    copy.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
    return True


def _run(request: Request, python: str | None, scratch: Path, folder: Path, report: Report) -> Response:
    (scratch / _REQUEST).write_bytes(pickle.dumps(request, 5))
    (scratch / "path.json").write_text(
        json.dumps([str(Path(entry).absolute()) for entry in sys.path if entry])
    )
    with (scratch / PROGRESS).open("w+") as progress:

        def pass_on() -> None:
            for line in progress:
                report(*json.loads(line))

        command = [python or sys.executable, str(Path(__file__).with_name("bootstrap.py")), str(scratch)]
        environment = _environment(python, scratch, request.checkout is not None)
        done = process.run(
            command, folder=folder, deadline=math.inf, environment=environment, meanwhile=pass_on
        )
        pass_on()
    output = "\n".join(line[:300] for line in (done.stdout + done.stderr).strip().split("\n")[-_LAST_LINES:])
    if not (scratch / RESPONSE).exists():
        raise Error(
            f"{command[0]} ended with status {done.returncode} before the kernels were built.\n{output}".strip(),
            "Check that it can import your code."
            + " If it lacks a library, install codediff for it." * bool(python),
        )
    response: Response = transport.loads((scratch / RESPONSE).read_bytes())
    if response.error:
        raise Error("In the revision: " * bool(request.checkout) + response.error[0], response.error[1])
    return response._replace(output=output)


def _environment(python: str | None, scratch: Path, is_revision: bool) -> dict[str, str]:
    """Caches go to the scratch folder, and not into the working tree."""
    variables = {
        "NUMBA_CACHE_DIR": str(scratch / "numba"),
        "PYTEST_ADDOPTS": f"{os.environ.get('PYTEST_ADDOPTS', '')} -o 'cache_dir={scratch / 'pytest'}'",
    }
    if is_revision:  # Triton's entries name their source files, which will be gone
        variables["TRITON_CACHE_DIR"] = str(scratch / "triton")
    if python is None:
        return variables | process.python_path()
    # As if its environment were activated. Our nvdisasm only reads code, and serves where it has none.
    programs = Path(python).parent
    prefix = next((str(one) for one in (programs, programs.parent) if (one / "conda-meta").is_dir()), "")
    readers = (str(Path(tool.path).parent) for tool in tools.installed("nvdisasm")[:1])
    path = os.pathsep.join((str(programs), *os.get_exec_path(), *readers))
    return variables | {"PATH": path, "CONDA_PREFIX": prefix}


def _interpreter(python: str) -> str:
    """From a program's name or path, or an environment's folder. Its links are kept: they make the environment."""
    given = Path(python).expanduser()
    for candidate in (given, given / "bin/python", given / "Scripts/python.exe", given / "python.exe"):
        if found := shutil.which(candidate):
            return str(Path(found).absolute())
    raise Error(f"The Python {python} was not found.", "Give the path of its program, or of its environment.")
