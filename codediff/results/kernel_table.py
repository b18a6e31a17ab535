"""A StatsTable of many kernels."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from codediff.model.code import Document
from codediff.model.errors import Error, unknown
from codediff.render.blocks import (
    Block,
    Findings,
    Note,
    Section,
    Table,
    Title,
    counted,
    duration,
    number,
    percentage,
    place,
    shortened,
)
from codediff.results.stats import Stats, StatsTable
from codediff.review.summary import (
    ASSUMED_BLOCK,
    NO_ARGUMENTS,
    Summary,
    occupancy_of,
    portable,
    spills_of,
    summary_of,
)
from codediff.review.view import grouped
from codediff.support.labels import full_label


class Row(NamedTuple):
    name: str  # with its module, where another module has a kernel of that name
    label: str  # the name, with the variant where others share it
    variant: str
    module: str
    time: float | None
    fingerprint: str  # of its source
    reason: str  # why it has no statistics
    stats: Stats | None = None
    code: Document | None = None  # for a diff
    may_pass: bool = False  # the reason is the machine's, such as a tool's deadline

    def to_dict(self) -> dict[str, Any]:
        figures = self.stats.to_dict() if self.stats else {}
        return figures | {"label": self.label, "variant": self.variant, "module": self.module}

    def summary(self) -> Summary:
        name = self.name.removeprefix(f"{self.module}.")
        if self.stats is None:
            return Summary(name, self.label, self.module, portable(self.variant), reason=self.reason)
        return summary_of(self.to_dict())._replace(name=name)


def nothing_built(rows: Sequence[Row], entry: object = None) -> Error:
    """The error for a target that has no kernel, or none that compiles."""
    if not rows:
        return Error(
            f"There is no kernel {f'named {entry} ' if entry else ''}here.",
            "A capture must launch one. A module must hold one, under its compiler's decorator.",
        )
    first = min(rows, key=lambda row: row.reason == NO_ARGUMENTS)
    return Error("No kernel compiles.", f"{first.label}: {first.reason}")


class KernelTable(StatsTable):
    """`sides` are worst first, with their `labels`. `times` and `skipped` (why it did not compile) are by label."""

    def __init__(self, rows: Sequence[Row], keep_order: bool, remark: str = "") -> None:
        self._remark = remark
        self._rows = list(rows) if keep_order else sorted(rows, key=_badness, reverse=True)
        self._shows_variants = keep_order or any(row.label != row.name for row in rows)
        super().__init__(
            [row.stats for row in self._rows if row.stats],
            {row.label: row.time for row in self._rows if row.time is not None},
            {row.label: row.reason for row in self._rows if not row.stats},
        )
        self.labels = [row.label for row in self._rows if row.stats]

    def __getitem__(self, key: int | str) -> Stats:
        """A side by its position, its label or its kernel's name. Of several with that name, the first."""
        if not isinstance(key, str):
            return self.sides[key]
        rows = self._named(key)
        if not rows:
            raise unknown("kernel", key, (row.label for row in self._rows))
        stats = next((row.stats for row in rows if row.stats), None)
        if stats is None:
            raise Error(f"{key} has no statistics. {rows[0].reason}")
        return stats

    def __contains__(self, key: object) -> bool:
        return bool(self._named(key)) if isinstance(key, str) else key in self.sides

    def to_dict(self) -> dict[str, Any]:
        sides = [row.to_dict() for row in self._rows if row.stats]
        return {"sides": sides, "deltas": [], "times": dict(self.times), "skipped": dict(self.skipped)}

    def _named(self, key: str) -> list[Row]:
        exact = [row for row in self._rows if key in (row.label, full_label(row.name, row.variant))]
        exact.sort(key=lambda row: row.label != key)
        return exact or [row for row in self._rows if key in _names_of(row)]

    def _blocks(self) -> Iterator[Block]:
        archs = sorted({side.arch for side in self.sides if side.arch})
        yield Title(counted(len(self._rows), "kernel"), ", ".join(archs))
        if self._remark:
            yield Note(self._remark)
        total = sum(self.times.values())
        columns: dict[str, tuple[str, list[str]]] = {"Kernel": ("l", [row.name for row in self._rows])}
        if self._shows_variants:
            columns["For"] = "d", [shortened(row.variant, 80) for row in self._rows]
        if total:
            columns["GPU time"] = "r", [duration(row.time) for row in self._rows]
            columns["Share"] = "r", [percentage(row.time and row.time / total) for row in self._rows]
        figures = zip(*map(_figures, self._rows), strict=True)
        headers = ("Registers", "Spills", "Occupancy", "Top finding")
        columns |= {
            name: (side, list(cells)) for name, side, cells in zip(headers, "rrrl", figures, strict=True)
        }
        aligns, cells = zip(*columns.values(), strict=True)
        yield Table(list(columns), list(zip(*cells, strict=True)), "".join(aligns))
        if any(_ratio(side) and not side.occupancy for side in self.sides):
            yield Note(
                f"* For blocks of {ASSUMED_BLOCK} threads, since the launch is not known. block= sets another."
            )
        yield from (Note(text, "warning") for text in grouped(self.skipped))
        for row in self._rows:
            if row.stats and row.stats.findings:
                yield Section(
                    f"Findings in {row.label}", [Findings(row.stats.findings, row.stats._target)], open=False
                )


def _names_of(row: Row) -> set[str]:
    """`scale<float>(float*)` also answers to `scale<float>` and to `scale`."""
    names = {
        row.name.removeprefix(f"{row.module}."),
        f"{row.module}.{row.name}",
        row.name,
        row.stats.kernel if row.stats else row.name,
    }
    return names | {name.partition(mark)[0] for name in names for mark in "(<"}


def _ratio(stats: Stats) -> float | None:
    return (
        stats.occupancy.ratio if stats.occupancy else occupancy_of(stats.arch, stats.registers, stats.shared)
    )


def _badness(row: Row) -> tuple[float, ...]:
    """The most time; where that is not known, spills, then findings, then the lowest occupancy."""
    stats = row.stats
    if stats is None:
        return row.time or 0, -1
    weight = max((finding.weight for finding in stats.findings), default=-1)
    return row.time or 0, spills_of(vars(stats)) or 0, weight, -(_ratio(stats) or 0), stats.registers or 0


def _figures(row: Row) -> tuple[str, ...]:
    stats = row.stats
    if stats is None:
        return "–", "–", "–", shortened(re.split(r"\. |:?\n", row.reason)[0], 60)
    top = stats.findings[0] if stats.findings else None
    return (
        number(stats.vgprs if stats.registers is None else stats.registers),
        number(spills_of(vars(stats)), "B" if stats.vgprs is None else ""),
        percentage(_ratio(stats)) + ("*" if _ratio(stats) and not stats.occupancy else ""),
        "" if top is None else f"{top.kind} at {place(top.source)}" if top.source else top.kind,
    )
