"""A function's control-flow graph, with its dominators and loops."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

from codediff.ir.ptx.module import Function
from codediff.ir.ptx.statements import Statement
from codediff.support import collector


@dataclass(eq=False, repr=False)
class Block:
    """Instructions that run one after another. Only its last may jump or end the thread."""

    number: int  # in the order of the text
    instructions: list[Statement] = field(default_factory=list)
    successors: list["Block"] = field(default_factory=list)
    predecessors: list["Block"] = field(default_factory=list)  # those that can be reached
    taken: "Block | None" = None  # where its `bra` goes
    following: "Block | None" = None  # where it goes if it neither jumps nor ends
    dominator: "Block | None" = None  # the nearest; None for the first block, and for those never reached
    dominated: list["Block"] = field(default_factory=list)
    loop: "Loop | None" = None  # the innermost
    rank: int = -1  # its place in `Graph.order`; -1 if it is never reached
    _span: tuple[int, int] = (0, -1)  # when a walk of the dominator tree enters and leaves it

    def dominates(self, other: "Block") -> bool:
        """Every path to `other` passes through it. A block dominates itself."""
        return self._span[0] <= other._span[0] and other._span[1] <= self._span[1]

    def __repr__(self) -> str:
        return f"Block({self.number})"


@dataclass(eq=False, repr=False)
class Loop:
    header: Block  # it dominates the rest
    latches: list[Block]  # those that jump back to it
    own: list[Block] = field(default_factory=list)  # its blocks that are in no inner loop
    inner: list["Loop"] = field(default_factory=list)
    parent: "Loop | None" = None
    depth: int = 1

    @functools.cached_property
    def blocks(self) -> frozenset[Block]:
        """With those of its inner loops."""
        loops = [self]
        for loop in loops:
            loops += loop.inner
        return frozenset(block for loop in loops for block in loop.own)


class Graph:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.blocks = _blocks(function.statements)  # the first is empty, and nothing jumps to it
        self.order = _reverse_postorder(self.blocks[0])  # each comes after all that dominate it
        _find_dominators(self.order)
        self.loops = _loops(self.order)  # outer ones first. A cycle with two ways in is none.

    @functools.cached_property
    def block_of(self) -> dict[Statement, Block]:
        return {instruction: block for block in self.blocks for instruction in block.instructions}


@functools.lru_cache(maxsize=32)
def graph_of(function: Function) -> Graph:
    with collector.paused():
        return Graph(function)


def loops_from(first: Block) -> list[Loop]:
    """For blocks of any language whose `successors` are set. It fills in their other links."""
    order = _reverse_postorder(first)
    _find_dominators(order)
    return _loops(order)


def walk_dominators(first: Block) -> Iterator[tuple[Block, bool]]:
    """Each block with True on the way down the dominator tree, and with False on the way back."""
    pending = [(first, True)]
    while pending:
        block, is_entered = step = pending.pop()
        yield step
        if is_entered:
            pending.append((block, False))
            pending += ((child, True) for child in reversed(block.dominated))


def _blocks(statements: list[Statement]) -> list[Block]:
    blocks, labelled = [Block(0), Block(1)], {}
    tables: dict[str, tuple[str, ...]] = {}
    label = ""
    for statement in statements:
        if statement.kind == "label":
            if blocks[-1].instructions:
                blocks.append(Block(len(blocks)))
            label = statement.symbols[0]
            labelled[label] = blocks[-1]
        elif statement.kind == "instruction":
            blocks[-1].instructions.append(statement)
            if "jumps" in statement.effects or "ends" in statement.effects:
                blocks.append(Block(len(blocks)))
        elif statement.text.startswith(".branchtargets"):
            tables[label] = statement.symbols
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        last = block.instructions[-1] if block.instructions else None
        if last is None or last.predicate or not ("jumps" in last.effects or "ends" in last.effects):
            block.following = following
        targets = []
        if last and "jumps" in last.effects:
            names = last.symbols
            if last.opcode == "brx":  # a list that cannot be read may name any label
                names = next((tables[name] for name in names if name in tables), ()) or tuple(labelled)
            targets = [labelled[name] for name in names if name in labelled]
            block.taken = targets[0] if targets and last.opcode == "bra" else None
        block.successors = list(dict.fromkeys(filter(None, (*targets, block.following))))
    return blocks


def _reverse_postorder(first: Block) -> list[Block]:
    order, seen, path = [], {first}, [(first, iter(first.successors))]
    while path:
        block, successors = path[-1]
        if new := next((successor for successor in successors if successor not in seen), None):
            seen.add(new)
            path.append((new, iter(new.successors)))
        else:
            order.append(path.pop()[0])
    order.reverse()
    for rank, block in enumerate(order):
        block.rank = rank
        for successor in block.successors:
            successor.predecessors.append(block)
    return order


def _find_dominators(order: list[Block]) -> None:
    """By iterating until nothing changes, as Cooper, Harvey and Kennedy do."""
    nearest = [0] + [-1] * (len(order) - 1)
    has_changed = True
    while has_changed:
        has_changed = False
        for block in order[1:]:
            common, *others = (p.rank for p in reversed(block.predecessors) if nearest[p.rank] >= 0)
            for other in others:
                while common != other:
                    common, other = nearest[max(common, other)], min(common, other)
            if nearest[block.rank] != common:
                nearest[block.rank], has_changed = common, True
    for block in order[1:]:
        block.dominator = order[nearest[block.rank]]
        block.dominator.dominated.append(block)
    for time, (block, is_entered) in enumerate(walk_dominators(order[0]), 1):
        block._span = (time, time) if is_entered else (block._span[0], time)


def _loops(order: list[Block]) -> list[Loop]:
    loops = []
    for header in reversed(order):  # inner loops first
        if not (latches := [block for block in header.predecessors if header.dominates(block)]):
            continue
        loops.append(loop := Loop(header, latches, [header]))
        header.loop, pending = loop, list(latches)
        while pending:
            block = pending.pop()
            if block.loop is None:
                block.loop = loop
                loop.own.append(block)
                pending += block.predecessors
                continue
            outermost = block.loop
            while outermost.parent:
                outermost = outermost.parent
            if outermost is not loop:
                outermost.parent = loop
                loop.inner.append(outermost)
                pending += outermost.header.predecessors
    loops.reverse()
    for loop in loops:
        loop.depth = loop.parent.depth + 1 if loop.parent else 1
        loop.own.sort(key=lambda block: block.number)
        loop.inner.sort(key=lambda inner: inner.header.number)
    return loops
