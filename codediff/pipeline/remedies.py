"""What findings ask about edits: whether they apply, and what a kernel becomes with them."""

from collections.abc import Sequence

from codediff.edits.base import Subject
from codediff.edits.registry import edits
from codediff.pipeline.choosing import with_chosen
from codediff.pipeline.compilation import Compilation


def offered(compilation: Compilation, names: Sequence[str]) -> list[str]:
    """The edits that apply, and that the kernel's recipe does not have yet."""
    subject, recipe = _subject(compilation), compilation.job.recipe
    return [
        name
        for name in names
        if name in edits() and recipe.value_of(name) is None and edits()[name].offers(subject)
    ]


def inexact_setting(compilation: Compilation, name: str) -> object:
    edit = edits()[name]
    likeliest = edit.offers(_subject(compilation))[0]
    return None if edit.is_exact_with(likeliest) else edit.written(likeliest)


def with_edits(compilation: Compilation, names: Sequence[str]) -> Compilation:
    return compilation.varied(recipe=with_chosen(compilation, names, _subject(compilation)))


def _subject(compilation: Compilation) -> Subject:
    return Subject(compilation.original, compilation.build().resources)
