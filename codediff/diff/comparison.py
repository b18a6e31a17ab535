"""The rows of a diff. A pair is unchanged only if it is the same operation on the same values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from codediff.dialects.registry import dialect
from codediff.diff import dataflow, ordering
from codediff.diff.equality import Equality
from codediff.diff.matching import NONE, Matcher, Side, in_order
from codediff.diff.value_graph import PARTS, origins
from codediff.model.code import Document, Line
from codediff.support import collector
from codediff.support.alignment import common_subsequence
from codediff.toolchain.symbols import short_name

Status = Literal["same", "renamed", "moved", "changed", "added", "removed"]
COUNTED: tuple[Status, ...] = ("added", "removed", "changed", "moved", "renamed")
_OTHER_VALUE = "It reads another value."
_OTHER_ARGUMENT = "It passes another value."
_OTHER_SPELLING = "It is the same operation, spelt in another way."
_LONE_COPY = "It only moves a value to another register."
_OTHER_DATA = "The constant data that the instructions read differs."
_OTHER_TARGET = "It jumps elsewhere."


class Row(NamedTuple):
    status: Status
    left: int | None  # the index of a line
    right: int | None
    other: int | None = None  # for half of a pair that is out of order: the line at its other end
    reason: str = ""  # why it has its status, where the text may not show it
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

    def edited(self) -> tuple[set[int], set[int]]:
        """On each side, the lines that were added, removed or changed."""
        rows = [row for row in self.rows if row.status in ("added", "removed", "changed")]
        return {r.left for r in rows if r.left is not None}, {r.right for r in rows if r.right is not None}

    @property
    def identical(self) -> bool:
        return not self.unseen and all(row.status == "same" for row in self.rows)


def compare(left: Document, right: Document) -> Comparison:
    with collector.relaxed():
        ours, theirs = _nameless(left), _nameless(right)
        if [line.text for line in ours] == [line.text for line in theirs]:
            rows = [Row("same", index, index) for index in range(len(ours))]
        elif left.cleaned and right.cleaned and dialect(left.code.language) is dialect(right.code.language):
            language = dialect(left.code.language)
            rows = _by_values(*(Side(lines, dataflow.build(lines, language)) for lines in (ours, theirs)))
        else:
            rows = list(_by_text(ours, theirs))
    rows = [_with_referents(row, left.lines, right.lines) for row in rows]
    return Comparison(left, right, tuple(rows), tuple(_unseen(left, right, rows)))


def _nameless(document: Document) -> Sequence[Line]:
    """The lines without the kernel's own name, which is not part of its code."""
    if not document.cleaned or not document.code.name:
        return document.lines
    name = short_name(document.code.entry or document.code.name)
    # In an instruction it stands as a symbol, which tells a kernel called `add` from the opcode.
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
        self._misplaced = ordering.misplaced(left, right, self._displaced)
        self._equality = Equality(left, right)

    def rows(self) -> Iterator[Row]:
        left, right = self.left, self.right
        paired = {i: self._judge(i, j) for i, j in enumerate(left.partner) if j != NONE}
        for i, names in self._equality.wrongly_passed().items():
            paired[i] = Row("changed", i, left.partner[i], None, _OTHER_ARGUMENT, tuple(names))
        ours, theirs = map(_harmless_copies, (left, right), self._equality.doubtful_copies)
        i0 = j0 = 0
        for i1, j1 in [*self._spine, (len(left.keys), len(right.keys))]:
            for i in range(i0, i1):
                if i in paired:
                    yield paired[i]._replace(right=None, other=left.partner[i])
                else:
                    yield Row("renamed", i, None, None, _LONE_COPY) if i in ours else Row("removed", i, None)
            for j in range(j0, j1):
                if (i := right.partner[j]) != NONE:
                    yield paired[i]._replace(left=None, other=i)
                else:
                    yield Row("renamed", None, j, None, _LONE_COPY) if j in theirs else Row("added", None, j)
            if i1 < len(left.keys):
                yield paired[i1]
            i0, j0 = i1 + 1, j1 + 1

    def _judge(self, i: int, j: int) -> Row:
        left, right, same = self.left, self.right, self._equality.same
        if left.keys[i] != right.keys[j]:
            return Row("changed", i, j)
        pairs = zip(left.graph.values[i], right.graph.values[j], strict=False)
        if differing := [n for n, (ours, theirs) in enumerate(pairs) if not same(ours, theirs)]:
            ours, theirs = left.graph.flows[i], right.graph.flows[j]
            names = tuple((ours.reads[n], theirs.reads[n]) for n in differing)
            reason = _OTHER_ARGUMENT if names[0][0] in ours.hands_over else _OTHER_VALUE
            return Row("changed", i, j, None, _OTHER_TARGET if names[0][0] in ours.targets else reason, names)
        if i in self._misplaced:
            return Row("changed", i, j, None, self._misplaced[i])
        if i in self._displaced:
            return Row("moved", i, j)
        a, b = left.lines[i], right.lines[j]
        if a.text == b.text:
            return Row("same", i, j)
        is_respelt = a.instruction and b.instruction and a.instruction[:2] != b.instruction[:2]
        return Row("renamed", i, j, None, _OTHER_SPELLING if is_respelt else "")


def _harmless_copies(side: Side, doubtful: set[int]) -> set[int]:
    """Copies that one side does without. Each read of them has been followed back to where its value was made."""
    passed = {
        value // PARTS for own in side.graph.passed.values() for v in own.values() for value in origins(v)
    }
    copies = (
        index for index, flow in enumerate(side.graph.flows) if flow.copies and side.partner[index] == NONE
    )
    return {index for index in copies if side.users[index] or index in passed} - doubtful


def _with_referents(row: Row, left: Sequence[Line], right: Sequence[Line]) -> Row:
    """The row, changed if its instructions refer to other symbols or data."""
    i, j = (row.other if index is None else index for index in (row.left, row.right))
    if i is None or j is None or row.status == "changed":
        return row
    ours, theirs = (line.instruction and line.instruction.referent for line in (left[i], right[j]))
    if not ours or not theirs:
        return row
    if ours.name != theirs.name:
        names = (
            f"{ours.name or 'unnamed data'} on the left, and to {theirs.name or 'unnamed data'} on the right"
        )
        return row._replace(status="changed", reason=f"It refers to {names}.")
    if ours.content and theirs.content and ours.content != theirs.content:
        return row._replace(status="changed", reason=_OTHER_DATA)
    return row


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
    ours, theirs = (dialect(side.code.language).surroundings(side.code) for side in (left, right))
    digests = ((ours.data, theirs.data), (left.code.data, right.code.data))
    if any(a and b and a != b for a, b in digests) or any(row.reason == _OTHER_DATA for row in rows):
        yield _OTHER_DATA
    for name, value in ours.attributes.items():
        if theirs.attributes.get(name, value) != value:
            yield f"They differ in {name}: {value} on the left, and {theirs.attributes[name]} on the right."
