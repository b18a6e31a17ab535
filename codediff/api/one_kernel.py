"""The statistics and the listing of one compiled kernel, which single results and tables of many share."""

from codediff.analysis import statistics
from codediff.api.options import Side
from codediff.dialects import registry
from codediff.model.code import Code, Document, Origin
from codediff.pipeline import gathering
from codediff.pipeline.compilation import Compilation
from codediff.results.stats import Stats


def stats_of(compilation: Compilation, with_pressure: bool = True) -> Stats:
    figures = statistics.measure(gathering.full(compilation, with_pressure))
    log = compilation.build().log if compilation.has_binary else ""
    return Stats(**vars(figures), log=log, _compilation=compilation)


def document_of(side: Side) -> Document:
    """The stage `stats` is a listing of figures, so that it can be compared as code is."""
    if side.stage != "stats":
        return side.compilation.document(side.stage, side.cleanup)
    stats = stats_of(side.compilation, with_pressure=False)
    rows = [f"{label}: {value} {unit}".rstrip() for label, unit, (value,) in statistics.headlines([stats])]
    rows += [f"{opcode}: {count}" for opcode, count in sorted((stats.opcodes or {}).items())]
    return registry.read(
        Code("\n".join(rows), "stats", stats.kernel, Origin(stats.arch, stats.route, stats.tool, stats.notes))
    )
