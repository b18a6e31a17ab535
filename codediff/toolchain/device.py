"""Which GPU to use, and which architecture to compile for."""

import contextlib
import functools
import logging
import os
import re
from collections.abc import Iterable, Iterator

from codediff.model.errors import Error
from codediff.model.job import Platform
from codediff.toolchain.driver import DriverError, cu

DEFAULT_ARCH = "sm_90"
DEFAULT_AMD_ARCH = "gfx942"


@functools.cache
def gpu_count() -> int:
    """The number of GPUs. Asking initialises CUDA, which then reads CUDA_VISIBLE_DEVICES no more. It makes no context."""
    try:
        cu.Init(0)
        return int(cu.DeviceGetCount())
    except (ImportError, RuntimeError, DriverError) as error:  # no bindings; no driver; no GPU
        logging.getLogger("codediff").debug("There is no GPU: %s", error)
        return 0


def surely_has_no_gpu() -> bool:
    """Whether the lack of a GPU is plain without initialising CUDA, which a program may want to do itself."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not _has_driver()


@functools.cache
def _has_driver() -> bool:
    try:
        cu.DriverGetVersion()
    except (ImportError, RuntimeError, DriverError):
        return False
    return True


def context_device() -> int | None:
    """The GPU of this thread's context, which Numba, CuPy and PyTorch all set; None if it has none."""
    if not gpu_count():
        return None
    failed, device = cu.types.cuCtxGetDevice()
    return None if failed else int(device)


def current_device() -> int:
    return context_device() or 0


def device_of(address: int) -> int | None:
    """The GPU that holds this memory; None for the host's, even if it is pinned."""
    kinds = cu.types.CUpointer_attribute
    failed, kind = cu.types.cuPointerGetAttribute(kinds.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
    if failed or int(kind) == int(cu.types.CUmemorytype.CU_MEMORYTYPE_HOST):
        return None
    return int(cu.PointerGetAttribute(kinds.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))


def holder_of(addresses: Iterable[int], usual: int | None) -> int | None:
    """The one GPU that holds all these addresses; `usual` if there is no such GPU."""
    holders = set()
    for address in addresses:
        if (holder := device_of(address)) is not None:
            if holder == usual:
                return usual
            holders.add(holder)
    return holders.pop() if len(holders) == 1 else usual


@contextlib.contextmanager
def entered(ordinal: int) -> Iterator[None]:
    """Makes a GPU's primary context current, which all libraries share."""
    cu.CtxPushCurrent(cu.DevicePrimaryCtxRetain(ordinal))
    try:
        yield
    finally:
        cu.CtxPopCurrent()
        cu.DevicePrimaryCtxRelease(ordinal)


def device_attribute(name: str, ordinal: int) -> int:
    return int(
        cu.DeviceGetAttribute(getattr(cu.types.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), ordinal)
    )


def gpu_name(ordinal: int) -> str:
    return str(cu.DeviceGetName(256, ordinal).partition(b"\0")[0].decode().strip())


def driver_version() -> tuple[int, int]:
    """The newest CUDA release that the driver knows."""
    return divmod(int(cu.DriverGetVersion()) // 10, 100)


def gpu_arch(ordinal: int | None = None) -> str | None:
    """That GPU's architecture, or the current one's; None without a GPU."""
    if not gpu_count():
        return None
    ordinal = current_device() if ordinal is None else ordinal
    major, minor = (device_attribute(f"COMPUTE_CAPABILITY_{part}", ordinal) for part in ("MAJOR", "MINOR"))
    return f"sm_{major}{minor}"


def require_gpu(ordinal: int | None = None) -> str:
    present = gpu_arch(ordinal)
    if present is None:
        raise Error(
            "This needs an NVIDIA GPU and its driver, and none was found.",
            "Run it on a machine with one. Listings, diffs, statistics and the search for fewer "
            "spills need none.",
        )
    return present


def check_runs_on(arch: str, gpu: str) -> None:
    built, present = capability(arch), capability(gpu)
    if built != present and (arch.endswith("a") or built[0] != present[0] or built > present):
        raise Error(
            f"The code is for {arch}, and the GPU is {gpu}.", f'Compile or tune it with arch="{gpu}".'
        )


def cuda_arch(requested: str | None) -> str:
    """The NVIDIA architecture asked for, else the GPU's, else the default."""
    if requested is not None and platform_of(requested) != "cuda":
        raise Error(
            f"arch={requested!r} is not an NVIDIA architecture, and this target compiles for no other.",
            'Write it as "sm_90", 90 or (9, 0).',
        )
    return requested or gpu_arch() or DEFAULT_ARCH


def capability(arch: str) -> tuple[int, int]:
    """An architecture's compute capability: (9, 0) for "sm_90" and "sm_90a"."""
    return divmod(int(arch.removeprefix("sm_").rstrip("af")), 10)


def wave_size(amd_arch: str) -> int:
    """The lanes in a wave: RDNA has 32, and the others 64."""
    return 32 if amd_arch.startswith("gfx1") else 64


def normalise_arch(value: object) -> str:
    """One spelling for `sm_90`, `90`, `"9.0"` and `(9, 0)`; other names pass unchanged."""
    if isinstance(value, tuple | list) and len(value) in (2, 3):
        value = "".join(map(str, value))
    name = str(value).strip().lower()
    if match := re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d[af]?)", name):
        return f"sm_{match[1]}{match[2]}"
    if not isinstance(value, str) or name.startswith("sm_") or not re.fullmatch(r"[a-z][\w.+:-]*", name):
        raise Error(
            f"arch={value!r} is not an architecture.",
            'Write "sm_90", 90, (9, 0), "gfx942", "spirv", "metal" or the name of a CPU.',
        )
    return name


def platform_of(arch: str) -> Platform:
    if arch.startswith("sm_"):
        return "cuda"
    if arch.startswith("gfx"):
        return "amd"
    if arch.startswith("spirv"):
        return "spirv"
    return "metal" if arch == "metal" else "cpu"
