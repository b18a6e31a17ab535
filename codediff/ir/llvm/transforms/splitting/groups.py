"""Runs each thread of the asked launch as a group of neighbouring lanes, which all hold the same values.

Only a group's first lane touches memory that the kernel writes, and it tells the others what it finds there.
"""

import math
from typing import NamedTuple

from codediff.ir.llvm.analyses import memory, synchronisation
from codediff.ir.llvm.analyses.synchronisation import at_line
from codediff.ir.llvm.core import types
from codediff.ir.llvm.core.builder import Builder, new_entry
from codediff.ir.llvm.core.graph import Function, Node, const, literal
from codediff.ir.llvm.transforms.launch_registers import AXES, replace_registers, take_grid_as_parameters
from codediff.ir.llvm.transforms.warps import INDEXED, WARP, WHOLE_WARP, can_shuffle, shuffle


class Group(NamedTuple):
    size: int
    is_in_step: bool = (
        False  # with all the other groups of its warp, so that shuffles need not test their masks
    )

    def lane(self, builder: Builder) -> Node:
        """This one's number in the group."""
        return builder.binary("and", builder.special("tid.x"), self.size - 1)

    def shuffle(self, builder: Builder, value: Node, lane: Node, mode: str = INDEXED) -> Node:
        mask = WHOLE_WARP
        if not self.is_in_step:
            first = builder.binary("and", builder.special("tid.x"), WARP - self.size)
            mask = builder.binary("shl", const("i32", 2**self.size - 1), first)
        return shuffle(builder, mask, mode, value, lane, self.size)


class Sharing:
    """What the lanes of a group may each do by themselves. It takes it that different parameters do not overlap."""

    def __init__(self, function: Function) -> None:
        self._function, self.effects = function, memory.Effects(function)

    def objection(self) -> str | None:
        """Why the loop cannot be split, in words that follow "it"."""
        function, users = self._function, self._function.use_lists()
        if operation := synchronisation.warp_operation(function):
            return f"has a warp operation{at_line(operation)}, and its threads would be in other warps"
        if synchronisation.shared_arrays(function) or any(map(memory.is_barrier, function.nodes())):
            return "has shared memory or a barrier, and a block's threads would be spread over several blocks"
        for node in function.nodes():
            kinds = {origin.op for origin in _origins(node)} if node.has_effect else set()
            is_local = kinds <= {"alloca"} or node.name == "vprintf"
            if not is_local and (node.op == "call" or not kinds <= {"param", "global"}):
                return f"writes{at_line(node)} through a pointer that cannot be followed"
            if self.is_for_first_lane(node) and users.get(node) and not can_shuffle(node.type):
                return f"gets a value from memory{at_line(node)} that cannot be passed between lanes"
        return None

    def is_for_first_lane(self, node: Node) -> bool:
        if node.op == "load":
            return not all(each.op == "alloca" or self._is_constant(each) for each in _origins(node))
        if node.op in ("store", "atomic"):
            return any(each.op != "alloca" for each in _origins(node))
        return node.name == "vprintf"

    def ordered(self, nodes: list[Node]) -> set[Node]:
        """Those of a loop's instructions that write memory, or read what may be written meanwhile."""
        writers = {node for node in nodes if node.has_effect and _origins(node)}
        written = {origin for node in writers for origin in _origins(node)}
        readers = (node for node in nodes if node.op == "load" and not written.isdisjoint(_origins(node)))
        return {*writers, *readers, *filter(self.is_for_first_lane, nodes)}

    def _is_constant(self, origin: Node) -> bool:
        if origin.op == "param":
            return origin.position not in self.effects.written and not self.effects.writes_elsewhere
        return origin.op == "global" and types.address_space(origin.type) == types.CONSTANT


def real_block(block: tuple[int, int, int], lanes: int) -> tuple[int, int, int]:
    """`lanes` of these stand for each asked block. They hold whole groups."""
    return -(-math.prod(block) // lanes) * lanes, 1, 1


def form_groups(function: Function, block: tuple[int, int, int], lanes: int) -> None:
    take_grid_as_parameters(function)
    entry, body, real = function.blocks[0], frozenset(function.nodes()), real_block(block, lanes)
    builder = new_entry(function)
    thread, real_index = builder.special("tid.x"), builder.special("ctaid.x")
    earlier = builder.binary("mul", builder.binary("urem", real_index, lanes), real[0] // lanes)
    rank = builder.binary("add", earlier, builder.binary("udiv", thread, lanes))
    values = {"ctaid.x": builder.binary("udiv", real_index, lanes)}
    for at, axis in enumerate(AXES):
        values[f"tid.{axis}"] = builder.binary(
            "urem", builder.binary("udiv", rank, math.prod(block[:at])), block[at]
        )
    if real[0] == math.prod(block):
        builder.jump(entry)
    else:
        builder.branch(builder.icmp("slt", rank, math.prod(block)), entry, spare := function.new_block())
        Builder(function, spare).add("ret", "void")
    replace_registers(function, values, kept=frozenset(function.nodes()) - body)
    function.block = real
    function.limits = {key: limit for key, limit in function.limits.items() if isinstance(key, int)}


def leave_memory_to_first_lane(function: Function, sharing: Sharing, group: Group) -> None:
    users, values = function.use_lists(), dict[Node, Node]()
    for block in list(function.blocks):
        for node in list(filter(sharing.is_for_first_lane, block.nodes)):
            builder = Builder(function, block, node)
            if result := builder.variable(node.type) if users.get(node) else None:
                builder.store(literal(node.type, "undef"), result)
            with builder.when(builder.icmp("eq", group.lane(builder), 0)):
                done = builder.insert(node.clone())
                if result:
                    builder.store(done, result)
            if result:
                values[node] = group.shuffle(builder, builder.load(result), const("i32", 0))
            block = builder.block
            block.nodes.remove(node)
    function.substitute(values)


def _origins(node: Node) -> set[Node]:
    """The arrays that an access or a call may touch."""
    pointers = node.args[-1:] if node.op == "store" else node.args
    return {origin for pointer in pointers if pointer.is_pointer for origin in memory.origins(pointer)}
