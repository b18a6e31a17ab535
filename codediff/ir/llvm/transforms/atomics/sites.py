"""Finds the atomics that may be put off until the kernel ends, because nothing in it can tell when they happen."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from codediff.ir.llvm.analyses import memory
from codediff.ir.llvm.analyses.addresses import address_of, size_of
from codediff.ir.llvm.analyses.synchronisation import at_line
from codediff.ir.llvm.core.builder import Builder
from codediff.ir.llvm.core.graph import LEAVES, Function, Node, const, reached
from codediff.ir.llvm.transforms.atomics.reductions import Reduction, reduction_of
from codediff.support import budget


class Site(NamedTuple):
    node: Node
    array: Node  # a parameter
    reduction: Reduction

    @property
    def pointer(self) -> Node:
        return self.node.args[0]

    def offset(self, builder: Builder) -> Node:
        """Works out how many bytes into its array the atomic goes."""
        total, pointer = const("i64", 0), self.pointer
        while pointer is not self.array:
            if pointer.op == "offset":
                step = builder.binary("mul", builder.resized(pointer.args[1], "i64"), pointer.scale)
                total = builder.binary("add", total, step)
            pointer = pointer.args[0]
        return total


class Sites:
    """It takes it that different parameters do not overlap."""

    def __init__(self, function: Function) -> None:
        self.effects, self._users = memory.Effects(function), function.use_lists()
        self._accesses = defaultdict[Node, list[memory.Access]](list)
        for access in memory.accesses(function):
            for origin in memory.origins(access.pointer):
                self._accesses[origin].append(access)
        takers = (node for node in function.nodes() if node.op in ("call", "ptrtoint"))
        self._escaped = {
            o for node in takers for arg in node.args if arg.is_pointer for o in memory.origins(arg)
        }
        self.found: list[Site] = []
        self.objections: list[
            str
        ] = []  # to each of the other atomics on arguments, in words that follow "it"
        for access in memory.accesses(function):
            if access.node.op == "atomic" and not all(map(memory.is_private, memory.origins(access.pointer))):
                self._consider(access)

    def _consider(self, atomic: memory.Access) -> None:
        node, array = atomic.node, address_of(atomic.pointer).base
        reduction, where = reduction_of(node), at_line(node)
        if self._users.get(node):
            self.objections.append(f"uses the result of its atomic{where}")
        elif not reduction:
            self.objections.append(f"has an atomic{where} whose outcome depends on the order of the threads")
        elif array.op != "param" or array in self._escaped or self.effects.reads_elsewhere:
            self.objections.append(
                f"may reach the array of its atomic{where} in a way that cannot be followed"
            )
        elif other := next(self._conflicts(atomic, array), None):
            self.objections.append(f"also uses the array of its atomic{where} in another way{at_line(other)}")
        else:
            self.found.append(Site(node, array, reduction))

    def _conflicts(self, atomic: memory.Access, array: Node) -> Iterator[Node]:
        budget.spend(len(self._accesses[array]))
        for other in self._accesses[array]:
            commutes = reduction_of(other.node) == reduction_of(atomic.node) and not self._users.get(
                other.node
            )
            if not commutes and not _are_apart(atomic, other):
                yield other.node


def is_fixed(pointer: Node) -> bool:
    """Whether it is one address throughout a launch."""
    return all(
        node.name.startswith(("ntid", "nctaid"))
        if node.op == "special"
        else node.op in LEAVES or node.is_pure
        for node in reached([pointer])
    )


def _are_apart(first: memory.Access, second: memory.Access) -> bool:
    """Whether two addresses are sure to differ, as `extremes[0]` and `extremes[1]` are."""
    (base, left), (other, right) = address_of(first.pointer), address_of(second.pointer)
    gap = left - right
    is_known = base is other and not gap.terms and is_fixed(first.pointer) and is_fixed(second.pointer)
    return is_known and not -size_of(first) < gap.constant < size_of(second)
