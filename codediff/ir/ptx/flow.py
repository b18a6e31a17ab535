"""A function's control-flow graph, with its dominators and loops."""

import functools
from dataclasses import dataclass, field

from codediff.ir import cfg
from codediff.ir.ptx.module import Function
from codediff.ir.ptx.statements import Statement
from codediff.support import collector


@dataclass(eq=False, repr=False)
class Block:
    """Instructions that run one after another. Only its last may jump or end the thread."""

    number: int  # in the order of the text
    instructions: list[Statement] = field(default_factory=list)
    successors: list["Block"] = field(default_factory=list)
    taken: "Block | None" = None  # where its `bra` goes
    following: "Block | None" = None  # where it goes if it neither jumps nor ends
    graph: "cfg.Cfg[Block] | None" = None  # set by `link`, as the rest are, if the block can be reached
    predecessors: list["Block"] = field(default_factory=list)
    dominator: "Block | None" = None  # the immediate one
    loop: "Loop | None" = None  # the innermost
    rank: int = -1  # its place in reverse postorder

    def dominates(self, other: "Block") -> bool:
        return self.graph is not None and self.graph.dominates(self, other)

    def __repr__(self) -> str:
        return f"Block({self.number})"


Loop = cfg.Loop[Block]


class Graph:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.blocks = _blocks(function.statements)  # the first is empty, and nothing jumps to it
        self.cfg = link(self.blocks[0])
        self.order, self.loops = self.cfg.order, self.cfg.loops

    @functools.cached_property
    def block_of(self) -> dict[Statement, Block]:
        return {instruction: block for block in self.blocks for instruction in block.instructions}


def graph_of(function: Function) -> Graph:
    with collector.relaxed():
        return function.once("graph", lambda: Graph(function))


def link(entry: Block) -> cfg.Cfg[Block]:
    """Analyses blocks of any language whose `successors` are set, and fills in their other links."""
    graph = cfg.Cfg(entry, lambda block: block.successors)
    for rank, block in enumerate(graph.order):
        block.graph, block.rank, block.dominator = graph, rank, graph.idom.get(block)
        block.predecessors, block.loop = graph.predecessors[block], graph.loop_of.get(block)
    for loop in graph.loops:  # as the text has them
        loop.own.sort(key=lambda block: block.number)
        loop.inner.sort(key=lambda inner: inner.header.number)
    return graph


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
