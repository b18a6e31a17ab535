"""`kernel.forall(n)`, whose block depends on the compiled kernel."""

from dataclasses import dataclass

from codediff.toolchain.cubin import Cubin

_WARP, _MOST_THREADS = 32, 1024
_PARTITIONS, _REGISTERS_PER_PARTITION, _REGISTER_STEP = 4, 16384, 8


@dataclass(frozen=True)
class ForAll:
    """Stands for the grid and the block of a call."""

    tasks: int
    shared: int = 0

    def config(self, block: int) -> tuple[int, int, int, int]:
        return max(1, -(-self.tasks // block)), block, 0, self.shared


def largest_block(cubin: Cubin, entry: str) -> int:
    """What the driver reports as the kernel's most threads, which is the block that Numba takes."""
    registers = -(-(cubin.resources(entry).registers or 1) // _REGISTER_STEP) * _REGISTER_STEP
    fitting = _REGISTERS_PER_PARTITION // (registers * _WARP) * _PARTITIONS * _WARP
    return min(fitting, cubin.block_bound(entry) or _MOST_THREADS, _MOST_THREADS)
