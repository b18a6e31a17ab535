"""Gathers a search's source lines for its file, while its kernel can still be compiled."""

import contextlib
import re
from dataclasses import replace

from codediff.dialects.base import unescaped_path
from codediff.dialects.definitions import definitions
from codediff.frontends.base import Frontend
from codediff.frontends.stored import Stored
from codediff.ir.ptx.module import parse
from codediff.model.binary import PtxModule
from codediff.model.errors import Error
from codediff.model.line_info import LineInfo
from codediff.pipeline.compilation import Compilation
from codediff.support import process
from codediff.tuning.rebuilding import compilation_of
from codediff.tuning.state import Record, State

_PLACE = re.compile(r"(?:\.loc|inlined_at)\s+(\d{1,9})\s+(\d{1,9})")


def gather(state: State, base: Compilation, every_trial: bool) -> None:
    """Each edited module takes one more compile, so a running search asks only for the baseline's and the best's."""
    if isinstance(base.original, Stored):
        return
    if state.line_info.is_from_file:  # the kernel's lines may have moved since
        state.line_info = LineInfo()
    records = (state.baseline, *(list(state.records) if every_trial else [state.best]))
    wanted = {record.module or state.module: record for record in reversed(records)}
    waiting = iter([item for item in wanted.items() if item[0] not in state.line_info.builds])

    def work() -> None:
        for module, record in waiting:
            _add(state, module, record, base)

    with contextlib.suppress(process.Stopped):  # the search is saved with the lines that it has so far
        process.in_parallel(*[work] * min(len(wanted), process.cores()))


def _add(state: State, module: PtxModule, record: Record, base: Compilation) -> None:
    try:
        frontend = compilation_of(state, record, base).frontend
        with_lines = (frontend.module(lines=True) if frontend.has_line_build else None) or module
    except Error:  # its code can be shown without its lines
        frontend, with_lines = base.frontend, module
    _add_sources(state.line_info, with_lines.text, frontend)
    state.line_info.builds[module] = replace(module, text=with_lines.text, entry=with_lines.entry)


def _add_sources(info: LineInfo, ptx: str, frontend: Frontend) -> None:
    """Of the user's files, only the functions that the kernel is made of are kept."""
    files = parse(ptx).files
    places = {
        (unescaped_path(files[int(file)]), int(line))
        for file, line in set(_PLACE.findall(ptx))
        if int(file) in files
    }
    used = {
        place: source for place in places if not info.locate(*place) and (source := frontend.locate(*place))
    }
    spans = {
        (one.file, one.line, source.line)
        for source, one in definitions(used.values(), frontend.locate).items()
    }
    for place in {(file, line) for file, first, last in spans for line in range(first, last + 1)}:
        if source := frontend.locate(*place):
            info.add(*place, source)
    for place, source in used.items():
        info.add(*place, source)
        info.add(source.file, source.line, source)
