"""Everything that statistics and findings are drawn from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from codediff.model.binary import Resources
from codediff.model.code import Document, Origin
from codediff.model.geometry import Launch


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

    @property
    def shared(self) -> int:
        """A block's shared memory, static and dynamic."""
        return (self.resources.shared or 0) + (self.launch.shared if self.launch else 0)
