"""The saved format: one module for each version, which knows none of the project's other classes.

docs/format.md describes it. A released version never changes; the next one brings a migration from it.
"""

import functools
from typing import TYPE_CHECKING, Any

from codediff.model.errors import Error

if TYPE_CHECKING:
    from codediff.tuning.saved.schema.version_2 import File

FORMAT = "codediff-tuning"
VERSION = 2


def checked(data: Any, name: str) -> "File":
    """Parsed JSON of any released version, as the current one. A ValueError says what is wrong with it."""
    import pydantic

    from codediff.tuning.saved.schema import version_1

    if data["format"] != FORMAT:
        raise ValueError("it has another format")
    if data["version"] > VERSION:
        raise Error(
            f"{name} has format version {data['version']}, and this codediff reads up to {VERSION}.",
            "Upgrade codediff.",
        )
    try:
        file: File = _validator()(version_1.upgraded(data) if data["version"] == 1 else data, strict=True)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise ValueError(f"{place} is missing") from None
        raise ValueError(f"{str(first['input'])[:40]!r} stands where {place} belongs") from None
    return file


@functools.cache
def _validator() -> Any:
    import pydantic

    from codediff.tuning.saved.schema.version_2 import File

    return pydantic.TypeAdapter(File).validate_python
