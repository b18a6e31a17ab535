"""The speeds of a GPU, from NVIDIA's data sheets and the throughput table of the CUDA programming guide."""

from typing import NamedTuple

from codediff.toolchain import device


class Pipes(NamedTuple):
    """The operations that one multiprocessor finishes in a cycle."""

    fp32: int
    fp64: int
    tensor: int  # multiply-adds of float16


class Gpu(NamedTuple):
    name: str
    multiprocessors: int
    clock: float  # cycles a second
    bandwidth: float  # of DRAM, in bytes a second
    l2: float  # bytes


_PIPES = {
    (7, 0): Pipes(64, 32, 512),
    (7, 5): Pipes(64, 2, 512),
    (8, 0): Pipes(64, 32, 1024),
    (9, 0): Pipes(128, 64, 2048),
    (10, 0): Pipes(128, 64, 4096),
    (10, 3): Pipes(128, 2, 4096),
}
_GRAPHICS_PIPES = Pipes(128, 2, 512)
_COMMON_GPUS = {
    (7, 0): Gpu("a V100", 80, 1.53e9, 900e9, 6e6),
    (7, 5): Gpu("a T4", 40, 1.59e9, 320e9, 4e6),
    (8, 0): Gpu("an A100", 108, 1.41e9, 1555e9, 40e6),
    (8, 6): Gpu("an RTX 3080", 68, 1.71e9, 760e9, 5e6),
    (8, 7): Gpu("a Jetson AGX Orin", 16, 1.3e9, 205e9, 4e6),
    (8, 9): Gpu("an L4", 58, 2.04e9, 300e9, 48e6),
    (9, 0): Gpu("an H100", 132, 1.98e9, 3350e9, 50e6),
    (10, 0): Gpu("a B200", 148, 1.96e9, 8000e9, 126e6),
    (11, 0): Gpu("a Jetson Thor", 20, 1.57e9, 273e9, 32e6),
    (12, 0): Gpu("an RTX 5070", 48, 2.51e9, 672e9, 48e6),
}


def pipes_of(arch: str) -> Pipes:
    return _PIPES.get(device.capability(arch), _GRAPHICS_PIPES)


def gpu_for(arch: str) -> Gpu | None:
    """The GPU at hand if it has that architecture; else a common one of the architecture, or of its family."""
    major, minor = device.capability(arch)
    if (present := device.gpu_arch()) and device.capability(present) == (major, minor):
        names = "MULTIPROCESSOR_COUNT CLOCK_RATE MEMORY_CLOCK_RATE GLOBAL_MEMORY_BUS_WIDTH L2_CACHE_SIZE"
        count, kilohertz, memory_kilohertz, bus_bits, l2 = (
            device.device_attribute(name, device.current_device()) for name in names.split()
        )
        return Gpu("this GPU", count, 1e3 * kilohertz, 2e3 * memory_kilohertz * bus_bits / 8, l2)
    return _COMMON_GPUS.get((major, minor)) or _COMMON_GPUS.get((major, 0))
