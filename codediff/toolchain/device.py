"""Which architecture to compile for."""

import functools
import re

from codediff.model.errors import Error
from codediff.model.job import Platform

DEFAULT_ARCH = "sm_90"
DEFAULT_AMD_ARCH = "gfx942"


@functools.cache
def gpu_arch() -> str | None:
    """The first GPU's architecture, or None without one. It makes no CUDA context."""
    try:
        from cuda.bindings import driver

        if driver.cuInit(0)[0]:
            return None
        failed, device = driver.cuDeviceGet(0)
        if failed:
            return None
        attributes = driver.CUdevice_attribute
        _, major = driver.cuDeviceGetAttribute(
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
        )
        _, minor = driver.cuDeviceGetAttribute(
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
        )
    except Exception:  # each release of the bindings reports a missing driver with another type
        return None
    return f"sm_{major}{minor}"


def require_gpu() -> str:
    present = gpu_arch()
    if present is None:
        raise Error(
            "This needs an NVIDIA GPU and its driver, and none was found.",
            "Run it on a machine with one. Listings, diffs, statistics and the search for fewer "
            "spills need none.",
        )
    return present


def require_gpu_for(arch: str) -> None:
    check_runs_on(arch, require_gpu())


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
    """(9, 0) for "sm_90" and "sm_90a"."""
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
