"""The lines to paste to see a finding's fix as a diff, and to time it."""

from collections.abc import Mapping
from typing import Any


def lines(fix: Mapping[str, Any] | None, target: str | None) -> list[str]:
    """`target` is the kernel's call with its options, as a magic takes it."""
    if not (fix and target):
        return []
    named = {"edits_2" if name == "edits" else name: value for name, value in fix.items()}
    options = " ".join(f"{name}={value!r}".replace("'", '"') for name, value in named.items())
    return [f"%code_diff sass {options} {target}", f"%cuda_bench {options} {target}"]
