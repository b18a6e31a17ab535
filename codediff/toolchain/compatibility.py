"""Whether this machine's GPUs and driver can run what its CUDA tools build."""

import importlib.metadata

from codediff.model.errors import Error, install_extra
from codediff.toolchain import device, nvjitlink, tools
from codediff.toolchain.driver import cu

_FIRST_DRIVER = {12: 525, 13: 580}  # of each CUDA release
_CUDA_13_WHEELS = (
    "nvidia-cuda-nvcc",
    "nvidia-nvvm",
    "nvidia-nvjitlink",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-runtime",
)
_COMPUTE_MODES = {2: "prohibited", 3: "exclusive-process"}


class Incompatible(Error):
    """A part of CUDA is installed, and does not work with the rest."""


def check_driver() -> str:
    """Checks that the driver is of the compiler's major release or a later one, which its binaries need."""
    device.require_gpu()
    major, minor = device.driver_version()
    name, release = _newest_compiler()
    if major >= release:
        return f"for CUDA {major}.{minor}, which runs what {name} builds"
    update = f"update NVIDIA's driver to {_FIRST_DRIVER.get(release, 'its latest release')} or later"
    raise Incompatible(
        f"The driver is for CUDA {major}.{minor}, and cannot load what {name} builds.",
        f"{_move_to_cuda_12()}\nOr {update}." if major == 12 else f"Please {update}.",
    )


def check_second_process(ordinal: int) -> None:
    if mode := _COMPUTE_MODES.get(device.device_attribute("COMPUTE_MODE", ordinal)):
        bus = cu.DeviceGetPCIBusId(32, ordinal).partition(b"\0")[0].decode()
        raise Incompatible(
            f"{_gpu_label(ordinal)} is in {mode} mode. Timing needs a second process on it, beside your own.",
            f"As an administrator, run: nvidia-smi -i {bus} -c DEFAULT",
        )


def check_gpus() -> str:
    device.require_gpu()
    found = []
    for ordinal in range(device.gpu_count()):
        arch, name = device.require_gpu(ordinal), _gpu_label(ordinal)
        check_second_process(ordinal)
        last, (compiler, release) = tools.last_release_for(arch), _newest_compiler()
        if last and float(last) < release:
            raise Incompatible(
                f"{name} is {arch}, which {compiler} does not know.",
                _move_to_cuda_12()
                if last.startswith("12")
                else f"It needs CUDA {last}, which codediff does not serve.",
            )
        found.append(f"{name} is {arch}")
    return "; ".join(found)


def _newest_compiler() -> tuple[str, int]:
    """The newer of ptxas and nvJitLink, with its major release."""
    ptxas = tools.find("ptxas")
    return max(
        (str(ptxas), ptxas.version[0]), (nvjitlink.name(), nvjitlink.version()[0]), key=lambda pair: pair[1]
    )


def _move_to_cuda_12() -> str:
    """The commands that move to CUDA 12. They uninstall CUDA 13's wheels, which pip would leave and we would prefer."""
    installed = {package.name for package in importlib.metadata.distributions()}
    newer = [name for name in _CUDA_13_WHEELS if name in installed]
    removal = f"Run: pip uninstall -y {' '.join(newer)}\n" if newer else ""
    return removal + install_extra("cu12")


def _gpu_label(ordinal: int) -> str:
    return f"GPU {ordinal} ({device.gpu_name(ordinal)})"
