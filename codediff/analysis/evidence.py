"""Everything that statistics and findings are drawn from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from codediff.analysis import occupancy as hardware
from codediff.analysis.gpus import Gpu
from codediff.analysis.occupancy import Occupancy
from codediff.analysis.warps.memory import Argument
from codediff.model.binary import Resources
from codediff.model.code import Document, Origin
from codediff.model.geometry import Dim3, Launch
from codediff.model.wide_values import WideValue

_BARRIERS = 16  # that a block can name


@dataclass(frozen=True)
class Evidence:
    name: str
    origin: Origin
    resources: Resources = Resources()  # noqa: RUF009 - it is immutable
    machine: Document | None = None  # SASS, AMDGCN or a CPU's assembly
    ptx: Document | None = None
    live: Mapping[int, int] = field(default_factory=dict)  # live registers at each address of the kernel
    threads: int | None = None  # in a block
    launch: Launch | None = None
    data_types: frozenset[str] = frozenset()
    cap: int | None = None  # the register cap that the user asked for
    block_bound: int | None = None  # the most threads that launch bounds allow
    uncapped: Resources | None = None  # the same PTX without cap and bounds, if this build spills under them
    whole: Resources | None = None  # the same PTX as a whole program, if this build is relocatable
    stated: Mapping[str, int | None] = field(default_factory=dict)  # figures that a compiler reports itself
    carveout: int | None = None
    frontend: str = ""  # its id, so that advice is in the author's language
    block: Dim3 | None = None  # the launch's, or the option's
    gpu: Gpu | None = None  # that the grid must fill: the one at hand, or a common one of this architecture
    arguments: Sequence[Argument] | None = None  # one for each parameter in the PTX
    is_remapped: bool = False  # an edit changed the launch, so it is not the one that the author would write
    is_cooperative: bool = False  # its blocks wait for each other, so all must run at once
    ttir: Document | None = None  # for a Triton kernel
    with_lines: Callable[[], bytes | None] = lambda: None  # the cubin, built with line information
    # The float64 values, where the front end knows them better than PTX tells.
    wide_values: Callable[[], Sequence[WideValue] | None] = lambda: None
    # Which of these edits apply and are not made yet; and what the kernel becomes with them, if it builds.
    offered: Callable[[Sequence[str]], list[str]] = lambda names: []
    # What to write to allow an offered edit that would reorder float sums; None if it would not.
    inexact_setting: Callable[[str], object] = lambda name: None
    edited: Callable[[tuple[str, ...]], "Evidence | None"] = lambda names: None

    @property
    def is_cuda(self) -> bool:
        return self.machine is None or self.machine.code.language in ("sass", "ptx")

    @property
    def shared(self) -> int:
        """A block's shared memory, static and dynamic."""
        return (self.resources.shared or 0) + (self.launch.shared if self.launch else 0)

    def occupancy(self, registers: int | None = None, shared: int | None = None) -> Occupancy | None:
        """The kernel's own, or what it would be with other figures."""
        arch, stated = self.origin.arch or "", self.stated
        if (waves := stated.get("waves")) and (most := stated.get("max_waves")):
            return hardware.amd_occupancy(arch, waves, most, stated.get("lds") or 0, self.threads)
        registers = registers or stated.get("registers") or self.resources.registers
        if not (arch and self.is_cuda and registers and self.threads):
            return None
        shared = self.shared if shared is None else shared
        return hardware.occupancy(arch, registers, shared, self.threads, self._barriers(), self.carveout)

    def _barriers(self) -> int:
        """A block takes every barrier up to the highest that it names, and all if a register names one."""
        found = (line.instruction for line in (self.machine.lines if self.machine else ()))
        names = {i.operands[0] for i in found if i and i.opcode == "BAR" and i.operands}
        return max((int(name, 16) + 1 if name.startswith("0x") else _BARRIERS for name in names), default=1)
