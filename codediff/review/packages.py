"""Finds the Python modules that a file, a folder or a package's name stands for."""

import contextlib
import importlib.machinery
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from codediff.model.errors import Error

COMPILERS = frozenset(
    {"numba", "numba_cuda_mlir", "triton", "cupy", "cupyx", "warp", "cuda", "cutlass", "helion", "codediff"}
)
MOST_MODULES = 5000
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
# Code that is run and not imported, which may do anything. It is read only if it is the target itself.
_PROGRAM_FOLDERS = re.compile(
    r"tests?|docs?|examples?|benchmarks?|scripts|build|node_modules|__pycache__|\..*"
)
_PROGRAM_FILES = re.compile(r"__main__|setup|conftest|noxfile|manage|test_.*|.*_test|\..*")
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import\b|import[ \t]+([\w., \t]+))", re.MULTILINE)
_DEFINES_A_KERNEL = re.compile(rb"jit\b|vectorize\b|\.kernel\b|Kernel\(|RawModule\(|\.reduce\b")


class Module(NamedTuple):
    name: str
    file: Path
    root: Path  # the folder that must be on `sys.path` for it to have that name


def locate(target: Any) -> Path | None:
    """The Python file or the folder that a path, an importable name or an imported package means."""
    if inspect.ismodule(target):
        return next(map(Path, vars(target).get("__path__", ())), None)
    if not isinstance(target, os.PathLike) and not (
        isinstance(target, str) and target and "\n" not in target
    ):
        return None
    path = Path(os.path.expanduser(target))  # noqa: PTH111 - unlike Path's, these never raise
    if path.suffix.lower() == ".py" or os.path.isdir(path):  # noqa: PTH112
        return path
    return None if os.path.exists(path) else _by_name(os.fspath(target))  # noqa: PTH110


def modules_in(path: Path) -> list[Module]:
    """A file's one module, or a folder's, each package before its own modules."""
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    files = _files_in(path) if path.is_dir() else [path]
    imported = {name.partition(".")[0] for file in files for name in _imports(file)}
    return sorted(
        (_module(file, imported) for file in files), key=lambda one: (one.root, one.name.split("."))
    )


def project_folders(path: Path) -> list[Path]:
    """Where the packages of the project around a path lie: in its top folder, or in `src`."""
    for folder in (path.absolute(), *path.absolute().parents):
        if _is_project(folder):
            return [place for place in (folder / "src", folder) if place.is_dir()]
    return []


def imports_a_compiler(file: Path) -> bool:
    """Whether a file may hold kernels, told without running it. Imports of its neighbours are followed."""
    roots = [modules_in(file)[0].root, *project_folders(file)]
    waiting, seen = [file], set[Path]()
    while waiting:
        seen.add(current := waiting.pop())
        for name in _imports(current):
            if name.partition(".")[0] in COMPILERS:
                return True
            level = len(name) - len(name.lstrip("."))
            places = current.absolute().parents[level - 1 : level] if level else roots
            first = name.lstrip(".").partition(".")[0]
            found = (
                one for place in places for one in (*(place / first).rglob("*.py"), place / f"{first}.py")
            )
            waiting += {one for one in found if one.is_file()} - {*seen, *waiting}
    return False


def files_with_kernels(module: Module) -> list[Path]:
    """Those of a module, or of a package's modules, that look as if they define a kernel."""
    files = sorted(_files_in(module.file.parent)) if module.file.stem == "__init__" else [module.file]
    return [
        file for file in files if not os.access(file, os.R_OK) or _DEFINES_A_KERNEL.search(file.read_bytes())
    ]


def _by_name(name: str) -> Path | None:
    """Nothing is imported. The working folder and its `src` come before what is installed."""
    first, *rest = name.split(".")
    if not all(part.isidentifier() for part in (first, *rest)) or first in sys.stdlib_module_names:
        return None
    places = [Path(first), Path("src", first)]
    if spec := importlib.util.find_spec(first):
        places += map(Path, spec.submodule_search_locations or [str(spec.origin).removesuffix(".py")])
    candidates = (Path(f"{place.joinpath(*rest)}{suffix}") for place in places for suffix in ("", ".py"))
    return next((path for path in candidates if os.path.isdir(path) or _is_module(path)), None)  # noqa: PTH112


def _is_module(path: Path) -> bool:
    return path.suffix == ".py" and os.path.isfile(path)  # noqa: PTH113 - unlike Path's, it never raises


def _is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _PROJECT_FILES)  # noqa: PTH110


def _files_in(folder: Path) -> list[Path]:
    """The scripts at the top of a project are left out, where it has packages."""
    is_package = (folder / "__init__.py").is_file()
    if not is_package and (folder / "src").is_dir() and (files := _files_in(folder / "src")):
        return files
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = (name for name in folders if _holds_modules(Path(parent, name)))
        stems = (name.removesuffix(".py") for name in names if name.endswith(".py"))
        files += (Path(parent, f"{stem}.py") for stem in stems if not _PROGRAM_FILES.fullmatch(stem))
        if len(files) > MOST_MODULES:
            raise Error(f"{folder} has over {MOST_MODULES:,} modules.", "Give the folder of one package.")
    if not is_package and _is_project(folder) and any(file.name == "__init__.py" for file in files):
        return [file for file in files if file.parent != folder]
    return files


def _holds_modules(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110
    return not is_environment and not _PROGRAM_FOLDERS.fullmatch(folder.name)


def _imports(file: Path) -> Iterator[str]:
    """The dotted names after `import` and `from`. A file that cannot be read is reported when it is imported."""
    with contextlib.suppress(OSError):
        for source, names in _IMPORT.findall(file.read_bytes() if file.is_file() else b""):
            yield from (source or re.sub(rb"\bas\s+\w+", b"", names)).decode().replace(",", " ").split()


def _module(file: Path, imported: set[str]) -> Module:
    parts: Sequence[str] = [] if file.stem == "__init__" else [file.stem]
    root, is_relative = file.parent, "" in imported and any(name.startswith(".") for name in _imports(file))
    while root != root.parent and (_is_package(root, imported) or (is_relative and root == file.parent)):
        parts, root = [root.name, *parts], root.parent
    return Module(".".join(parts), file, root)


def _is_package(folder: Path, imported: set[str]) -> bool:
    """A folder with no `__init__.py` is a package if it lies in one, or if its modules import it by name."""
    name = folder.name
    if (folder / "__init__.py").is_file() or (
        name.isidentifier() and (folder.parent / "__init__.py").is_file()
    ):
        return True
    if name not in imported or (folder / name).is_dir() or (folder / f"{name}.py").is_file():
        return False
    installed = importlib.machinery.PathFinder.find_spec(name)
    return installed is None or installed.origin is None
