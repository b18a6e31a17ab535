"""What findings ask about edits: whether they apply, and what a kernel becomes with them."""

import logging
from collections.abc import Sequence

from codediff.dialects import registry
from codediff.edits.base import Subject
from codediff.edits.registry import edits
from codediff.model.binary import Resources
from codediff.model.code import Code, Document
from codediff.model.errors import Error
from codediff.pipeline.choosing import with_chosen
from codediff.pipeline.compilation import Compilation
from codediff.toolchain import nvdisasm


def offered(compilation: Compilation, names: Sequence[str]) -> list[str]:
    """Those that apply, and that the kernel's recipe does not have yet."""
    subject, recipe = _subject(compilation), compilation.job.recipe
    return [
        name
        for name in names
        if name in edits() and recipe.value_of(name) is None and edits()[name].offers(subject)
    ]


def edited(compilation: Compilation, names: Sequence[str]) -> tuple[Document, Resources] | None:
    """It is only counted and never shown, so the one build with line information serves."""
    try:
        variant = compilation.varied(recipe=with_chosen(compilation, names, _subject(compilation)))
        build = variant.build(lines=True)
        if build.cubin is None:
            return None
        text = nvdisasm.disassemble(build.cubin)
    except Error as error:
        logging.getLogger("codediff").debug("The edits %s do not build: %s", names, error.cause)
        return None
    code = Code(
        text, "sass", variant.frontend.name, build.origin, build.entry, locate=variant.frontend.locate
    )
    return registry.read(code), build.resources


def _subject(compilation: Compilation) -> Subject:
    return Subject(compilation.original, compilation.build().resources)
