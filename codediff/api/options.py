"""Turns targets and keyword options into the sides of an inspection."""

import itertools
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from codediff.api.devices import on_its_gpu
from codediff.api.targets import job_for, with_forall_block
from codediff.diff import excerpt
from codediff.edits.registry import edit_named
from codediff.edits.resources.launch_bounds import read_bounds
from codediff.frontends.base import Frontend
from codediff.frontends.registry import frontend_for, frontends
from codediff.model.errors import Error, unknown, whole_number
from codediff.model.job import Job, Part, Platform
from codediff.model.launch import dim3
from codediff.model.recipe import Recipe
from codediff.pipeline.compilation import Compilation, on_equal_terms
from codediff.pipeline.predicted import recipe_for
from codediff.support.process import flags
from codediff.toolchain import ptxas
from codediff.toolchain.acf import read_acf
from codediff.toolchain.device import normalise_arch, platform_of

_PLATFORMS: dict[str, Platform] = {"cuda": "cuda", "rocm": "amd", "one": "spirv", "mtl": "metal"}
_NATIVE = {"cuda": "ptx", "rocm": "gcn", "one": "spirv", "mtl": "msl"}
_ON_ANY_PLATFORM = ("ast", "bytecode", "typed", "llvm", "mlir", "triton", "ttir", "ttgir", "stats")
# Each name, with the stage and the platform that it stands for.
STAGES: dict[str, tuple[str, Platform | None]] = {
    **{name: (name, None) for name in _ON_ANY_PLATFORM},
    "cuda": ("cuda", "cuda"),
    "tile": ("tile", "cuda"),
    "ptx": ("ptx", "cuda"),
    "sass": ("sass", "cuda"),
    "native": ("native", "cpu"),
    "gcn": ("gcn", "amd"),
    "spirv": ("spirv", "spirv"),
    "msl": ("msl", "metal"),
    "ptx_stats": ("stats", "cuda"),
    "sass_stats": ("stats", "cuda"),
    "gcn_stats": ("stats", "amd"),
    **{f"{p}_{s}": (s, platform) for p, platform in _PLATFORMS.items() for s in ("typed", "llvm", "stats")},
    **{f"{prefix}_native": (stage, _PLATFORMS[prefix]) for prefix, stage in _NATIVE.items()},
}
JOB_OPTIONS = (
    "arch", "acf", "ptxas_acf", "ptxas", "ptxas_options", "route", "entry", "frontend", "language", "block",
    "max_registers", "launch_bounds", "edits", "device",
)  # fmt: skip
VIEW_OPTIONS = ("type", "cleanup", "source", "dbinfo", "context", "lines", "stalls")


@dataclass(frozen=True)
class Side:
    compilation: Compilation
    stage: str
    cleanup: bool
    with_source: bool
    context: int
    lines: tuple[range, ...] | None
    stalls: bool


def all_option_names() -> set[str]:
    return {*JOB_OPTIONS, *VIEW_OPTIONS}.union(*(frontend.options for frontend in frontends()))


def all_stages() -> list[str]:
    """Every stage's name, with those that other packages' front ends declare on their classes."""
    declared = (getattr(frontend, "stages", ()) for frontend in frontends())
    return list(
        dict.fromkeys(itertools.chain(STAGES, *(own for own in declared if isinstance(own, tuple | list))))
    )


def stages_of(target: Any, options: Mapping[str, Any]) -> tuple[str, ...]:
    own = {
        name: value for name, value in options.items() if name in ("arch", "entry", "frontend", "language")
    }
    return Compilation(job_of(target, own, None, ())).original.stages


def has_sides(options: Mapping[str, Any]) -> bool:
    return any(name.endswith(("_1", "_2")) for name in options)


def one_side(
    target: Any, options: Mapping[str, Any], platform: Platform | None = None, also: Collection[str] = ()
) -> Side:
    """`also` names the caller's own options, so that a misspelt one is suggested."""
    if has_sides(options):
        name = next(name for name in options if name.endswith(("_1", "_2")))
        raise Error(
            f"{name} is for one side of two, and here there is one.", f"Write {name[:-2]}, or use code_diff."
        )
    options = {
        name: value for name, value in options.items() if value is not None or name not in VIEW_OPTIONS
    }
    stage, implied = STAGES.get(str(options.get("type")).lower(), (options.get("type"), None))
    compilation = Compilation(with_forall_block(job_of(target, options, implied or platform, also)))
    if options.get("edits") is not None:
        recipe = recipe_for(compilation, options["edits"])
        compilation = compilation.varied(recipe=recipe)
    if stage is not None and stage != "stats" and stage not in compilation.frontend.stages:
        if not isinstance(stage, str) or stage not in STAGES:
            raise unknown("stage", stage, (*compilation.frontend.stages, "stats"))
        compilation.check_stage(stage)
    context = whole_number("context", options.get("context", 3), 0)
    with_source = bool(options.get("source", options.get("dbinfo", False)))
    if "lines" in options and (platform or stage == "stats"):
        raise Error("lines= narrows the code that code_for and code_diff show.", "Leave it out here.")
    return Side(
        compilation,
        stage or compilation.frontend.stages[-1],
        bool(options.get("cleanup", True)),
        with_source,
        context,
        excerpt.line_ranges(options["lines"]) if "lines" in options else None,
        bool(options.get("stalls")),
    )


def options_by_side(options: Mapping[str, Any]) -> list[dict[str, Any]]:
    shared = {name: value for name, value in options.items() if not name.endswith(("_1", "_2"))}
    return [
        shared | {name[:-2]: value for name, value in options.items() if name.endswith(suffix)}
        for suffix in ("_1", "_2")
    ]


def two_sides(
    targets: Sequence[Any],
    options: Mapping[str, Any],
    platform: Platform | None = None,
    also: Collection[str] = (),
    equalise: bool = True,
) -> list[Side]:
    """A timing is not `equalise`d: there, each side must be the binary that would really be launched."""
    pairs = zip((targets[0], targets[-1]), options_by_side(options), strict=True)
    sides = [one_side(target, own, platform, also) for target, own in pairs]
    if not equalise:
        return sides
    equal = on_equal_terms([side.compilation for side in sides])
    return [replace(side, compilation=compilation) for side, compilation in zip(sides, equal, strict=True)]


def job_of(
    target: Any, options: Mapping[str, Any], platform: Platform | None, also: Collection[str] = ()
) -> Job:
    if isinstance(target, Part):  # the options that it was found with are not applied twice
        used = {**target.job.overrides, "entry": options.get("entry"), "frontend": options.get("frontend")}
        options = {
            name: value for name, value in options.items() if name not in used or used[name] is not value
        }
    given = {name: value for name, value in options.items() if value is not None}
    job = target.job if isinstance(target, Part) else job_for(target, given.get("language"))
    arch = normalise_arch(given["arch"]) if "arch" in given else job.arch
    job = replace(
        job,
        arch=arch,
        platform=platform_of(arch) if arch else job.platform or platform,
        frontend=given.get("frontend", job.frontend),
        opened=None if "frontend" in given else job.opened,
        entry=str(given["entry"]) if "entry" in given else job.entry,
        route=str(given["route"]) if "route" in given else job.route,
        ptxas=_ptxas_choice(given["ptxas"]) if "ptxas" in given else job.ptxas,
        threads=math.prod(dim3(given["block"], "block")) if "block" in given else job.threads,
        block=dim3(given["block"], "block") if "block" in given else job.block,
    )
    if not isinstance(options.get("device"), bool):  # Numba's device=True makes a device function
        job = on_its_gpu(job, given.get("device"))
        options = {name: value for name, value in options.items() if name != "device"}
    frontend = type(job.opened) if job.opened else frontend_for(job)
    for name in options:
        if name not in (*JOB_OPTIONS, *VIEW_OPTIONS, *frontend.options):
            raise unknown("option", name, (*JOB_OPTIONS, *VIEW_OPTIONS, *frontend.options, *also))
    recipe = _recipe(job, given, frontend)
    overrides = {name: value for name, value in options.items() if name in frontend.options}
    is_other_arch = job.opened and job.arch and job.arch.rstrip("a") != (job.opened.arch or "").rstrip("a")
    if overrides or "entry" in given or is_other_arch:
        if frontend.id == "stored":
            raise Error(
                "A loaded result has no source to compile in another way.",
                "Give load() its kernel's call too.",
            )
        job = replace(job, opened=None)
    return replace(job, recipe=recipe, overrides={**job.overrides, **overrides})


def _ptxas_choice(value: Any) -> str:
    if isinstance(value, tuple):
        return ".".join(map(str, value))
    return os.fspath(value) if hasattr(value, "__fspath__") else str(value)


def _recipe(job: Job, given: Mapping[str, Any], frontend: type[Frontend]) -> Recipe:
    recipe = job.recipe
    if "acf" in given:
        is_nvccs = job.route == "nvcc" and frontend.id == "cuda_cpp"
        recipe = replace(recipe, **{"nvcc_acf" if is_nvccs else "acf": read_acf(given["acf"])})  # type: ignore[arg-type]
    if "ptxas_acf" in given:
        recipe = replace(recipe, acf=read_acf(given["ptxas_acf"]))
    if "ptxas_options" in given:
        recipe = replace(recipe, ptxas_options=flags("ptxas_options", given["ptxas_options"]))
        ptxas.check_options(recipe.ptxas_options)
    # A front end that has these options applies them itself; for the others they become PTX directives.
    for name, value in _caps(given).items():
        if name not in frontend.options:
            recipe = recipe.with_steps(edit_named(name).step(value))
    return recipe


def _caps(given: Mapping[str, Any]) -> dict[str, Any]:
    caps: dict[str, Any] = {}
    if "max_registers" in given:
        caps["max_registers"] = whole_number("max_registers", given["max_registers"], 1, 255)
    if "launch_bounds" in given:
        caps["launch_bounds"] = read_bounds(given["launch_bounds"])
    return caps
