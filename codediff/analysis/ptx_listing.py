"""Ties the statements of parsed PTX to its listing, which knows their source lines and the slow paths."""

import functools
import itertools
from collections.abc import Collection, Sequence

from codediff.dialects.control_flow import control_flow
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.statements import Statement
from codediff.model.code import Document, Source


class PtxListing:
    def __init__(self, document: Document | None, functions: Sequence[Function]) -> None:
        self.document, self._functions = document, functions
        self.lines = document.lines if document else ()

    def index_of(self, statement: Statement) -> int | None:
        return self._indices.get(statement)

    def source_of(self, statement: Statement) -> Source | None:
        """Its own line or, as in SASS, the last before it: what the optimiser moves often has none."""
        index = self.index_of(statement)
        return None if index is None else self._sources[index]

    def is_slow_path(self, statement: Statement) -> bool:
        return self.index_of(statement) in self._slow_lines

    @functools.cached_property
    def _slow_lines(self) -> Collection[int]:
        return control_flow(self.document).slow if self.document else ()

    @functools.cached_property
    def _sources(self) -> list[Source | None]:
        sources: list[Source | None] = []
        for _, lines in itertools.groupby(self.lines, lambda line: line.function):
            sources += itertools.accumulate((line.source for line in lines), lambda last, own: own or last)
        return sources

    @functools.cached_property
    def _indices(self) -> dict[Statement, int | None]:
        by_line = {line.raw_index: index for index, line in enumerate(self.lines) if line.instruction}
        return {
            statement: by_line.get(function.module.line_of(statement.start))
            for function in self._functions
            for statement in function.instructions
        }
