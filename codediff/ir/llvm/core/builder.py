"""Writes new instructions, and changes edges together with the phis that depend on them."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from codediff.ir.llvm.core import intrinsics, types
from codediff.ir.llvm.core.graph import TERMINATORS, Block, Function, Node, Place, const

Operand = Node | int  # a number takes the type of the operand beside it


class Builder:
    """Adds instructions to `block`: ahead of `before`, or else ahead of its terminator, or else at its end.

    A value that passes between blocks needs no phi. Keep it in a `variable`, and run `mem2reg` afterwards.
    """

    def __init__(self, function: Function, block: Block, before: Node | None = None) -> None:
        self.function, self.block, self._before = function, block, before
        near = before or (block.nodes[-1] if block.nodes else None)
        self.place: Place | None = near.place if near else None  # the source line of what it adds

    def insert(self, node: Node) -> Node:
        nodes = self.block.nodes
        if self._before:
            nodes.insert(nodes.index(self._before), node)
        else:
            nodes.insert(len(nodes) - bool(nodes and nodes[-1].op in TERMINATORS), node)
        return node

    def add(self, op: str, type: str, *args: Node, **attributes: Any) -> Node:
        return self.insert(Node(op, type, list(args), place=self.place, **attributes))

    def binary(self, op: str, left: Node, right: Operand, *flags: str) -> Node:
        return self.add(op, left.type, left, _like(left, right), flags=flags)

    def icmp(self, predicate: str, left: Node, right: Operand) -> Node:
        return self.add("icmp", "i1", left, _like(left, right), predicate=predicate)

    def select(self, condition: Node, first: Node, second: Operand) -> Node:
        return self.add("select", first.type, condition, first, _like(first, second))

    def all_of(self, conditions: Iterable[Node]) -> Node:
        total = const("i1", True)
        for condition in conditions:
            total = self.binary("and", total, condition)
        return total

    def resized(self, integer: Node, type: str) -> Node:
        """The signed integer in another width."""
        if integer.type == type:
            return integer
        return self.add("sext" if integer.bits < types.bits(type) else "trunc", type, integer)

    def special(self, register: str) -> Node:
        return self.add("special", "i32", name=register)

    def call(self, type: str, callee: str, *args: Node) -> Node:
        """A call of an intrinsic that the IR has an operation for gives that operation."""
        op, attributes = intrinsics.meaning(callee)
        return self.add(op, type, *args, **attributes)

    def barrier(self) -> Node:
        return self.call("void", intrinsics.BARRIER)

    def offset(self, pointer: Node, index: Operand, scale: int, type: str = "") -> Node:
        index = const("i64", index) if isinstance(index, int) else index
        return self.add("offset", type or pointer.type, pointer, index, scale=scale)

    def element_address(
        self, pointer: Node, held: str, indices: Sequence[Node], layout: types.Layout, *flags: str
    ) -> Node:
        """What LLVM's `getelementptr` gives for a pointer to the type `held`."""
        steps = [(indices[0], layout.size(held))]
        for index in indices[1:]:
            if element := layout.element(held):
                held = element
                steps.append((index, layout.size(held)))
            else:
                at, held = layout.members(held)[index.value]
                steps.append((const("i64", at), 1))
        type = types.retyped(pointer.type, held)
        for index, scale in [step for step in steps if not step[0].equals(0)] or [(const("i64", 0), 1)]:
            pointer = self.add("offset", type, pointer, index, scale=scale, flags=flags)
        return pointer

    def variable(self, type: str) -> Node:
        """A pointer to a new variable on the stack."""
        self.function.blocks[0].nodes.insert(0, alloca := Node("alloca", types.pointer_to(type), held=type))
        return alloca

    def load(self, pointer: Node, type: str = "", align: int = 0) -> Node:
        """The type may be left out for a `variable`."""
        return self.add("load", type or pointer.held, pointer, align=align)

    def store(self, value: Node, pointer: Node, align: int = 0) -> Node:
        return self.add("store", "void", value, pointer, align=align)

    def jump(self, target: Block) -> Node:
        """Ends an open block. The target must have no phis, as must those of `branch`."""
        return self.add("br", "void", blocks=[target])

    def branch(self, condition: Node, if_true: Block, if_false: Block) -> Node:
        return self.add("br", "void", condition, blocks=[if_true, if_false])

    def split(self) -> Block:
        """Moves all that follows the builder's position to a new block, and leaves this one open."""
        nodes, rest = self.block.nodes, self.function.new_block()
        if nodes and nodes[-1].op in TERMINATORS:
            at = nodes.index(self._before) if self._before else -1
            rest.nodes, nodes[at:] = nodes[at:], []
            for successor in rest.successors:
                successor.replace_predecessor(self.block, rest)
        self._before = None
        return rest

    def move_to_start(self, block: Block) -> None:
        """Goes on after the block's phis."""
        self.block, self._before = block, next((node for node in block.nodes if node.op != "phi"), None)

    @contextlib.contextmanager
    def when(self, condition: Node) -> Iterator[None]:
        """What is added inside the `with` runs only if the condition is true."""
        rest, body = self.split(), self.function.new_block()
        self.branch(condition, body, rest)
        self.block = body
        yield
        self.jump(rest)
        self.move_to_start(rest)

    @contextlib.contextmanager
    def loop(self, start: Node, stop: Operand, step: Operand = 1, unroll: int = 0) -> Iterator[Node]:
        """What is added inside the `with` runs for each counter in `range(start, stop, step)`, with a step above 0."""
        rest, header, body = self.split(), self.function.new_block(), self.function.new_block()
        self.jump(header)
        entry, self.block = self.block, header
        counter = self.add("phi", start.type, start, blocks=[entry])
        self.branch(self.icmp("slt", counter, stop), body, rest).unroll = unroll
        self.block = body
        yield counter
        counter.add_incoming(self.binary("add", counter, step), self.block)
        self.jump(header)
        self.move_to_start(rest)


def new_entry(function: Function) -> Builder:
    """Puts an open block first, which takes over the stack's variables. What it gets is on the kernel's first line."""
    old = function.blocks[0]
    builder = Builder(function, Block([node for node in old.nodes if node.op == "alloca"]))
    builder.place = next((node.place for node in function.nodes() if node.place), None)
    old.nodes = [node for node in old.nodes if node.op != "alloca"]
    function.blocks.insert(0, builder.block)
    return builder


def redirect(source: Block, old: Block, new: Block) -> None:
    """Leads the edge from `source` to `old` to `new` instead, whose phis, if any, are copies of those of `old`."""
    source.successors[source.successors.index(old)] = new
    values = old.remove_predecessor(source)
    if new.phis and source not in new.phis[0].blocks:
        new.add_predecessor(source, values)


def split_edge(function: Function, source: Block, target: Block) -> Block:
    """Returns the new, empty block on that edge."""
    middle = function.new_block()
    middle.nodes.append(source.terminator.derive("br", "void", blocks=[target]))
    source.successors[source.successors.index(target)] = middle
    target.replace_predecessor(source, middle)
    return middle


def _like(model: Node, operand: Operand) -> Node:
    return const(model.type, operand) if isinstance(operand, int) else operand
