"""For compilers whose calls cannot be packed without the user's kernel at hand."""

from typing import Any

from codediff.frontends.launching import Launcher
from codediff.model.errors import Error
from codediff.model.launch import Interface


class LauncherWithKernel(Launcher):
    """`original` tells the types of the parameters. No host code can reach these kernels' variables."""

    host_sets_variables = False

    def __init__(self, interface: Interface, compiled: Any = None) -> None:
        super().__init__(interface, compiled)
        self.original = interface.live if compiled is None else compiled
        if self.original is None:
            raise Error(
                f"{interface.details['name']} cannot be launched from a saved result alone, which holds no Python.",
                "Give load() the kernel's call too, or use apply().",
            )
