"""What a loop holds, and how it counts."""

from collections.abc import Iterator
from typing import NamedTuple

from codediff.ir import cfg
from codediff.ir.llvm.core.graph import Block, Node

Loop = cfg.Loop[Block]
MOST_UNROLLED = 4000  # instructions of one loop
_SHORT = 32  # trips


class Induction(NamedTuple):
    """A loop's induction variable, which takes the values of `range(start, stop, step)`."""

    variable: Node
    start: Node
    stop: Node
    step: Node


def instructions(loop: Loop) -> Iterator[Node]:
    return (node for block in loop.order for node in block.nodes)


def size(loop: Loop) -> int:
    return sum(len(block.nodes) for block in loop.blocks)


def recurrence(loop: Loop, phi: Node) -> tuple[Node, Node] | None:
    """The first value of a header's phi, and the next, if it has just one of each."""
    first, later = ({phi.incoming(way) for way in ways} for ways in (loop.entries, loop.latches))
    return (first.pop(), later.pop()) if len(first) == len(later) == 1 else None


def induction(loop: Loop) -> Induction | None:
    """The variable that the header tests, if the loop is a counted one."""
    test = loop.header.condition
    if test and test.op == "more":
        return Induction(*test.args[1:])
    if test and test.predicate in ("slt", "sgt") and test.args[0] in loop.header.phis:
        variable, stop = test.args
        steps = recurrence(loop, variable)
        if steps and steps[1].op == "add" and steps[1].args[0] is variable:
            return Induction(variable, steps[0], stop, steps[1].args[1])
    return None


def is_short(loop: Loop) -> bool:
    """Whether the trip count is a small constant, so that the loop can be unrolled whole."""
    return _short_trips(loop) is not None


def flattened_size(loop: Loop) -> int:
    """The instructions of one trip, once the short loops inside it are unrolled whole."""
    inside = sum((_short_trips(inner) or 1) * flattened_size(inner) for inner in loop.inner)
    return inside + sum(len(block.nodes) for block in loop.own)


def _short_trips(loop: Loop) -> int | None:
    numbers = [end.value for end in (induction(loop) or ())[1:] if end.op == "const"]
    if len(numbers) < 3 or not numbers[2]:
        return None
    trips = len(range(*numbers)[: _SHORT + 1])
    return trips if trips <= _SHORT and trips * size(loop) <= MOST_UNROLLED else None
