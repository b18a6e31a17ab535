"""For a capture's panel: chooses the kernel whose search is shown below the table of all of them."""

from collections.abc import Callable

import ipywidgets as widgets

from codediff.ui.panel.kernel_runner import KernelRunner
from codediff.ui.panel.runner import Runner


class KernelPicker:
    """The menu of a capture's kernels. It follows the one that is being searched, until the user picks one."""

    def __init__(self, on_pick: Callable[[], None]) -> None:
        self.menu = widgets.Dropdown(
            description="Kernel", layout={"width": "max-content"}, style={"description_width": "initial"}
        )
        self.summary = widgets.HTML()
        self.box = widgets.VBox([self.menu, self.summary], layout={"display": "none"})
        self._on_pick, self._follows, self._is_updating = on_pick, True, False
        self.menu.observe(self._picked, "value")

    def update(self, runner: Runner) -> KernelRunner | None:
        kernels = runner.kernels
        active = [label for label, kernel in kernels.items() if kernel.activity and self._follows]
        label = next((one for one in (*active, self.menu.value, *kernels) if one in kernels), None)
        self._is_updating = True
        try:
            self.menu.options = tuple(kernels)
            self.menu.value = label
        finally:
            self._is_updating = False
        self.box.layout.display = None if kernels else "none"
        return kernels[label] if label else None

    def _picked(self, _: object) -> None:
        if not self._is_updating:
            self._follows = False
            self._on_pick()
