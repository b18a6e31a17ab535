"""The saved format: one module for each version, which knows none of the project's other classes.

docs/format.md describes it. The current version lists every key; each earlier one has the migration to the next.
"""

import functools
from typing import TYPE_CHECKING, Any

from codediff.model.errors import Error

if TYPE_CHECKING:
    from codediff.tuning.saved.schema.version_3 import File

FORMAT = "codediff-tuning"
VERSION = 3


def checked(data: Any, name: str) -> "File":
    """Parsed JSON of any released version, as the current one. A ValueError says what is wrong with it."""
    import pydantic

    from codediff.tuning.saved.schema import version_1, version_2

    if data["format"] != FORMAT:
        raise ValueError("it has another format")
    if data["version"] > VERSION:
        raise Error(
            f"{name} has format version {data['version']}, and this codediff reads up to {VERSION}.",
            "Upgrade codediff.",
        )
    for version, migration in ((1, version_1), (2, version_2)):
        data = migration.upgraded(data) if data["version"] == version else data
    try:
        file: File = _validator()(data, strict=True)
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

    from codediff.tuning.saved.schema.version_3 import File

    return pydantic.TypeAdapter(File).validate_python
