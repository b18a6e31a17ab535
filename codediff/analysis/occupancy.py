"""Theoretical occupancy: how many warps of a kernel one multiprocessor can hold at once."""

from dataclasses import dataclass
from typing import NamedTuple

from codediff.toolchain.device import capability, wave_size

WARP = 32
MAX_THREADS = 1024
MAX_BLOCK_Z = 64  # a block's x and y are bound by MAX_THREADS alone
MAX_REGISTERS = 255
MIN_REGISTERS = 24  # ptxas raises a lower cap
_PARTITIONS = 4  # each warp lives in one quarter of the multiprocessor
_REGISTERS_PER_PARTITION = 65536 // _PARTITIONS
_REGISTER_STEP = 8


class Limits(NamedTuple):
    """What one multiprocessor has."""

    warps: int
    blocks: int
    shared_sizes: tuple[int, ...]  # the KiB of its L1 cache that can become shared memory
    barriers: int | None = None  # for all its blocks, where they can run out
    reserved_shared: int = 1024  # for each block
    shared_step: int = 128

    @property
    def shared(self) -> int:
        return self.shared_sizes[-1] * 1024


_TO_100 = (0, 8, 16, 32, 64, 100)
_TO_164 = (*_TO_100, 132, 164)
_TO_228 = (*_TO_164, 196, 228)
_LIMITS = {
    (7, 0): Limits(64, 32, (0, 8, 16, 32, 64, 96), None, 0, 256),
    (7, 5): Limits(32, 16, (32, 64), None, 0, 256),
    (8, 0): Limits(64, 32, _TO_164),
    **dict.fromkeys([(8, 6), (8, 8)], Limits(48, 16, _TO_100)),
    (8, 7): Limits(48, 16, _TO_164),
    (8, 9): Limits(48, 24, _TO_100),
    **dict.fromkeys([(9, 0), (10, 0)], Limits(64, 32, _TO_228, 64)),
    (10, 3): Limits(64, 32, _TO_228, 32),
    (10, 7): Limits(32, 16, (*_TO_228, 328), 16),
    **dict.fromkeys([(10, 1), (11, 0)], Limits(48, 24, _TO_228, 24)),
    **dict.fromkeys([(12, 0), (12, 1)], Limits(48, 24, _TO_100, 24)),
}
# What four SIMD units share: a compute unit's LDS, or on RDNA a workgroup processor's. The first match counts.
_AMD_LDS = {
    "gfx950": 160 * 1024,
    "gfx9": 64 * 1024,
    **dict.fromkeys(("gfx10", "gfx11", "gfx120"), 128 * 1024),
}
_AMD_SIMDS = 4


@dataclass(frozen=True)
class Occupancy:
    block: int | None  # threads
    warps: int  # resident on one multiprocessor
    ratio: float  # of the most that it can hold
    limit: str | None  # registers, shared memory, barriers, warps or blocks
    blocks: int | None = None
    next_registers: int | None = None  # the most registers with which one more block would fit


def limits(arch: str) -> Limits | None:
    return _LIMITS.get(capability(arch))


def occupancy(
    arch: str, registers: int, shared: int, threads: int, barriers: int = 1, carveout: int | None = None
) -> Occupancy | None:
    """The kernel's occupancy; None for an architecture whose limits are not known.

    `shared` is static and dynamic together. `carveout` is the percentage of the most shared memory that the
    kernel asks for; it gets the next size that exists, and that holds one block.
    """
    hardware = limits(arch)
    if hardware is None:
        return None
    warps = -(-threads // WARP)
    taken = _round_up(shared + hardware.reserved_shared, hardware.shared_step)
    asked = hardware.shared if carveout is None or carveout < 0 else hardware.shared * carveout // 100
    room = next((1024 * size for size in hardware.shared_sizes if 1024 * size >= max(asked, taken)), 0)
    others = {  # a tie goes to the first, which the user can do least about
        "warps": hardware.warps // warps if threads <= MAX_THREADS else 0,
        "blocks": hardware.blocks,
        "barriers": hardware.barriers // barriers if hardware.barriers and barriers else hardware.blocks,
        "shared memory": room // taken if taken else hardware.blocks,
    }
    fits = {**others, "registers": _warps_by_registers(registers) // warps}
    limit = min(fits, key=fits.__getitem__)
    blocks = fits[limit]
    step = registers_for(blocks + 1, threads) if limit == "registers" else None
    return Occupancy(threads, blocks * warps, blocks * warps / hardware.warps, limit, blocks, step)


def amd_occupancy(arch: str, waves: int, most: int, lds: int, threads: int | None) -> Occupancy:
    """Waves on each SIMD unit. The compiler's own figure, `waves`, leaves out LDS that is asked for at launch."""
    capacity = next((size for name, size in _AMD_LDS.items() if arch.startswith(name)), None)
    if capacity and lds and threads:
        by_lds = -(-(capacity // lds) * -(-threads // wave_size(arch)) // _AMD_SIMDS)
        if by_lds < waves:
            return Occupancy(threads, by_lds, by_lds / most, "shared memory")
    return Occupancy(threads, waves, waves / most, None)


def most_lds(arch: str) -> int:
    """The most LDS that one workgroup may have."""
    return _AMD_LDS["gfx950"] if arch.startswith("gfx950") else 64 * 1024


def registers_for(blocks: int, threads: int) -> int | None:
    """The most registers for each thread with which this many blocks fit."""
    per_partition = -(-blocks * -(-threads // WARP) // _PARTITIONS)
    most = _REGISTERS_PER_PARTITION // (per_partition * WARP) // _REGISTER_STEP * _REGISTER_STEP
    return min(most, MAX_REGISTERS) if most >= MIN_REGISTERS else None


def shared_for(arch: str, blocks: int) -> int:
    """The most shared memory for each block with which this many blocks fit."""
    hardware = _LIMITS[capability(arch)]
    return hardware.shared // blocks // hardware.shared_step * hardware.shared_step - hardware.reserved_shared


def _warps_by_registers(registers: int) -> int:
    return _REGISTERS_PER_PARTITION // (_round_up(max(registers, 1), _REGISTER_STEP) * WARP) * _PARTITIONS


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
