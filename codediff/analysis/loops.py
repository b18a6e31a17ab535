"""A listing's loops: where each comes from, how far it is unrolled, and what a trip costs."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from codediff.dialects.base import Dialect
from codediff.dialects.control_flow import ControlFlow, control_flow
from codediff.dialects.registry import dialect
from codediff.dialects.sass.flow import access_bytes
from codediff.ir.ptx import flow
from codediff.model.code import Document, Line, Source
from codediff.support.memo import while_alive

# What the author wrote a loop for. Unrolling copies these, and merges the rest.
WORK = frozenset(
    {"fp16", "fp32", "fp64", "special", "tensor", "global", "shared", "generic", "atomic", "barrier"}
)
_IMMEDIATE = re.compile(r"[$#]?-?(0x[0-9a-f]{1,8}|[1-9]\d{0,8})")
_MOST = 0.75
_FEWEST_COPIES = 4  # fewer alike instructions than this are often chance

_Work = Counter[tuple[Source | None, str]]  # by opcode


@dataclass(frozen=True)
class Loop:
    """A loop of the compiled code. One of the source may become two: an unrolled one, and its remainder."""

    source: Source | None
    depth: int  # from 1
    instructions: int  # of one trip, without slow paths, and with each inner loop once
    unrolled: int = 1  # how many of the source's iterations a trip makes
    is_remainder: bool = False
    trips: float | None = None  # each time that it is entered, where the arguments tell it
    _lines: tuple[int, ...] = field(default=(), repr=False, compare=False)
    _parent: int | None = field(default=None, repr=False, compare=False)  # its place among the loops

    def __str__(self) -> str:
        kind = "remainder loop" if self.is_remainder else "loop"
        place = f" of {self.source.in_words}" if self.source else ""
        copies = f", unrolled {self.unrolled} times" if self.unrolled > 1 else ""
        return f"{kind}{place}, depth {self.depth}: {self.instructions:,} instructions a trip{copies}"

    @property
    def per_iteration(self) -> float:
        """Instructions for one iteration of the source's loop."""
        return self.instructions / self.unrolled


class LoopMark(NamedTuple):
    depth: int = 0
    starts: Loop | None = None


class _Body(NamedTuple):
    source: Source | None
    work: int
    copies: int  # as far as its own code tells
    versions: "list[_Body]"  # those of the same source and the same work, itself among them


@while_alive
def loops_of(document: Document) -> tuple[Loop, ...]:
    """The loops in the order of the code, each before those inside it."""
    graph, lines, language = control_flow(document), document.lines, dialect(document.code.language)
    found = list(_nested([loop for loop in graph.loops if loop.parent not in graph.loops], graph))
    bodies, versions = {}, defaultdict[object, list[_Body]](list)
    for loop in found:
        own = [lines[index] for index in graph.lines_of(loop.own) if index not in graph.slow]
        work = _work(own, document.code.language == "sass")
        source = _source(loop, graph, lines)
        step = _common_step(own, language) or _repeats_with_tests(own, source, work)
        copies = _copies(work, math.gcd(len(loop.inner), step))
        family = (loop.parent, source, frozenset(work)) if source and work and not loop.inner else loop
        bodies[loop] = _Body(source, work.total() or 1, copies, versions[family])
        versions[family].append(bodies[loop])
    loops = []
    for loop, body in bodies.items():
        indices = tuple(graph.lines_of(loop.blocks))
        size = sum(is_counted(lines[index]) for index in indices if index not in graph.slow)
        unrolled, is_remainder = _unrolling(body)
        parent = found.index(loop.parent) if loop.parent in bodies else None
        loops.append(Loop(body.source, loop.depth, size, unrolled, is_remainder, None, indices, parent))
    return tuple(loops)


def is_counted(line: Line) -> bool:
    return line.instruction is not None and line.instruction.kind != "nop"


def loop_marks(document: Document) -> tuple[LoopMark, ...]:
    """The loop marks of a listing, one for each line."""
    marks = [LoopMark()] * len(document.lines)
    for loop in loops_of(document):
        for index in loop._lines:
            marks[index] = LoopMark(loop.depth, marks[index].starts)
        first = next((index for index in loop._lines if marks[index].starts is None), loop._lines[0])
        marks[first] = LoopMark(loop.depth, loop)
    return tuple(marks)


def inner_loop(loops: Sequence[Loop]) -> Loop | None:
    """The deepest; of several, the longest that is no remainder."""
    return max(loops, key=lambda loop: (loop.depth, not loop.is_remainder, loop.instructions), default=None)


def inner_loop_change(
    left: Document, right: Document, changed_left: Collection[int], changed_right: Collection[int]
) -> str | None:
    """A sentence for a diff's summary, from the indices of the lines that differ. None without loops."""
    before, after = inner_loop(loops_of(left)), inner_loop(loops_of(right))
    if (loop := before or after) is None:
        return None
    name = f"The inner loop, of {loop.source.in_words}," if loop.source else "The inner loop"
    if before is None or after is None:
        return f"{name} is {'new' if after else 'gone'}."
    if left.code.work != right.code.work:
        first, second = (_per_users_thread(side, loop) for side in (left, right))
        return f"{name} went from {first:.4g} to {second:.4g} instructions an iteration, for each thread of your launch."
    if (before.instructions, before.unrolled) != (after.instructions, after.unrolled):
        sizes = f"{name} went from {before.instructions:,} to {after.instructions:,} instructions a trip"
        if before.unrolled == after.unrolled:
            return f"{sizes}."
        return (
            f"{sizes}, and from {before.unrolled} to {after.unrolled} iterations a trip: from "
            f"{before.per_iteration:.4g} to {after.per_iteration:.4g} instructions an iteration."
        )
    if set(before._lines).isdisjoint(changed_left) and set(after._lines).isdisjoint(changed_right):
        return f"{name} did not change."
    return f"{name} changed, and still takes {before.instructions:,} instructions a trip."


def _per_users_thread(document: Document, like: Loop) -> float:
    """Instructions an iteration. Coarsened code also has the loop for one thread alone, which is the shorter."""
    if document.code.work < 1:
        return _per_round(document, like)
    loops = [loop for loop in loops_of(document) if not loop.is_remainder]
    alike = [loop for loop in loops if loop.source == like.source] or [inner_loop(loops) or like]
    chosen = (
        max(alike, key=lambda loop: loop.per_iteration)
        if document.code.work > 1
        else inner_loop(alike) or like
    )
    return chosen.per_iteration / document.code.work


def _per_round(document: Document, like: Loop) -> float:
    """In a round of a split loop n lanes make n iterations, so one lane's instructions are an iteration's in all.

    A trip has as many rounds as it has copies of the terms, which the loop for the left-over iterations has once.
    """
    alike = [loop for loop in loops_of(document) if loop.source == like.source] or [like]
    rounds, rest = (pick(alike, key=lambda loop: loop.instructions) for pick in (max, min))
    if rounds is rest:
        return rounds.per_iteration / document.code.work
    many, once = (_work([document.lines[index] for index in loop._lines], False) for loop in (rounds, rest))
    return rounds.instructions / min((max(many[key] // once[key], 1) for key in once), default=1)


def _nested(loops: list[flow.Loop], graph: ControlFlow) -> Iterator[flow.Loop]:
    for loop in sorted(loops, key=lambda loop: graph.spans[loop.header].start):
        yield loop
        yield from _nested([inner for inner in loop.inner if inner in graph.loops], graph)


def _source(loop: flow.Loop, graph: ControlFlow, lines: Sequence[Line]) -> Source | None:
    """That of the earliest test that ends it: a `break` stands below its `for` or `while`."""
    tests = [block for block in loop.own if not loop.blocks.issuperset(block.successors)]
    for blocks in (tests, loop.latches):
        jumps = [lines[graph.spans[block][-1]] for block in blocks if graph.spans[block]]
        if placed := [(len(line.callers), line.source) for line in jumps if line.source]:
            return min(placed)[1]
    return min(filter(None, (lines[index].source for index in graph.lines_of(loop.own))), default=None)


def _work(own: list[Line], is_sass: bool) -> _Work:
    work: _Work = Counter()
    for line in own:
        if (instruction := line.instruction) and instruction.kind in WORK:
            is_merged = is_sass and instruction.kind == "shared"  # ptxas joins neighbouring accesses
            work[line.source, instruction.opcode] += -(-access_bytes(instruction) // 4) if is_merged else 1
    return work


def _common_step(own: list[Line], language: Dialect) -> int:
    """What divides the steps of all its counters and pointers; 0 if none steps by a constant."""
    writes, steps = Counter[str](), []
    for line in own:
        if instruction := line.instruction:
            effect = language.flow(line)
            writes.update(effect.writes)
            amounts = [match[1] for match in map(_IMMEDIATE.fullmatch, instruction.operands) if match]
            adds = "add" in instruction.opcode.lower() and instruction.kind in ("integer", "uniform")
            to_itself = bool(effect.writes) and effect.writes[0] in effect.reads
            if adds and to_itself and amounts and "X" not in instruction.modifiers:
                steps.append((effect.writes[0], int(amounts[0], 0)))
    return math.gcd(*(step for name, step in steps if writes[name] == 1))


def _repeats_with_tests(own: list[Line], source: Source | None, work: _Work) -> int:
    """Numba's `range` adds no constant, but each copy of the body has its own test on the loop's line."""
    copies = math.gcd(*work.values())
    opcodes = (line.instruction.opcode for line in own if line.instruction and line.source == source)
    tests = sum("setp" in opcode.lower() for opcode in opcodes)
    return copies if source and _FEWEST_COPIES <= copies <= tests else 1


def _copies(work: _Work, step: int) -> int:
    """The step, if it also divides most of the work, some of every source line's, and the barriers."""
    repeated = {key: count for key, count in work.items() if count % step == 0}
    has_every_line = {source for source, _ in repeated} == {source for source, _ in work}
    has_barriers = all(key in repeated for key in work if "bar" in key[1].lower())
    return step if has_every_line and has_barriers and sum(repeated.values()) > _MOST * work.total() else 1


def _unrolling(body: _Body) -> tuple[int, bool]:
    """Its iterations a trip, and whether it is the remainder of a longer version."""
    versions = body.versions
    least = min(versions, key=lambda version: version.work)
    is_multiple = body.work % least.work == 0
    copies = least.copies * body.work // least.work if is_multiple else body.copies
    return copies, any(other.work > body.work and other.work % body.work == 0 for other in versions)
