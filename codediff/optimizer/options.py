"""The decorator's options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Options:
    edits: Mapping[str, Any] | None = None  # None leaves the choice to the predictions
    rtol: float | None = None
    atol: float | None = None
