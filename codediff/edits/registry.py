"""Finds the edits, and reads the option `edits=`."""

import functools
import importlib
import pkgutil
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import codediff.edits
from codediff.edits.base import Edit, Subject
from codediff.model.errors import Error, unknown
from codediff.model.recipe import Recipe, Step

_GROUPS = ("exact", "specialize")


@functools.cache
def edits() -> Mapping[str, Edit[Any]]:
    """By name, in the order in which they are applied."""
    names = (info.name for info in pkgutil.walk_packages(codediff.edits.__path__, "codediff.edits."))
    found = [module.EDIT for module in map(importlib.import_module, names) if hasattr(module, "EDIT")]
    return {edit.name: edit for edit in sorted(found, key=lambda edit: (edit.turn, edit.name))}


def edit_named(name: str) -> Edit[Any]:
    if name not in edits():
        raise unknown("edit", name, (*edits(), *_GROUPS))
    return edits()[name]


def is_sensible(recipe: Recipe) -> bool:
    return all(edit_named(step.name).suits(recipe) for step in recipe.edits)


def without_unsuited(recipe: Recipe, kept: Collection[str]) -> Recipe:
    """An edit goes with one that it needs, and gives way to one that makes it pointless."""
    while unsuited := [
        s.name for s in recipe.edits if s.name not in kept and not edit_named(s.name).suits(recipe)
    ]:
        recipe = recipe.without(unsuited[0])
    return recipe


def with_chosen(recipe: Recipe, choice: Any, subject: Subject) -> Recipe:
    """`choice` is a name, a list of names, or a dict of their values; True stands for the likeliest."""
    named = [choice] if isinstance(choice, str) else choice
    if not isinstance(named, list | tuple | set | Mapping) or not all(isinstance(n, str) for n in named):
        raise Error(f"edits is {choice!r}.", 'Give "exact", a name, a list of names, or a dict of values.')
    earlier = [step.name for step in recipe.edits if not edit_named(step.name).is_fact]
    values = named if isinstance(named, Mapping) else dict.fromkeys(named, True)
    for name, value in values.items():
        if name not in _GROUPS and value is not False:
            recipe = recipe.with_steps(_step(edit_named(name), value, subject))
    for group in filter(values.get, _GROUPS):
        recipe = recipe.with_steps(*(s for s in _facts(group, subject) if recipe.value_of(s.name) is None))
    recipe = recipe.without(*(name for name, value in values.items() if value is False))
    return without_unsuited(recipe, kept=(*values, *earlier))


def _step(edit: Edit[Any], value: Any, subject: Subject) -> Step:
    if value is not True:
        return edit.step(edit.given(value, subject))
    if offered := edit.offers(subject):
        return edit.step(offered[0])
    applicable = ", ".join(name for name, other in edits().items() if other.offers(subject)) or "none"
    raise Error(
        f"The edit {edit.name} does not apply to this call of {subject.frontend.name}.",
        f"Those that do: {applicable}. Some need a launch and real arguments, as in kernel[grid, block](x, y).",
    )


def _facts(group: str, subject: Subject) -> Iterator[Step]:
    for edit in edits().values():
        if edit.is_fact and edit.is_exact and (group == "specialize" or not edit.specializes):
            yield from map(edit.step, edit.offers(subject)[:1])
