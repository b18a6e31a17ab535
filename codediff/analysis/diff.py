"""The rows of a diff. A pair is unchanged only if it is the same operation on the same values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from codediff.analysis import dataflow, ordering
from codediff.analysis.dataflow import PARTS, Origins
from codediff.analysis.matching import NONE, Matcher, Side, in_order
from codediff.dialects.registry import dialect
from codediff.model.code import Document, Line
from codediff.support import collector
from codediff.support.alignment import common_subsequence
from codediff.toolchain.symbols import short_name

Status = Literal["same", "renamed", "moved", "changed", "added", "removed"]
COUNTED: tuple[Status, ...] = ("added", "removed", "changed", "moved", "renamed")
_OTHER_VALUE = "It reads another value."
_OTHER_TARGET = "It jumps elsewhere."


class Row(NamedTuple):
    status: Status
    left: int | None  # the index of a line
    right: int | None
    other: int | None = None  # for half of a pair that is out of order: the line at its other end
    reason: str = ""  # why it is changed, where the text may not show it
    registers: tuple[tuple[str, str], ...] = ()  # on each side, the names that hold other values


@dataclass(frozen=True)
class Comparison:
    left: Document
    right: Document
    rows: tuple[Row, ...]
    unseen: tuple[str, ...]  # differences that no row shows

    @property
    def counts(self) -> dict[str, int]:
        """A pair that is out of order has a row at each end, and counts once."""
        counts = dict.fromkeys(("same", *COUNTED), 0)
        for row in self.rows:
            counts[row.status] += row.other is None or row.left is not None
        return {status: counts[status] for status in COUNTED}

    @property
    def identical(self) -> bool:
        return not self.unseen and all(row.status == "same" for row in self.rows)


def compare(left: Document, right: Document) -> Comparison:
    with collector.paused():
        ours, theirs = _nameless(left), _nameless(right)
        if [line.text for line in ours] == [line.text for line in theirs]:
            rows = [Row("same", index, index) for index in range(len(ours))]
        elif left.cleaned and right.cleaned and dialect(left.code.language) is dialect(right.code.language):
            language = dialect(left.code.language)
            rows = _by_values(*(Side(lines, dataflow.build(lines, language)) for lines in (ours, theirs)))
        else:
            rows = list(_by_text(ours, theirs))
    return Comparison(left, right, tuple(rows), tuple(_unseen(left, right, rows)))


def _nameless(document: Document) -> Sequence[Line]:
    """The lines without the kernel's own name, which is not part of its code."""
    if not document.cleaned or not document.code.name:
        return document.lines
    name = short_name(document.code.entry or document.code.name)
    # In an instruction it stands as a symbol, which keeps a kernel called `add` apart from the opcode.
    anywhere, as_symbol = (
        re.compile(rf"{before}{re.escape(name)}(?![\w$])") for before in (r"(?<![\w$.%])", "(?<=[(@])")
    )
    lines = list(document.lines)
    for index, line in enumerate(lines):
        if name in line.text and (instruction := line.instruction):
            operands = tuple(as_symbol.sub("·", operand) for operand in instruction.operands)
            lines[index] = line._replace(
                text=as_symbol.sub("·", line.text), instruction=instruction._replace(operands=operands)
            )
        elif name in line.text:
            lines[index] = line._replace(text=anywhere.sub("·", line.text))
    return lines


def _by_text(left: Sequence[Line], right: Sequence[Line]) -> Iterator[Row]:
    i0 = j0 = 0
    pairs = common_subsequence([line.text for line in left], [line.text for line in right])
    for i1, j1 in [*pairs, (len(left), len(right))]:
        shared = min(i1 - i0, j1 - j0)
        yield from (Row("changed", i0 + step, j0 + step) for step in range(shared))
        yield from (Row("removed", i, None) for i in range(i0 + shared, i1))
        yield from (Row("added", None, j) for j in range(j0 + shared, j1))
        if i1 < len(left):
            yield Row("same", i1, j1)
        i0, j0 = i1 + 1, j1 + 1


def _by_values(left: Side, right: Side) -> list[Row]:
    if left.keys == right.keys:  # perhaps only registers differ
        left.partner[:] = right.partner[:] = range(len(left.keys))
        rows = list(_Judge(left, right).rows())
        if all(row.status != "changed" for row in rows):
            return rows
        left.partner[:] = right.partner[:] = [NONE] * len(left.keys)
    Matcher(left, right).match()
    return list(_Judge(left, right).rows())


class _Judge:
    def __init__(self, left: Side, right: Side) -> None:
        self.left, self.right = left, right
        self._spine = in_order(left.partner)
        self._displaced = {i for i, j in enumerate(left.partner) if j != NONE} - {i for i, _ in self._spine}
        self._unwritten = self._pair_unwritten()
        self._misplaced = ordering.misplaced(left, right, self._displaced)

    def rows(self) -> Iterator[Row]:
        left, right = self.left, self.right
        far = {i: self._judge(i, left.partner[i]) for i in self._displaced}
        i0 = j0 = 0
        for i1, j1 in [*self._spine, (len(left.keys), len(right.keys))]:
            for i in range(i0, i1):
                yield (
                    far[i]._replace(right=None, other=left.partner[i])
                    if i in far
                    else Row("removed", i, None)
                )
            for j in range(j0, j1):
                i = right.partner[j]
                yield far[i]._replace(left=None, other=i) if i in far else Row("added", None, j)
            if i1 < len(left.keys):
                yield self._judge(i1, j1)
            i0, j0 = i1 + 1, j1 + 1

    def _judge(self, i: int, j: int) -> Row:
        left, right = self.left, self.right
        if left.keys[i] != right.keys[j]:
            return Row("changed", i, j)
        pairs = zip(left.graph.inputs[i], right.graph.inputs[j], strict=False)
        differing = tuple([n for n, (ours, theirs) in enumerate(pairs) if not self._same_value(ours, theirs)])
        if differing:
            ours, theirs = left.graph.flows[i], right.graph.flows[j]
            names = tuple((ours.reads[n], theirs.reads[n]) for n in differing)
            return Row(
                "changed", i, j, None, _OTHER_TARGET if names[0][0] in ours.targets else _OTHER_VALUE, names
            )
        if i in self._misplaced:
            return Row("changed", i, j, None, self._misplaced[i])
        if i in self._displaced:
            return Row("moved", i, j)
        return Row("same" if left.lines[i].text == right.lines[j].text else "renamed", i, j)

    def _same_value(self, ours: Origins, theirs: Origins) -> bool:
        if len(ours) == 1 == len(theirs) and ours[0] >= 0:
            line, part = divmod(ours[0], PARTS)
            if self.left.partner[line] * PARTS + part == theirs[0] >= 0:
                return line not in self._displaced or self.left.lines[line].role != "label"
        return {self._translate(value) for value in _uncopied(self.left, ours)} == _uncopied(
            self.right, theirs
        )

    def _translate(self, value: int) -> int | None:
        if value < 0:
            return self._unwritten.get(value)
        partner = self.left.partner[value // PARTS]
        return None if partner == NONE else partner * PARTS + value % PARTS

    def _pair_unwritten(self) -> dict[int, int]:
        """Registers that come from outside: by name if nothing is renamed, else by where they are read."""
        left, right = self.left.graph, self.right.graph
        pairs = [(i, j) for i, j in enumerate(self.left.partner) if j != NONE] if left.unwritten else []
        same_names = sorted(left.unwritten) == sorted(right.unwritten) and len(set(left.unwritten)) == len(
            left.unwritten
        )
        if same_names and all(left.flows[i].writes == right.flows[j].writes for i, j in pairs):
            theirs = {name: -number for number, name in enumerate(right.unwritten, 1)}
            return {-number: theirs[name] for number, name in enumerate(left.unwritten, 1)}
        paired: dict[int, int] = {}
        taken: set[int] = set()
        for i, j in pairs:
            for (ours, *_), (other, *_) in zip(left.inputs[i], right.inputs[j], strict=False):
                if ours < 0 and other < 0 and ours not in paired and other not in taken:
                    paired[ours] = other
                    taken.add(other)
        return paired


def _uncopied(side: Side, values: Origins) -> set[int]:
    """The values behind any copies that the other side does without."""
    found, pending, seen = set(), list(values), set(values)
    while pending:
        value = pending.pop()
        line = value // PARTS
        if value >= 0 and side.graph.flows[line].copies and side.partner[line] == NONE:
            new = set(side.graph.inputs[line][0]) - seen
            seen |= new
            pending += new
        else:
            found.add(value)
    return found


def _unseen(left: Document, right: Document, rows: list[Row]) -> Iterator[str]:
    if all(row.status == "same" for row in rows):
        pairs = ((a.instruction, b.instruction) for a, b in zip(left.lines, right.lines, strict=True))
        count = sum(
            a.reuse != b.reuse or (None not in (a.schedule, b.schedule) and a.schedule != b.schedule)
            for a, b in pairs
            if a and b
        )
        if count:
            yield (
                f"The text is the same, but {count:,} instruction{' has' if count == 1 else 's have'} other "
                "scheduling bits: stall counts, waits or register reuse."
            )
    if left.code.data and right.code.data and left.code.data != right.code.data:
        yield "The constant data that the instructions read differs."
