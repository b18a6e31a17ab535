"""Runs code when a module is imported, without importing it."""

import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Callable, Sequence


def when_imported(name: str, action: Callable[[], object]) -> Callable[[], None]:
    """Calls `action` now if the module is loaded, else as soon as it is. The result cancels that."""
    finder = _AfterImport(name, action)
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, finder)
    return finder.cancel


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name = name
        self._action: Callable[[], object] | None = action

    def cancel(self) -> None:
        self._action = None
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_then_act(module: types.ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self._action:  # a loader may serve other modules too
                    action, self._action = self._action, None
                    action()

            spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec
