"""The two routes through the driver's own compiler, which run in a worker."""

import re
from dataclasses import replace
from typing import Any

from codediff.gpu.messages import Fault
from codediff.gpu.supervisor import Worker
from codediff.gpu.workload import Binary
from codediff.ir import ptx
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Origin
from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.toolchain import logs, ptxas
from codediff.toolchain.device import capability, check_runs_on, current_device, require_gpu

NO_BINARY = "loading a module gives back its log and attributes, and no binary"


def build(module: PtxModule, recipe: Recipe, route: str, device: int | None = None) -> Build:
    gpu, device = require_gpu(device), current_device() if device is None else device
    if module.arch[-1].isdigit() and capability(module.arch) < capability(gpu):
        module = replace(
            module, arch=gpu
        )  # the driver compiles for its own GPU, whatever the PTX was written for
    check_runs_on(module.arch, gpu)
    if recipe.ptxas_options:
        raise Error(
            "The driver's compiler takes no ptxas_options.", "Choose route='ptxas', or leave them out."
        )
    if route == "driver" and ptx.externals(module.text):
        raise Error(
            "The kernel calls functions of other modules, which a module load cannot link.",
            "Use route='driver_link'.",
        )
    cap = _register_cap(module)
    accepted: list[bytes] = []

    def compile_text(text: str) -> Any:
        accepted[:] = [image := ptx.to_ascii(text)]
        try:
            with Worker() as worker:
                if route == "driver":
                    return worker.request(
                        "load_module", Binary(image, module.entry, 0, cap), module.arch, device
                    )
                return worker.request(
                    "link", [("kernel.ptx", image), *module.links], cap, module.arch, device
                )
        except Fault as fault:
            raise Error(f"The driver's compiler failed: {fault}.", "Try route='ptxas'.") from None

    (driver, log, product), notes = ptxas.at_supported_version(module.text, "the driver", compile_text)
    called = None if module.links else ptx.reachable(module.text, module.entry)
    origin = Origin(module.arch, route, driver, notes)
    if route == "driver_link":
        return Build(product, module.entry, origin, logs.read_build(product, log, module.entry, called), log)
    logged = logs.read_log(log, module.entry, called)
    resources = replace(
        logged,
        registers=product.registers,
        stack=product.stack,
        shared=product.shared,
        constant=product.constant,
    )
    return Build(
        None,
        module.entry,
        replace(origin, notes=(*origin.notes, f"no SASS: {NO_BINARY}")),
        resources,
        log,
        accepted[0],
    )


def binary_of(build: Build, module: PtxModule | None, plan: int = 0) -> Binary:
    """What a worker loads to run this build."""
    if build.cubin:
        return Binary(build.cubin, build.entry, plan)
    assert module is not None
    return Binary(build.loaded_ptx, build.entry, plan, _register_cap(module))


def _register_cap(module: PtxModule) -> int | None:
    match = re.search(r"maxrregcount=(\d+)", " ".join(module.flags))
    return int(match[1]) if match else None
