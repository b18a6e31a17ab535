"""Writes instructions on scalars for LLVM's on structs and arrays, whose values are tuples here."""

import math
from typing import Any

from codediff.frontends.numba.gpu.llvm import layout
from codediff.ir.llvm.core.graph import Block, Node, Place, const, literal

Value = Any  # a Node, or for a struct or an array a tuple of values


class Writer:
    def __init__(self) -> None:
        self.block = Block()
        self.blocks, self.allocas = [self.block], list[Node]()
        self.place: Place | None = None

    def new_block(self) -> Block:
        self.blocks.append(Block())
        return self.blocks[-1]

    def add(self, op: str, type: str, *args: Node, **more: Any) -> Node:
        self.block.nodes.append(node := Node(op, type, list(args), place=self.place, **more))
        return node

    def member(self, pointer: Node, at: int, type: Any, space: int) -> Node:
        return self.add("offset", str(type.as_pointer(space)), pointer, const("i64", at), number=1)

    def load(self, pointer: Node, type: Any, space: int, align: int) -> Value:
        if not layout.is_aggregate(type):
            return self.add("load", str(type), pointer, number=align)
        align = align or layout.alignment(type)
        return tuple(
            self.load(self.member(pointer, at, member, space), member, space, math.gcd(align, at))
            for at, member in layout.members(type)
        )

    def store(self, value: Value, pointer: Node, type: Any, space: int, align: int) -> None:
        if isinstance(value, Node):
            self.add("store", "void", value, pointer, number=align)
            return
        align = align or layout.alignment(type)
        for part, (at, member) in zip(value, layout.members(type), strict=True):
            self.store(part, self.member(pointer, at, member, space), member, space, math.gcd(align, at))

    def split(self, node: Node, type: Any) -> Value:
        if not layout.is_aggregate(type):
            return node
        parts = enumerate(type.elements)
        return tuple(self.split(self.add("extractvalue", str(t), node, name=str(n)), t) for n, t in parts)

    def packed(self, value: Value, type: Any) -> Node:
        if isinstance(value, Node):
            return value
        whole = literal(str(type), "undef")
        for n, (part, member) in enumerate(zip(value, type.elements, strict=True)):
            whole = self.add("insertvalue", str(type), whole, self.packed(part, member), name=str(n))
        return whole

    def phi(self, type: Any) -> Value:
        return (
            tuple(map(self.phi, type.elements)) if layout.is_aggregate(type) else self.add("phi", str(type))
        )

    def select(self, condition: Node, first: Value, second: Value) -> Value:
        if isinstance(first, Node):
            return self.add("select", first.type, condition, first, second)
        return tuple(self.select(condition, *pair) for pair in zip(first, second, strict=True))


def add_way(phi: Value, value: Value, source: Block) -> None:
    if isinstance(phi, Node):
        phi.args.append(value)
        phi.blocks.append(source)
    else:
        for pair in zip(phi, value, strict=True):
            add_way(*pair, source)


def part_at(whole: Value, path: list[int]) -> Value:
    return part_at(whole[path[0]], path[1:]) if path else whole


def with_part(whole: Value, path: list[int], part: Value) -> Value:
    if not path:
        return part
    return (*whole[: path[0]], with_part(whole[path[0]], path[1:], part), *whole[path[0] + 1 :])
