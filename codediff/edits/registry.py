"""Finds the edits, and knows which go together."""

import functools
import importlib
import pkgutil
from collections.abc import Collection, Mapping
from typing import Any

import codediff.edits
from codediff.edits.base import Edit
from codediff.model.errors import unknown
from codediff.model.recipe import Recipe

GROUPS = ("exact", "specialize")  # names in `edits=` that stand for several


@functools.cache
def edits() -> Mapping[str, Edit[Any]]:
    """By name, in the order in which they are applied."""
    names = (info.name for info in pkgutil.walk_packages(codediff.edits.__path__, "codediff.edits."))
    found = [module.EDIT for module in map(importlib.import_module, names) if hasattr(module, "EDIT")]
    return {edit.name: edit for edit in sorted(found, key=lambda edit: (edit.turn, edit.name))}


def edit_named(name: str) -> Edit[Any]:
    if name not in edits():
        raise unknown("edit", name, (*edits(), *GROUPS))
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
