"""From a front end's PTX and a recipe to a guarded binary."""

from dataclasses import replace

from codediff.edits.applying import edit_ptx
from codediff.gpu import jit
from codediff.model.binary import Build, PtxModule
from codediff.model.recipe import Recipe
from codediff.toolchain import nvcc, routes
from codediff.toolchain.tools import Tool


def final_ptx(module: PtxModule, recipe: Recipe, route: str, deadline: float | None = None) -> PtxModule:
    """What the route's assembler gets."""
    if route == "nvcc" and (module.source or recipe.nvcc_acf):
        module = nvcc.compile_source(module, recipe.nvcc_acf, deadline)
    return edit_ptx(module, recipe)


def build(
    module: PtxModule,
    recipe: Recipe,
    route: str,
    tool: Tool | None,
    deadline: float | None = None,
    use_cache: bool = True,
    device: int | None = None,
) -> Build:
    module = final_ptx(module, recipe, route, deadline)
    if route in routes.OFFLINE:
        return as_built_from(routes.build(module, recipe, route, tool, deadline, use_cache), module, recipe)
    return as_built_from(jit.build(module, recipe, route, device), module, recipe)


def as_built_from(built: Build, module: PtxModule, recipe: Recipe) -> Build:
    """The binary with its module's guards, and its recipe for the header."""
    origin = replace(built.origin, notes=(*notes(recipe), *built.origin.notes))
    return replace(built, origin=origin, guards=module.guards, reshape=module.reshape)


def notes(recipe: Recipe) -> tuple[str, ...]:
    return (str(recipe),) if recipe else ()
