"""Applies a recipe's edits. This is the only caller of `Edit.apply`, so no code parts from its guards."""

import functools
from dataclasses import replace
from typing import Any

from codediff.edits.base import Edited, PtxEdit, SourceEdit
from codediff.edits.pinning import pinned
from codediff.edits.registry import edit_named, edits
from codediff.edits.rounding.ptxas_rounding import refuse_other_rounding
from codediff.frontends.base import Frontend
from codediff.frontends.numba.nvvm.draft import Draft
from codediff.model.binary import PtxModule
from codediff.model.geometry import chained
from codediff.model.guards import Guard
from codediff.model.recipe import Recipe, Step
from codediff.support import budget


def source_part(recipe: Recipe) -> Recipe:
    """What the front end must compile afresh for."""
    steps = tuple(step for step in recipe.edits if isinstance(edit_named(step.name), SourceEdit))
    return Recipe(steps, parameters=recipe.parameters)


def ptx_part(recipe: Recipe) -> Recipe:
    """What is left for the way from PTX to a binary."""
    steps = tuple(step for step in recipe.edits if isinstance(edit_named(step.name), PtxEdit))
    return replace(recipe, edits=steps, parameters=(), launch=None)


def edit_source(frontend: Frontend, recipe: Recipe) -> Edited[Frontend]:
    if recipe.parameters:
        frontend = frontend.with_parameters(dict(recipe.parameters))
    if not (steps := _in_order(source_part(recipe).edits)):
        return Edited(frontend, ())
    draft, guards, mapping = frontend.draft(), list[Guard](), None
    if isinstance(draft, Draft):
        is_exact = all(edit_named(step.name).is_exact for step in steps)
        start = pinned(draft, frontend.parameter_values(), frontend.launch(), is_exact)
        draft, guards = start.code, list(start.guards)
    for step in steps:
        edited = edit_named(step.name).apply(draft, step.value)
        draft, guards, mapping = edited.code, [*guards, *edited.guards], chained(mapping, edited.mapping)
    return Edited(frontend.with_draft(draft), tuple(dict.fromkeys(guards)), mapping)


def edit_ptx(module: PtxModule, recipe: Recipe) -> PtxModule:
    edited = functools.reduce(_after, _in_order(ptx_part(recipe).edits), module)
    if edited is not module:
        refuse_other_rounding(module, edited)
    return edited


@functools.lru_cache(maxsize=256)  # most candidates of a search differ in their ACF or flags alone
def _after(module: PtxModule, step: Step) -> PtxModule:
    with budget.bounded():
        edited = edit_named(step.name).apply(module, step.value)
    return with_terms(edited.code, edited)


def with_terms(module: PtxModule, edited: Edited[Any]) -> PtxModule:
    """The module with an edit's guards and launch mapping added to its own."""
    guards = tuple(dict.fromkeys((*module.guards, *edited.guards)))
    return replace(module, guards=guards, reshape=chained(module.reshape, edited.mapping))


def _in_order(steps: tuple[Step, ...]) -> list[Step]:
    order = list(edits())
    return sorted(steps, key=lambda step: order.index(step.name))
