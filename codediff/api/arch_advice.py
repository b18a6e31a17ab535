"""Tells whether code that does not compile would for another architecture."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from codediff.api.options import job_of, one_side
from codediff.api.parts import parts_of
from codediff.model.errors import Error
from codediff.model.job import SourceFile

# Each generation's fullest instruction set, the nearest to the default first.
_CANDIDATES = ("sm_90a", "sm_100a", "sm_120a", "sm_80", "sm_75")
_NAMES_A_TARGET = re.compile(r"(?i)\b(sm|compute)_?\d\d|compute capability|architecture|\.target\b")


def arch_advice(target: Any, options: Mapping[str, Any], error: Error) -> str:
    """A sentence that names an architecture for which it was tried and compiles; else nothing.

    C++ is always tried, since what `__CUDA_ARCH__` hides is only reported as undefined.
    """
    try:
        source = job_of(target, options, "cuda").call.function
    except Error:
        return ""
    is_cpp = isinstance(source, SourceFile) and source.language == "cuda"
    is_binary = isinstance(source, SourceFile) and source.language not in ("cuda", "ptx")
    if is_binary or not (is_cpp or _NAMES_A_TARGET.search(error.cause)) or _compiles(target, options):
        return ""
    arch = next((arch for arch in _CANDIDATES if _compiles(target, {**options, "arch": arch})), None)
    return f"It compiles for {arch}: give --arch {arch}." if arch else ""


def _compiles(target: Any, options: Mapping[str, Any]) -> bool:
    with contextlib.suppress(Error):
        for part in parts_of(target, options) or [target]:
            one_side(part, options).compilation.build()
        return True
    return False
