"""The process that imports and builds one side of a review. `review/isolation.py` starts it."""

import contextlib
import importlib.metadata
import json
import os
import platform
import site
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import psutil

from codediff.api.kernel_lists import kernels_of
from codediff.api.kernel_table import rows_of
from codediff.model.errors import Error
from codediff.review import isolation, packages, transport
from codediff.review.isolation import Request, Response
from codediff.review.progress import Report
from codediff.review.redirect import Redirect
from codediff.toolchain import tools

_DISTRIBUTIONS = (
    "numba",
    "numba-cuda",
    "numba-cuda-mlir",
    "triton",
    "warp-lang",
    "nvidia-nvvm",
    "nvidia-cuda-nvrtc",
)


def serve(scratch: Path) -> NoReturn:
    request = isolation.read_request(scratch)
    redirect = (
        Redirect(Path(request.tree), Path(request.checkout)) if request.tree and request.checkout else None
    )
    if redirect:
        sys.meta_path.insert(0, redirect)
    if request.tree:  # what both sides import must come from the repository, and not from an installed copy
        sys.path[:0] = map(
            str, packages.project_folders(packages.locate(request.target) or Path(request.target))
        )

    def in_repository(text: str) -> str:
        return text.replace(f"{request.checkout}{os.sep}", "") if request.checkout else text

    with (scratch / isolation.PROGRESS).open("a", buffering=1) as progress:
        try:
            response = _built(request, lambda *step: print(f"{json.dumps(step)}\n", end="", file=progress))
        except Error as error:
            response = Response(error=(in_repository(error.cause), error.fix))
    response = response._replace(
        rows=[row._replace(reason=in_repository(row.reason)) for row in response.rows]
    )
    if redirect:
        inputs = (
            file
            for file in (*_inputs(request), *redirect.others)
            if not file.is_relative_to(scratch.resolve())
        )
        response = response._replace(read=isolation.stamps(inputs))
    (scratch / isolation.RESPONSE).write_bytes(transport.dumps(response, in_repository))
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(ValueError, OSError):  # the command may have closed it
            stream.flush()
    os._exit(0)  # a thread that the user's code left must not keep the review waiting


def _built(request: Request, report: Report) -> Response:
    found = kernels_of(request.target, request.options, report, request.command, ends_process=True)
    rows = rows_of(found.members, request.options, report, request.with_code)
    return Response(rows, dict(_versions()), found.status, found.launches)


def _versions() -> Iterator[tuple[str, str]]:
    yield "Python", platform.python_version()
    for name in _DISTRIBUTIONS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            yield name, importlib.metadata.version(name)


def _inputs(request: Request) -> Iterator[Path]:
    """The files that the result rests on: modules, libraries, tools, and whatever the command names."""
    modules = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    libraries = (region.path for region in getattr(psutil.Process(), "memory_maps", list)())
    programs = (tool.path for name in ("ptxas", "nvdisasm") for tool in tools.installed(name))
    for name in (*modules, *libraries, *programs, request.options.get("ptxas")):
        if isinstance(name, str) and Path(name).is_file() and not name.startswith("/dev/"):
            yield Path(name).resolve()
    yield from map(Path, site.getsitepackages())  # installing a package changes these folders
    for word in request.command:
        if os.path.exists(name := word.partition("::")[0]):  # noqa: PTH110 - unlike Path's, it never raises
            yield Path(name).resolve()
            yield from Path(name).resolve().rglob("*.py")
