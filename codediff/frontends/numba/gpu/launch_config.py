"""Answers the extensions that read `numba.cuda.launchconfig` during a compile, as a launch would."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from numba.cuda import dispatcher, launchconfig

from codediff.frontends.common.patching import replaced
from codediff.model.geometry import Launch


class LaunchConfig:
    def __init__(self, kernel: Any, launch: Launch | None, args: tuple[Any, ...] | None) -> None:
        self._kernel, self.launch, self._args = kernel, launch, args
        self._config: Any = None
        self.was_read = False  # if so, the code may hold for this launch alone

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with (
            replaced(launchconfig._dispatcher, "get_current_launch_config", self._current),
            replaced(launchconfig._dispatcher, "get_current_launch_args", lambda _: self._args),
        ):
            yield
        self._args = None  # the compile is kept for longer than its arrays should be

    def _current(self, _: Any) -> Any:
        """Numba itself asks in every compile, only to see whether an extension has marked the answer."""
        frame: Any = sys._getframe(2)
        while frame.f_globals is vars(launchconfig):
            frame = frame.f_back
        if not (self.was_read or str(frame.f_globals.get("__name__")).startswith("numba.")):
            self.was_read = True
            if self.launch:
                grid, block, shared = self.launch.grid, self.launch.block, self.launch.shared
                with warnings.catch_warnings(action="ignore"):  # about a small grid
                    self._config = dispatcher._LaunchConfiguration(self._kernel, grid, block, 0, shared)
        return self._config
