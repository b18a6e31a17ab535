"""Finds the words by which a pasted line reaches the very kernel or capture that it is offered for.

They are the user's own where those still mean it. Otherwise the result is put in a hidden variable.
"""

import json
import re
import weakref
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from codediff.api.options import options_by_side
from codediff.pipeline.compilation import Compilation
from codediff.results.base import Result
from codediff.results.capture import Capture
from codediff.results.kernel_table import KernelTable
from codediff.results.stats import Stats, StatsTable
from codediff.ui.notebook import running_cell
from codediff.ui.notebook.magic_line import Request

_OUTPUT_HISTORY = re.compile(r"_+\d*|_oh|Out")  # IPython's names, which mean something else in the next run
_UNDEFINED = object()


class _Wording(NamedTuple):
    text: str
    variables: dict[str, Any]  # those that it reads, as they were when it was written


class Namer:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._wordings: weakref.WeakKeyDictionary[Compilation, _Wording] = weakref.WeakKeyDictionary()
        self._last_hidden = (0, 0)  # the cell's execution count, and how many results it has hidden

    def remember(self, result: Any, request: Request, variables: Mapping[str, Any]) -> None:
        """Note the words in which a magic's result was asked for."""
        for stats, options, target in _sides(result, request):
            if stats._compilation and "edits" not in options:  # a fix's edits would replace the user's
                names = re.findall(r"\w+", " ".join((*options.values(), target)))
                words = (*(f"{name}={value}" for name, value in options.items()), target)
                read = {name: variables[name] for name in names if name in variables}
                self._wordings[stats._compilation] = _Wording(" ".join(words), read)

    def name_of(self, result: Result) -> str | None:
        """How a line can name a result; None where no cell is showing it, and no variable holds it."""
        passing = running_cell.names_to_be_rebound(self._shell)
        lasting = {
            name: value
            for name, value in self._shell.user_ns.copy().items()
            if name not in passing and not _OUTPUT_HISTORY.fullmatch(str(name))
        }
        compilation = result._compilation if isinstance(result, Stats) else None
        wording = compilation and self._wordings.get(compilation)
        if wording and all(
            lasting.get(name, _UNDEFINED) is value for name, value in wording.variables.items()
        ):
            return wording.text
        return next(_holders(result, lasting), None) or self._hide(result)

    def _hide(self, result: Result) -> str | None:
        """Running the same cell again gives the same name, so a pasted line survives Restart and Run All."""
        if not (source := running_cell.source(self._shell)):
            return None
        cell, count = self._last_hidden
        count = count + 1 if cell == self._shell.execution_count else 1
        self._last_hidden = self._shell.execution_count, count
        digest = zlib.crc32(f"{count} {source}".encode(errors="replace"))
        subject = result.kernel.partition("(")[0] if isinstance(result, Stats) else "run"
        stem = re.sub(r"[^A-Za-z0-9]+", "_", subject).strip("_")[:30]
        name = f"_{stem}_{digest % 16**5:05x}"
        self._shell.push({name: result}, interactive=False)
        return name


def _holders(result: Result, variables: Mapping[str, Any]) -> Iterator[str]:
    for name, value in variables.items():
        if value is result:
            yield name
        elif issubclass(type(value), StatsTable):  # isinstance would ask the user's lazy objects for a class
            keys = map(_quoted, value.labels) if isinstance(value, KernelTable) else range(len(value))
            yield from (f"{name}[{key}]" for key, side in zip(keys, value, strict=True) if side is result)


def _sides(result: Any, request: Request) -> Iterator[tuple[Stats, dict[str, str], str]]:
    """Each kernel of a result, with its options and its target as they were written."""
    options, targets = request.written_options, request.written_targets
    if isinstance(result, Stats):
        yield result, options, targets[0]
    elif isinstance(result, KernelTable):
        if isinstance(request.targets[0], Capture) and options.keys().isdisjoint(("entry", "config")):
            for label, stats in zip(result.labels, result, strict=True):
                yield stats, options, f"{targets[0]}[{_quoted(label)}]"
    elif isinstance(result, StatsTable):
        if result._by_route:  # the fix of such a table names both routes itself
            options = {name: value for name, value in options.items() if name != "route"}
        yield from zip(result, options_by_side(options), (targets[0], targets[-1]), strict=False)


def _quoted(label: str) -> str:
    return json.dumps(label, ensure_ascii=False)
