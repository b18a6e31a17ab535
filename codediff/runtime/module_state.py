"""What a kernel keeps outside its arguments, and how a tuned binary, which is another module, gets it."""

from dataclasses import replace

from codediff.frontends.common.variables import variables_of
from codediff.frontends.launching import Launcher, Loaded
from codediff.model.binary import PtxModule
from codediff.model.errors import Error
from codediff.model.guards import LaunchFacts
from codediff.model.launch import ModuleVariable


class ModuleState:
    """Variables that the kernel only reads are copied from the user's module before each launch.

    Those that it may write are not: two copies would part ways under a second stream, or through a pointer.
    """

    def __init__(self, launcher: Launcher, module: PtxModule, cubin: bytes | None) -> None:
        self._launcher = launcher
        variables = self._variables = variables_of(module, cubin)
        written = [variable.name for variable in variables if variable.written]
        self._carried = [v for v in variables if launcher.host_sets_variables and v.is_global_name]
        self.obstacle: str | None = None  # why no tuned binary can serve any call
        # With no other module in the program, the baseline's own variables are the true ones.
        self.stays_in_baseline = not self._carried
        if (
            launcher.interface.live is None
            and launcher.compiled is None
            and launcher.interface.details.get("holds_addresses")
        ):
            self.obstacle = (
                "The kernel holds the address of a global device array, which a saved result does not."
            )
            self.stays_in_baseline = False
        elif written:
            self.obstacle = (
                f"The kernel may write its module's variable {written[0]}, which no other binary shares."
            )
        elif any(variable.holds_addresses for variable in self._carried):
            self.obstacle = "The kernel's variables may hold addresses within its own module."
        self.is_carried, self.has_variables = bool(self._carried), bool(variables)

    def located(self) -> tuple[ModuleVariable, ...]:
        """Each with its address in the user's module, if the host may have set it there."""
        return tuple(
            replace(variable, address=self._launcher.address_of(variable.name))
            if variable in self._carried
            else variable
            for variable in self._variables
        )

    def copies(self, binary: Loaded, facts: LaunchFacts) -> list[tuple[int, int, int]]:
        """Each as (to, from, bytes)."""
        copies = []
        for variable in self._carried:
            source = self._launcher.address_of(variable.name)
            if source is None:
                raise Error(
                    f"The kernel reads {variable.name}, which the host may have set in a module that is not at hand."
                )
            if any(low < source + variable.size and source < high for low, high in facts.spans.values()):
                raise Error(f"An argument points into the module's variable {variable.name}.")
            copies.append((binary.address_of(variable.name, variable.size), source, variable.size))
        return copies
