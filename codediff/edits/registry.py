"""All the edits in the order in which they are applied, and which of them go together."""

from collections.abc import Collection, Mapping
from typing import Any

from codediff.edits.base import Edit
from codediff.edits.facts import (
    aligned,
    constants,
    contiguous,
    fixed_block,
    int32,
    int32_loops,
    loops,
    no_alias,
    read_only,
    shapes,
    short_loops,
    sign_paths,
    sign_tests,
    signs,
    vector_loads,
)
from codediff.edits.launch import block_shape, coarsen, combine_atomics, private_atomics, split_loop, stage
from codediff.edits.resources import launch_bounds, max_registers, prefetch, shared_spills, unroll
from codediff.edits.rounding import fastmath, float32
from codediff.model.errors import unknown
from codediff.model.recipe import Recipe, Step

GROUPS = ("exact", "specialize", "predicted")  # names in `edits=` that stand for several
_PASSES: tuple[Edit[Any], ...] = (
    # On LLVM IR. Ahead of these `pinning` fixes overflow and FMA contraction, so that every copy inherits them.
    loops.EDIT,  # the rest need induction variables
    constants.EDIT,
    contiguous.EDIT,
    short_loops.EDIT,
    signs.EDIT,
    sign_paths.EDIT,  # for the sign tests that are left
    int32_loops.EDIT,  # for the indices that are still unbounded
    int32.EDIT,  # the range analysis sees less after it
    no_alias.EDIT,
    vector_loads.EDIT,
    float32.EDIT,
    fastmath.EDIT,  # also for what float32 has narrowed
    stage.EDIT,
    split_loop.EDIT,
    unroll.EDIT,
    coarsen.EDIT,  # late, so that those above work on one copy of the kernel
    combine_atomics.EDIT,
    private_atomics.EDIT,  # merged blocks share one table
    # On PTX, after NVVM.
    fixed_block.EDIT,
    launch_bounds.EDIT,
    max_registers.EDIT,
    read_only.EDIT,
    aligned.EDIT,
    shapes.EDIT,
    prefetch.EDIT,
    sign_tests.EDIT,
    block_shape.EDIT,  # those above reason about the launch that it replaces
    shared_spills.EDIT,  # after every edit that sets the block
)
_BY_NAME = {edit.name: edit for edit in _PASSES}


def edits() -> Mapping[str, Edit[Any]]:
    """The edits by name, in the order in which they are applied."""
    return _BY_NAME


def edit_named(name: str) -> Edit[Any]:
    if name not in edits():
        raise unknown("edit", name, (*edits(), *GROUPS))
    return edits()[name]


def is_exact(step: Step) -> bool:
    return edit_named(step.name).is_exact_with(step.value)


def is_sensible(recipe: Recipe) -> bool:
    return all(edit_named(step.name).suits(recipe) for step in recipe.edits)


def without_unsuited(recipe: Recipe, kept: Collection[str]) -> Recipe:
    """An edit goes with one that it needs, and gives way to one that makes it pointless."""
    while unsuited := [
        s.name for s in recipe.edits if s.name not in kept and not edit_named(s.name).suits(recipe)
    ]:
        recipe = recipe.without(unsuited[0])
    return recipe
