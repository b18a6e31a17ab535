"""How a kernel's threads depend on each other, for the edits that change which of them run together.

Each reason is in plain words that follow "it", the kernel.
"""

import re
from collections.abc import Iterator

from codediff.ir.llvm.analyses import loops, memory
from codediff.ir.llvm.analyses.addresses import may_cross_threads
from codediff.ir.llvm.analyses.control_flow import ControlFlow
from codediff.ir.llvm.analyses.memory import is_barrier
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.analyses.uniformity import THREAD_INDICES, Uniformity, is_shared
from codediff.ir.llvm.core import intrinsics, types
from codediff.ir.llvm.core.graph import Function, Node, reached

_SPECIAL_REGISTER = re.compile(
    r"%(?!dynamic_smem_size)(n?tid|n?ctaid|\w*(id|mask\w*|clock\w*|timer\w*|cluster\w*))\b"
)
MOST_SHARED = 48 * 1024  # bytes of static shared memory
_MOST_PAIRS = 200  # of accesses that are tested for a dependence


def obstacle(function: Function) -> str | None:
    """Why no edit may share out the kernel's work otherwise; None if that depends on the edit."""
    for node in function.nodes():
        if memory.is_unknown(node):
            return f"has a fence, linked code or assembly{at_line(node)} that may wait for other threads"
        if node.name.startswith(intrinsics.SPECIAL) or _SPECIAL_REGISTER.search(node.text):
            return f"asks{at_line(node)} where or when its thread runs"
    if spin := next(spin_loops(ControlFlow(function)), None):
        return f"has a loop{at_line(spin.header.terminator)} that may wait for another thread, as a spin lock does"
    return None


def spin_loops(flow: ControlFlow) -> Iterator[loops.Loop]:
    """The loops that go on until memory says otherwise, where another thread may be the one to change that."""
    written = {origin for node in flow.block_of if node.op in ("store", "atomic") for origin in _arrays(node)}
    for loop in flow.loops:
        inside = set(loops.instructions(loop))
        if _is_bounded(loop, inside):
            continue
        own = {node.args[1] for node in inside if node.op == "store"}
        has_barrier = any(map(is_barrier, inside))
        for node in inside.intersection(reached(filter(None, (block.condition for block in loop.blocks)))):
            is_polled = node.op == "load" and not has_barrier and node.args[0] not in own
            is_polled = is_polled and not any(
                each.op == "phi" and each in inside for each in reached(node.args)
            )
            if node.op == "atomic" or (
                is_polled and any(a in written and a.op != "alloca" for a in _arrays(node))
            ):
                yield loop
                break


def warp_operation(function: Function) -> Node | None:
    """An instruction that depends on which threads share a warp."""
    nodes = function.nodes()
    return next(
        (n for n in nodes if (memory.is_collective(n) and not is_barrier(n)) or n.name == "laneid"), None
    )


def partial_collective(function: Function) -> str | None:
    """Why a block cannot go on to other work when its own is done.

    A barrier or a warp operation does not wait for a thread that has ended, but then none ends early.
    """
    if collectives := list(filter(memory.is_collective, function.nodes())):
        uniformity = Uniformity(function, THREAD_INDICES)
        for node in collectives:
            if uniformity.control(uniformity.flow.block_of[node]):
                what = "a barrier" if is_barrier(node) else "a warp operation"
                return f"has {what}{at_line(node)} that not every thread of a block is sure to reach"
    return None


def shared_arrays(function: Function) -> list[Node]:
    return list(dict.fromkeys(arg for node in function.nodes() for arg in node.args if is_shared(arg)))


def shared_bytes(array: Node) -> int:
    """0 for dynamic shared memory, and for an array of a type whose size is not known."""
    return 0 if "%" in array.held else types.Layout().size(array.held)


def free_shared_bytes(function: Function) -> int:
    """There are none if the launch decides how many the kernel takes."""
    sizes = list(map(shared_bytes, shared_arrays(function)))
    return MOST_SHARED - sum(size + 16 for size in sizes) if all(sizes) else 0


def unsynchronised_read(function: Function, block: tuple[int, int, int]) -> Node | None:
    """A load that may read what another thread put in shared memory, with no barrier in between.

    Such code counts on a warp's threads running in step, as old reductions do.
    """
    shared = [each for each in memory.accesses(function) if any(map(is_shared, memory.origins(each.pointer)))]
    flow, loads = ControlFlow(function), {each.node: each for each in shared if not each.writes}
    pairs = [
        (store, loads[node])
        for store in shared
        if store.node.op == "store"
        for node in _before_next_barrier(store.node, flow)
        if node in loads and _may_alias(store.node, node)
    ]
    if not pairs or len(pairs) > _MOST_PAIRS:
        return pairs[0][1].node if pairs else None
    uniformity, ranges = Uniformity(function, THREAD_INDICES), Ranges(function)
    for store, load in pairs:
        if _arrays(store.node) != _arrays(load.node) or may_cross_threads(
            store, load, block, uniformity, ranges
        ):
            return load.node
    return None


def at_line(node: Node) -> str:
    return f" at line {node.place[1]}" if node.place else ""


def _arrays(access: Node) -> set[Node]:
    return memory.origins(access.args[access.op == "store"])


def _may_alias(first: Node, second: Node) -> bool:
    """Whether two accesses may alias. All dynamic shared arrays start at one address."""
    arrays = _arrays(first), _arrays(second)
    are_dynamic = all(any(is_shared(array) and not shared_bytes(array) for array in each) for each in arrays)
    return are_dynamic or not arrays[0].isdisjoint(arrays[1])


def _before_next_barrier(start: Node, flow: ControlFlow) -> Iterator[Node]:
    home, seen = flow.block_of[start], set()
    pending = [(home, home.nodes.index(start) + 1)]
    for block, first in pending:
        for node in block.nodes[first:]:
            if is_barrier(node):
                break
            yield node
        else:
            pending += ((successor, 0) for successor in block.successors if successor not in seen)
            seen.update(block.successors)


def _is_bounded(loop: loops.Loop, inside: set[Node]) -> bool:
    """Whether it is a `for` over a range, which ends whatever other threads do."""
    counter, firsts = (
        loops.induction(loop),
        (phi.incoming(way) for phi in loop.header.phis for way in loop.entries),
    )
    return bool(counter and inside.isdisjoint(counter[2:])) or any(first.op == "trips" for first in firsts)
