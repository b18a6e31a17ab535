"""Gives each library its GPU variant inside a capture, and its CPU variant outside.

Only the variables that depend on the answer change, in the library's own modules. So objects made earlier keep
their classes, and settings keep their values.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from codediff.programs.libraries import probing
from codediff.programs.libraries.variants import Variants, variants_of
from codediff.toolchain.device import surely_has_no_gpu


class _Libraries:
    def __init__(self) -> None:
        self._examined: set[str] = set()  # the names of modules
        self._variants: dict[str, Variants] = {}
        self._open, self._lock = 0, threading.RLock()
        self._stuck: dict[str, str] = {}  # the packages that keep their first answer, with the reason

    @contextlib.contextmanager
    def seeing_a_gpu(self, is_last: bool) -> Iterator[None]:
        """Around a capture. If the process ends with it, as `is_last` says, nothing is put back."""
        self._count(1, switch=True)
        try:
            yield
        finally:
            self._count(-1, switch=not is_last)

    def notes(self) -> list[str]:
        return [
            f"{package} looked for a GPU when it was imported, and keeps that answer, since it cannot be imported "
            f"twice ({reason}). To capture its kernels, restart Python and import it inside the capture."
            for package, reason in self._stuck.items()
        ]

    def _count(self, change: int, switch: bool) -> None:
        with self._lock:
            was_open, self._open = self._open > 0, self._open + change
            if switch and was_open != (self._open > 0) and surely_has_no_gpu():
                self._examine_new_modules()
                for variants in self._variants.values():
                    _switch(*(variants if self._open else reversed(variants)))

    def _examine_new_modules(self) -> None:
        new = sys.modules.keys() - self._examined
        self._examined |= new
        for package in sorted(probing.gpu_libraries(new)):
            modules = probing.loaded(package)
            if names := [name for name, module in modules.items() if probing.probes_at_import(module)]:
                try:
                    self._variants[package] = variants_of(package, names)
                except (Exception, SystemExit) as error:  # the library's own code
                    self._stuck[package] = f"{type(error).__name__}: {error}".splitlines()[0]


def _switch(wanted: dict[tuple[str, str], Any], other: dict[tuple[str, str], Any]) -> None:
    """What the modules hold now goes into `other`, for the way back."""
    successors: dict[int, tuple[Any, Any]] = {}
    for (module, name), value in wanted.items():
        variables = probing.variables_of(sys.modules.get(module))
        if name in variables:
            earlier = variables[name]
            if earlier is value or _is_device_function(earlier):  # captured kernels still call it
                continue
            other[module, name] = earlier
            if callable(earlier) and _owns(module, earlier):
                successors[id(earlier)] = earlier, value
        variables[name] = value
    if successors:
        _rebind(successors, {probing.package_of(module) for module, _ in wanted})


def _is_device_function(value: Any) -> bool:
    return type(value).__name__ == "CUDADispatcher" and bool(value.targetoptions.get("device"))


def _owns(module: str, function: Any) -> bool:
    return probing.package_of(str(getattr(function, "__module__", ""))) == probing.package_of(module)


def _rebind(successors: dict[int, tuple[Any, Any]], packages: set[str]) -> None:
    """`from library import solve` has left the function in other modules, such as the notebook's."""
    for variables in (*map(probing.variables_of, list(sys.modules.values())), *probing.running_scopes()):
        if probing.package_of(str(variables.get("__name__"))) not in packages:
            variables.update(
                {key: successors[id(value)][1] for key, value in variables.items() if id(value) in successors}
            )


libraries = _Libraries()
