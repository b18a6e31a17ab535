"""The one exception that users see, and the wording that its raisers share."""

import difflib
import math
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """Something the user can put right. The message names the cause, then the fix."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}\n{self.fix}" if self.fix else self.cause


class Refused(Error):
    """An edit is not sure to be right for this code."""


def unknown(what: str, name: object, choices: Iterable[str]) -> Error:
    """An error for a name that is none of the choices, suggesting the nearest."""
    known = sorted(set(choices))
    nearest = difflib.get_close_matches(str(name), known, n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return Error(f"Unknown {what} {name!r}.", f"{hint}Choose from: {', '.join(known)}.")


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
        span = f"from {least} to {most}" if most < math.inf else f"of {least} or more"
        raise Error(f"{name} is {value!r}.", f"Give a whole number {span}.")
    return int(value)


def amount(name: str, value: Any) -> float:
    if isinstance(value, str | bool) or not hasattr(value, "__float__") or not 0 <= value < math.inf:
        raise Error(f"{name} is {value!r}.", "Give a number, 0 or more.")
    return float(value)


def install_extra(extra: str) -> str:
    """The fix for a missing optional dependency."""
    return f'In the codediff checkout, run: pip install ".[{extra}]"'
