"""Imports a user's modules afresh from their files, and leaves this process's own imports as they were."""

import contextlib
import importlib
import itertools
import linecache
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, NamedTuple

from codediff.frontends.common.patching import replaced
from codediff.review.packages import COMPILERS, Module, project_folders
from codediff.review.progress import Report


class Imported(NamedTuple):
    variables: list[Mapping[str, Any]]  # of each module that imported
    failures: dict[Module, str]  # why the others did not


@contextlib.contextmanager
def imported_afresh(modules: Sequence[Module], report: Report) -> Iterator[Imported]:
    """Within the block, `import` finds these modules."""
    path, loaded = sys.path, dict(sys.modules)
    imported, names, counter = Imported([], {}), set[str](), itertools.count(1)
    sys.path = list(path)
    importlib.invalidate_caches()
    linecache.checkcache()
    try:
        for root, group in itertools.groupby(modules, lambda module: module.root):
            own = list(group)
            sys.path.insert(0, str(root))
            # A script imports its neighbours, and its project's packages, by their plain names.
            scripts = (one.file.parent for one in own if not one.file.with_name("__init__.py").exists())
            sys.path += map(str, dict.fromkeys((*scripts, *project_folders(root))))
            _forget(tops := {module.name.partition(".")[0] for module in own})
            names |= tops
            for module in own:
                _import_into(imported, module)
                report("modules imported", next(counter), len(modules))
        yield imported
    finally:
        added = set(sys.path) - {str(Path(entry).absolute()) for entry in path}
        _forget(names | {name for name in sys.modules.keys() - loaded.keys() if _lies_in(name, added)})
        sys.modules.update(loaded)
        sys.path = path


def import_all(modules: Sequence[Module]) -> Imported:
    """The modules of a package that this process has imported, as `import` gives them."""
    imported = Imported([], {})
    for module in modules:
        _import_into(imported, module)
    return imported


def _import_into(imported: Imported, module: Module) -> None:
    if any(module.name.startswith(f"{failed.name}.") for failed in imported.failures):
        return  # its package's failure is reported once
    arguments, sys.argv = sys.argv, [str(module.file)]
    try:
        with replaced(SourceFileLoader, "set_data", _cache_if_installed):
            imported.variables.append(_variables_of(module))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # whatever the user's module raises, such as SystemExit or pytest's skip
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(module.file)]
        where = f" on line {lines[-1]}" if lines else ""
        imported.failures[module] = f"Importing {module.name} failed{where}: {type(error).__name__}: {error}"
    finally:
        sys.argv = arguments


def _cache_if_installed(write: Any, loader: Any, file: str, *args: Any, **kwargs: Any) -> None:
    """The user's folders get no bytecode: they are not ours to change, and it could hide a quick edit."""
    if {"site-packages", "dist-packages"} & set(Path(file).parts):
        write(loader, file, *args, **kwargs)


def _variables_of(module: Module) -> Mapping[str, Any]:
    """A file that `import` cannot reach, such as `k.v2.py`, `select.py` or one of a broken package, is run by its path."""
    has_name = module.file.suffix == ".py" and "." not in module.file.stem
    package = module.name.rpartition(".")[0]
    if has_name and (
        _can_be_imported(package)
        if package
        else not _is_library(module.name) or module.file.stem == "__init__"
    ):
        return vars(importlib.import_module(module.name))
    return runpy.run_path(str(module.file), run_name=module.name)


def _can_be_imported(package: str) -> bool:
    with contextlib.suppress(
        Exception, SystemExit
    ):  # the module may not need its package, and fails alike if it does
        return bool(importlib.import_module(package))
    return False


def _is_library(name: str) -> bool:
    return name in sys.stdlib_module_names or name in (*COMPILERS, "numpy", "torch", "__main__")


def _forget(packages: set[str]) -> None:
    """Extension modules stay, since most cannot be loaded twice."""
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        if top in packages and not _is_library(top) and not _file_of(module).endswith((".so", ".pyd")):
            del sys.modules[name]


def _lies_in(name: str, folders: set[str]) -> bool:
    """Whether a top-level module or package was found in one of these folders."""
    places = getattr(sys.modules[name], "__path__", [_file_of(sys.modules[name])]) if "." not in name else ()
    return any(str(Path(place).parent) in folders for place in places)


def _file_of(module: Any) -> str:
    return str(getattr(module, "__dict__", {}).get("__file__") or "")
