"""From what a user or a search asks for to a recipe that builds."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

from codediff.edits.applying import edit_ptx, source_part
from codediff.edits.base import Edit, SourceEdit, Subject
from codediff.edits.registry import GROUPS, edit_named, edits, without_unsuited
from codediff.model.errors import Error, Refused
from codediff.model.recipe import Recipe, Step, named_values
from codediff.pipeline.compilation import Compilation

log = logging.getLogger("codediff")
_MOST_GROWTH = 3


def with_chosen(compilation: Compilation, choice: Any, subject: Subject) -> Recipe:
    values = named_values(choice)
    recipe = compilation.job.recipe
    kept = [*values, *(step.name for step in recipe.edits if not edit_named(step.name).is_fact)]
    for name, value in values.items():
        if value is False:
            recipe = recipe.without(name if name in GROUPS else edit_named(name).name)
        elif name not in GROUPS:
            recipe = recipe.with_steps(_step(edit_named(name), value, subject))
    if not any(map(values.get, GROUPS)):
        return without_unsuited(recipe, kept)
    facts = [
        edit.step(value)
        for edit in edits().values()
        if edit.is_fact and edit.is_exact and edit.name not in values
        if values.get("specialize") or not edit.specializes
        for value in edit.offers(subject)[:1]
    ]
    return with_accepted(compilation, recipe, facts, kept)


def with_accepted(
    compilation: Compilation, recipe: Recipe, steps: Sequence[Step], kept: Collection[str]
) -> Recipe:
    """Each step was offered for the unedited kernel, and may refuse, or not change, what the others make of it."""
    before_ptx = [step for step in steps if isinstance(edit_named(step.name), SourceEdit)]
    together = without_unsuited(recipe.with_steps(*before_ptx), kept)
    to_ptx = [step for step in steps if step not in before_ptx]
    if ptx_under(compilation, together):  # else they go in one by one too
        recipe, before_ptx = together, []
    for step in (*before_ptx, *to_ptx):
        with_it = without_unsuited(recipe.with_steps(step), kept)
        if ptx_under(compilation, with_it) not in (None, ptx_under(compilation, recipe)):
            recipe = with_it
    # Where the user's own edits are refused either way, the reason to show is the one that remains with the steps.
    return recipe if not before_ptx or ptx_under(compilation, recipe) else together


def ptx_under(compilation: Compilation, recipe: Recipe) -> str | None:
    """The kernel's PTX under a recipe; None if the recipe is refused."""
    try:
        return edit_ptx(compilation.varied(recipe=source_part(recipe)).module, recipe).text
    except Error as error:
        log.info("There is no code for %s: %s", recipe, error.cause)
        return None


def refuse_overgrown(candidate: Compilation, start: Compilation, most: int) -> None:
    """Turns down a candidate with over `most` PTX statements, unless the user's own choice is nearly as large.

    Edits multiply each other's copies, and reading such code would take the time of many other candidates.
    """
    if candidate.frontend.ptx_size(most) <= most:  # so most need not wait for the start's compile
        return
    limit = max(most, _MOST_GROWTH * start.frontend.ptx_size())
    if (size := candidate.frontend.ptx_size(limit)) > limit:
        raise Refused(f"Its PTX grows to about {size:,} statements.", "Try smaller factors.")


def _step(edit: Edit[Any], value: Any, subject: Subject) -> Step:
    if value is not True:
        return edit.step(edit.given(value, subject))
    if offered := edit.offers(subject):
        if edit.is_exact and not edit.is_exact_with(offered[0]):
            allowed = repr({edit.name: edit.written(offered[0])}).replace("'", '"')
            raise Error(
                f"The edit {edit.name} would add this kernel's floats in another order, which rounds them otherwise.",
                f"Allow that with edits={allowed}.",
            )
        return edit.step(offered[0])
    applicable = ", ".join(name for name, other in edits().items() if other.offers(subject)) or "none"
    raise Error(
        f"The edit {edit.name} does not apply to this call of {subject.frontend.name}.",
        f"Those that do: {applicable}. Some need a launch and real arguments, as in kernel[grid, block](x, y).",
    )
