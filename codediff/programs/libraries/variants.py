"""What a library's modules hold with a GPU and without one, found by importing private copies of it."""

import contextlib
import importlib
import io
import re
import sys
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from codediff.programs.hooks import Listener, hooks
from codediff.programs.libraries.probing import loaded, source_of

_DEPTH = 3
_PLAIN = (bool, int, float, str, type(None))
_Variables = dict[tuple[str, str], Any]  # by the names of the module and of the variable


class Variants(NamedTuple):
    """The variables that differ."""

    with_gpu: _Variables
    without_gpu: _Variables


class _StandIn(Listener):
    captures = True


def variants_of(package: str, probing: Sequence[str]) -> Variants:
    """No capture may be open. Raises what the import of a module in `probing` raises."""
    without_gpu = _imported_again(package, probing)
    hooks.add(listener := _StandIn())
    try:
        with_gpu = _imported_again(package, probing)
    finally:
        hooks.remove(listener)
    return Variants(_unlike(with_gpu, without_gpu), _unlike(without_gpu, with_gpu))


def _unlike(own: _Variables, other: _Variables) -> _Variables:
    return {
        key: value
        for key, value in own.items()
        if key not in other or _outline(value) != _outline(other[key])
    }


def _imported_again(package: str, probing: Sequence[str]) -> _Variables:
    found: dict[str, dict[str, Any]] = {}
    with _set_aside(package) as names, _silenced():
        for name in (*probing, *names):
            try:
                importlib.import_module(name)
            except Exception:  # a module that only the other variant imports
                if name in probing:
                    raise
            for new, module in loaded(package).items():
                found.setdefault(new, dict(vars(module)))  # a later import may rebind a package's names
    return {
        (module, name): value
        for module, variables in found.items()
        for name, value in variables.items()
        if not name.startswith("__")
    }


@contextlib.contextmanager
def _set_aside(package: str) -> Iterator[list[str]]:
    """Modules of mere settings stay, so that the copies read what the user has set."""
    live = loaded(package)
    imports = re.compile(rf"^\s*(from|import)\s+(\.|(numba|cupy|{package})\b)", re.MULTILINE)
    names = [
        n for n, module in live.items() if "__path__" in vars(module) or imports.search(source_of(module))
    ]
    for name in names:
        del sys.modules[name]
    try:
        yield names
    finally:
        for name in loaded(package):
            del sys.modules[name]
        sys.modules.update(live)


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def _outline(value: Any, depth: int = _DEPTH) -> Any:
    """Equal for what two imports of one module make alike."""
    kind = type(value)
    if kind in _PLAIN:
        return repr(value)
    if issubclass(kind, types.ModuleType):
        return value.__name__
    if not depth:
        return kind.__qualname__
    parts: Any
    if kind is types.FunctionType:
        parts = value.__module__, value.__qualname__, value.__code__.co_firstlineno, value.__defaults__
    elif kind in (tuple, list):
        parts = value
    elif kind is dict:
        parts = *value, *value.values()
    elif "py_func" in getattr(value, "__dict__", ()):
        parts = (value.py_func,)
    else:
        parts = [item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")]
    return kind.__qualname__, *(_outline(part, depth - 1) for part in parts)
