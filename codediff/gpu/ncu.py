"""Runs the worker under Nsight Compute, and reads its report back as CSV."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field

from codediff.gpu import supervisor
from codediff.gpu.workload import Binary, Workload
from codediff.model.errors import Error
from codediff.support import process
from codediff.toolchain import tools
from codediff.toolchain.tools import Tool


@dataclass(frozen=True)
class Recording:
    """One kernel's counters."""

    metrics: str = field(repr=False)  # the raw page
    instructions: str = field(repr=False)  # the source page, by SASS instruction


def record(
    tool: Tool, workload: Workload, binaries: Sequence[Binary], arch: str
) -> tuple[list[Recording], bytes]:
    """A recording for each binary, and the .ncu-rep that holds them all."""
    with process.scratch({"launches": pickle.dumps((workload, binaries, arch), 5)}) as folder:
        settings = {**supervisor.environment(), "NV_COMPUTE_PROFILER_LOCAL_CONNECTION_OVERRIDE": "uds"}
        # Left to itself, ncu locks the GPU's clocks and reads options from the user's configuration file.
        options = ["--config-file", "off", "--clock-control", "none", "--set", "full", "--export", "report"]
        done = process.run(
            [tool.path, *options, *supervisor.COMMAND, "launches"], folder=folder, environment=settings
        )
        report = folder / "report.ncu-rep"
        if done.returncode or not report.exists():
            raise explain_failure(done.stdout + done.stderr)

        def page(index: int, *flags: str) -> str:
            chosen = ["--launch-skip", str(index), "--launch-count", "1", "--print-units", "base"]
            return process.run(
                [tool.path, "--config-file", "off", "--import", report.name, "--csv", *chosen, *flags],
                folder=folder,
                environment={"LC_ALL": "C"},  # its numbers follow the locale, and 89.900 is ambiguous
            ).stdout

        pages = [
            Recording(page(index, "--page", "raw"), page(index, "--page", "source", "--print-source", "sass"))
            for index in range(len(binaries))
        ]
        return pages, report.read_bytes()


def find() -> Tool:
    if not tools.installed("ncu"):
        raise Error(
            "Nsight Compute (ncu), which reads the GPU's counters, was not found.",
            f"Install it from NVIDIA, or run: {tools.INSTALL['ncu']}. Then put ncu on the PATH.",
        )
    return tools.find("ncu")


def explain_failure(log: str) -> Error:
    if "ERR_NVGPUCTRPERM" in log:
        return Error(
            "This user may not read the GPU's performance counters.",
            "Run as root, or have an administrator load the driver with the module option "
            "NVreg_RestrictProfilingToAdminUsers=0. In a container, add --cap-add=SYS_ADMIN.",
        )
    complaints = "\n".join(line for line in log.splitlines() if not line.startswith("==PROF=="))
    return Error(
        f"Nsight Compute failed:\n{process.excerpt(complaints)}",
        "Check that the kernel runs under %cuda_bench, and that `ncu --version` is no older than the driver.",
    )
