"""Writes instructions on scalars for LLVM's on structs and arrays, whose values are tuples here."""

import math
from collections.abc import Iterator
from typing import Any

from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import Block, Function, Node, literal

Value = Any  # a Node, or for a struct or an array a tuple of values


class ScalarBuilder(Builder):
    def __init__(self, function: Function, layout: types.Layout) -> None:
        super().__init__(function, function.new_block())
        self.layout = layout

    def load_all(self, pointer: Node, type: str, align: int) -> Value:
        if not types.is_aggregate(type):
            return self.load(pointer, type, align)
        return tuple(self.load_all(*member) for member in self._members(pointer, type, align))

    def store_all(self, value: Value, pointer: Node, type: str, align: int) -> None:
        if isinstance(value, Node):
            self.store(value, pointer, align)
            return
        for part, member in zip(value, self._members(pointer, type, align), strict=True):
            self.store_all(part, *member)

    def _members(self, pointer: Node, type: str, align: int) -> Iterator[tuple[Node, str, int]]:
        """Each member's address, type and alignment."""
        align = align or self.layout.alignment(type)
        for at, member in self.layout.members(type):
            yield (
                self.offset(pointer, at, 1, types.retyped(pointer.type, member)),
                member,
                math.gcd(align, at),
            )

    def unpacked(self, node: Node) -> Value:
        if not types.is_aggregate(node.type):
            return node
        members = enumerate(self.layout.members(node.type))
        return tuple(self.unpacked(self.add("extractvalue", t, node, position=n)) for n, (_, t) in members)

    def packed(self, value: Value, type: str) -> Node:
        if isinstance(value, Node):
            return value
        whole = literal(type, "undef")
        for n, (part, (_, member)) in enumerate(zip(value, self.layout.members(type), strict=True)):
            whole = self.add("insertvalue", type, whole, self.packed(part, member), position=n)
        return whole

    def phi(self, type: str) -> Value:
        if not types.is_aggregate(type):
            return self.add("phi", type)
        return tuple(self.phi(member) for _, member in self.layout.members(type))

    def select_all(self, condition: Node, first: Value, second: Value) -> Value:
        if isinstance(first, Node):
            return self.select(condition, first, second)
        return tuple(self.select_all(condition, *pair) for pair in zip(first, second, strict=True))


def add_incoming(phi: Value, value: Value, source: Block) -> None:
    if isinstance(phi, Node):
        phi.add_incoming(value, source)
    else:
        for pair in zip(phi, value, strict=True):
            add_incoming(*pair, source)


def part_at(whole: Value, path: list[int]) -> Value:
    return part_at(whole[path[0]], path[1:]) if path else whole


def with_part(whole: Value, path: list[int], part: Value) -> Value:
    if not path:
        return part
    return (*whole[: path[0]], with_part(whole[path[0]], path[1:], part), *whole[path[0] + 1 :])
