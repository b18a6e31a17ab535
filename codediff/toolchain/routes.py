"""The routes from PTX to a cubin that need no GPU. A recipe's edits are in the module already."""

from codediff.ir import ptx
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Origin
from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.toolchain import logs, nvcc, nvjitlink, ptxas
from codediff.toolchain.tools import Tool

WITH_PTXAS = ("ptxas", "rdc", "nvcc")
OFFLINE = (*WITH_PTXAS, "nvjitlink")


def build(
    module: PtxModule,
    recipe: Recipe,
    route: str,
    tool: Tool | None,
    deadline: float | None = None,
    use_cache: bool = True,
) -> Build:
    if route == "nvcc":
        return nvcc.build(module, recipe, tool, deadline)
    if recipe.nvcc_acf:
        raise Error("An NVCC ACF steers nvcc alone.", 'Add route="nvcc".')
    if route == "nvjitlink":
        return _link(module, recipe)
    assert tool is not None
    return ptxas.assemble(
        module, recipe, tool, relocatable=route == "rdc", deadline=deadline, use_cache=use_cache
    )


def _link(module: PtxModule, recipe: Recipe) -> Build:
    passed = (*module.flags, *recipe.ptxas_options)
    flags = [
        f"-arch={module.arch}",
        *(f if "maxrregcount" in f else f"-Xptxas={f}" for f in passed),
    ]
    (cubin, log), notes = ptxas.at_supported_version(
        module.text,
        nvjitlink.name(),
        lambda text: nvjitlink.link([("kernel.ptx", ptx.to_ascii(text)), *module.links], flags),
    )
    called = None if module.links else ptx.reachable(module.text, module.entry)
    origin = Origin(module.arch, "nvjitlink", nvjitlink.name(), notes)
    return Build(cubin, module.entry, origin, logs.read_build(cubin, log, module.entry, called), log)
