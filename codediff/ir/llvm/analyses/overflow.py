"""Finds the integer operations that LLVM may take for undefined in a way that shows in a kernel's results.

Numba marks signed arithmetic `nsw`, a promise that it never overflows, and hashes and random generators break that
promise on purpose. The low bits of the result are the same whatever NVVM concludes, so it matters only where an
operation looks at the sign. A shift by the width or more is undefined too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from codediff.ir.llvm.analyses import loops
from codediff.ir.llvm.analyses.memory import origins
from codediff.ir.llvm.analyses.ranges import Ranges
from codediff.ir.llvm.core.graph import INTEGER_CASTS, INTEGER_OPS, Function, Node, reached
from codediff.ir.llvm.core.patterns import match

SHIFTS = ("shl", "ashr", "lshr")
_MODULAR = ("add", "sub", "mul", "shl", "phi", "select")
_CONSTANT_PATHS = INTEGER_OPS | INTEGER_CASTS | {"phi", "select"}
_BLIND = ("offset", "trunc", "store", "atomic")  # none depends on what is known of its operands' signs
_FROM_THE_END = ("select", ("slt", "index", 0), ("add", "index", "size"), "index")


def observed_overflows(function: Function, ranges: Ranges) -> list[Node]:
    """The operations with `nsw` that may overflow, and whose sign something may then look at."""
    index_tests, stored = _index_tests(function), _stored(function)
    looking = (node for node in function.nodes() if _looks_at_signs(node) and node not in index_tests)
    observed = _closure(
        (arg for node in looking for arg in node.args),
        lambda node: _integers(node) if node.op in _MODULAR else stored(node),
    )
    return [
        node
        for node in function.nodes()
        if "nsw" in node.flags and node in observed and node not in ranges.exact
    ]


def observers(function: Function, overflows: Iterable[Node]) -> list[Node]:
    """The operations that look at the sign of a value that follows from one of those."""
    users, stored = function.use_lists(), _stored(function)
    for node in function.nodes():
        for value in stored(node):
            users[value].append(node)
    affected = _closure(overflows, lambda node: users[node] if node.bits > 1 else ())
    return [node for node in function.nodes() if node in affected and _looks_at_signs(node)]


def wide_shifts(ranges: Ranges) -> Iterator[Node]:
    """The shifts whose count may be negative, or the width or more."""
    for node, block in ranges.flow.block_of.items():
        if node.op in SHIFTS:
            low, high = ranges.at(node.args[1], ranges.facts(block))
            if low <= high and not 0 <= low <= high < node.bits:
                yield node


def is_known_when_compiling(value: Node, ranges: Ranges) -> bool:
    """Whether it follows from constants alone, once the loops of constant length are unrolled."""
    inputs = _closure([value], lambda node: _integers(node) if node.op in _CONSTANT_PATHS else ())
    carrying = (loop for loop in ranges.flow.loops if not inputs.isdisjoint(loop.header.phis))
    counters = [loops.induction(loop) for loop in carrying]
    return all(node.op == "const" or node.op in _CONSTANT_PATHS for node in inputs) and all(
        counter and all(end.op == "const" for end in counter[1:]) for counter in counters
    )


def _looks_at_signs(node: Node) -> bool:
    mask = node.args[1] if node.op == "and" else None
    keeps_low_bits = mask and mask.op == "const" and 0 <= mask.value < 2 ** (node.bits - 2)
    return node.op not in (*_MODULAR, *_BLIND) and bool(_integers(node)) and not keeps_low_bits


def _index_tests(function: Function) -> set[Node]:
    """Python's tests for a negative index. Were NVVM wrong about one, the access would lie outside its array."""
    users = function.use_lists()
    tests = {node.args[0] for node in function.nodes() if match(node, _FROM_THE_END)}
    others = (node for node in function.nodes() if node.op not in (*_MODULAR, "offset") and node not in tests)
    not_only_indices = reached((arg for node in others for arg in node.args), _MODULAR)
    return {
        test
        for test in tests
        if all(match(user, _FROM_THE_END) and user not in not_only_indices for user in users[test])
    }


def _stored(function: Function) -> Callable[[Node], list[Node]]:
    """For a load, the integers that NVVM may forward to it from a store."""
    stored = defaultdict[Node, list[Node]](list)
    for node in (node for node in function.nodes() if node.op == "store" and node.args[0].bits > 1):
        for origin in origins(node.args[1]):
            stored[origin].append(node.args[0])
    return lambda node: (
        [value for origin in origins(node.args[0]) for value in stored[origin]]
        if node.op == "load" and node.bits
        else []
    )


def _integers(node: Node) -> list[Node]:
    return [arg for arg in node.args if arg.bits > 1]


def _closure(roots: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> set[Node]:
    waiting = list(found := set(roots))
    while waiting:
        waiting += (new := set(following(waiting.pop())) - found)
        found |= new
    return found
