"""What every result can do: show itself, become JSON, and be saved."""

import dataclasses
import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from codediff.render import terminal
from codediff.render.blocks import Block
from codediff.support.files import write_atomically

_INLINE_TEXT = 60_000


class Result(ABC):
    # Set by the notebook extension: it gives the words by which a pasted line reaches a result.
    _name_of: ClassVar[Callable[["Result"], str | None]] = lambda _: None

    @abstractmethod
    def _blocks(self) -> Iterable[Block]: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, under the attributes' names."""

    def to_html(self) -> str:
        """A fragment of under 1 MB that needs no network, and reads well without its script. `save` leaves nothing out."""
        from codediff.render import html  # late, since a program under `run` would wait for it

        return html.fragment(self._blocks())

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a whole page (`.html`), a comment for a pull request (`.md`), `to_dict` (`.json`), or else plain text."""
        return write_atomically(path, self._file_content(Path(path).suffix.lower()))

    def show(self) -> None:
        """Print it, in colour on a terminal."""
        print(terminal.text(self._blocks(), terminal.wants_colour()))

    def _file_content(self, suffix: str) -> bytes:
        from codediff.render import html, markdown

        if suffix in (".html", ".htm"):
            return html.page(self._blocks(), f"codediff {type(self).__name__}").encode()
        if suffix == ".md":
            return markdown.text(self._blocks()).encode()
        return ((json.dumps(self.to_dict(), indent=1) if suffix == ".json" else str(self)) + "\n").encode()

    def __str__(self) -> str:
        return terminal.text(self._blocks())

    def __repr__(self) -> str:
        return terminal.text(self._blocks(), terminal.wants_colour(), limit=_INLINE_TEXT)

    def _repr_html_(self) -> str:
        return self.to_html()


def plain(value: Any) -> Any:
    """A value as JSON's types."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items() if not str(key).startswith("_")}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.hex() if isinstance(value, bytes) else value
