"""Slices a loop's trip into its terms, which no earlier trip affects, and the serial part that must keep its order."""

import functools
from collections.abc import Collection, Iterable
from typing import NamedTuple

from codediff.ir.llvm.analyses import loops
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.synchronisation import at_line
from codediff.ir.llvm.core.graph import INTEGER_CASTS, Block, Node, const
from codediff.ir.llvm.transforms.warps import can_shuffle
from codediff.support import budget

_INDEX_ARITHMETIC = INTEGER_CASTS | {"add", "sub", "mul", "icmp", "offset"}
_RISES = {"slt": True, "sle": True, "sgt": False, "sge": False}


class Test(NamedTuple):
    """The loop goes on at least while its counter is short of `stop`."""

    block: Block
    counter: Node
    is_stepped: bool  # it tests the next trip's value, as a `while` loop does at its end
    rises: bool
    stop: Node


class Slices:
    def __init__(self, loop: loops.Loop, flow: ControlFlow, ordered: Collection[Node]) -> None:
        """The `ordered` instructions write memory, or read what may be written."""
        self.loop, self._flow = loop, flow
        self.nodes = dict.fromkeys(loops.instructions(loop))
        self.steps = {
            phi: step for phi in loop.header.phis if (step := self._step(phi))
        }  # of induction variables
        self.carried = [phi for phi in loop.header.phis if phi not in self.steps]
        self._ordered = ordered

    @functools.cached_property
    def test(self) -> Test | None:
        """None unless the loop has one way out, where each trip compares an induction variable with a fixed end."""
        loop = self.loop
        exits = [block for block in loop.order if not loop.blocks.issuperset(block.successors)]
        if len(exits) != 1 or exits[0] not in loop.own or len(loop.entries) != 1:
            return None
        block, condition = exits[0], exits[0].condition
        if not condition or not all(self._flow.dominates(block, latch) for latch in loop.latches):
            return None
        if condition.op == "more":
            (tested, *_), stop, rises = condition.args, const(condition.args[0].type, 0), False
        elif condition.op == "icmp" and condition.predicate in _RISES:
            (tested, stop), rises = condition.args, _RISES[condition.predicate]
        else:
            return None
        counter = next((phi for phi in self.steps if tested in (phi, phi.incoming(loop.latches[0]))), None)
        if not counter or stop in self.nodes:
            return None
        return Test(
            block, counter, tested is not counter, rises == (block.successors[0] in loop.blocks), stop
        )

    def objection(self) -> str | None:
        """Why the loop cannot be split, in words that follow "it"."""
        where = at_line(self.loop.header.terminator)
        if not self.test:
            return f"has a loop{where} whose number of trips is not known when it starts"
        if not self.passed or not all(can_shuffle(node.type) for node in self.passed):
            return f"has a loop{where} with no terms that can be worked out apart from the trips before"
        return None

    @functools.cached_property
    def branches(self) -> dict[Block, tuple[Block, list[Node]]]:
        """Where the ways from each branch of the body meet again, and the instructions that the branch decides on."""
        assert self.test
        found = {}
        for block in (block for block in self.loop.order if block.condition and block is not self.test.block):
            join = self._flow.ipdom[block] or self.loop.header
            region = self._flow.reached_from(block.successors, stop=join)
            phis = (phi for phi in join.phis if phi not in self.steps)
            found[block] = join, [*(node for each in region for node in each.nodes), *phis]
        return found

    @functools.cached_property
    def serial(self) -> set[Node]:
        """All that depends on an earlier trip, by data or by control. An inner loop is serial as a whole or not at all."""
        serial, known = {*self.carried, *self._ordered}, 0
        while known < (known := len(serial)):
            budget.spend(len(self.nodes))
            for node in self.nodes:
                if not serial.isdisjoint(node.args):
                    serial.add(node)
            for block, (_, decided) in self.branches.items():
                if block.terminator in serial or (
                    block.terminator in decided and not serial.isdisjoint(decided)
                ):
                    serial.update(decided)
        return serial

    @functools.cached_property
    def replayed(self) -> set[Node]:
        """The serial part, the branches on the way to it, and the addresses and indices that it needs."""
        found = set(self.serial)
        found.update(
            b.terminator for b, (_, decided) in self.branches.items() if not self.serial.isdisjoint(decided)
        )
        cheap = set(self.steps)
        for node in (node for block in self.loop.order if block in self.loop.own for node in block.nodes):
            is_at_hand = all(arg in cheap or arg not in self.nodes for arg in node.args)
            if node.op == "offset" or (node.op in _INDEX_ARITHMETIC and is_at_hand):
                cheap.add(node)
        for node in (pending := list(found)):
            new = {arg for arg in node.args if arg in cheap and arg not in self.steps} - found
            found |= new
            pending += new
        return found

    @functools.cached_property
    def has_serial_loop(self) -> bool:
        """A short one, as over three coordinates, does not count."""
        return any(
            each.header.terminator in self.serial and not loops.is_short(each) for each in self.loop.inner
        )

    @functools.cached_property
    def passed(self) -> list[Node]:
        """The terms that go from the lane that worked them out to the serial part."""
        used = {arg for node in self.replayed for arg in node.args} - self.replayed - self.steps.keys()
        return [node for node in self.nodes if node in used]

    @functools.cached_property
    def sums(self) -> set[Node] | None:
        """The partial sums, if all that the loop does is add terms to the values that it carries."""
        found = set[Node]()
        for phi in self.carried:
            chain = self._dependents(phi)
            links = (node for node in chain if node is not phi)
            is_closed = all(phi.incoming(latch) in chain for latch in self.loop.latches)
            if not is_closed or not found.isdisjoint(chain) or not all(_adds(node, chain) for node in links):
                return None
            found |= chain
        is_numeric = all(node.type in ("i32", "i64", "float", "double") for node in found)
        return found if is_numeric and not self._ordered else None

    def _dependents(self, phi: Node) -> set[Node]:
        chain, known = {phi}, 0
        while known < (known := len(chain)):
            budget.spend(len(self.nodes))
            chain.update(node for node in self.nodes if not chain.isdisjoint(node.args))
        return chain

    def _step(self, phi: Node) -> Node | None:
        _, following = loops.recurrence(self.loop, phi) or (None, None)
        if not following or following.op not in ("add", "sub") or following.args[0] is not phi:
            return None
        step = following.args[1]
        if following.op == "sub":
            return const(step.type, -step.value) if step.op == "const" else None
        return None if step in self.nodes else step


def has_floats(sums: Iterable[Node]) -> bool:
    return any(not node.bits for node in sums)


def _adds(node: Node, chain: set[Node]) -> bool:
    """Whether the instruction passes a partial sum on, with at most a term added."""
    uses = [arg in chain for arg in node.args]
    match node.op:
        case "add" | "fadd" | "add_rn":
            return sum(uses) == 1
        case "sub" | "fsub":
            return uses == [True, False]
        case "fma":
            return uses == [False, False, True]
        case "select":
            return uses == [False, True, True]
    return node.op == "phi" and all(uses)
